"""Reads a saved buffer where it lies, without loading it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, empty
from uniframe_interface.spaces import LeafSpace

from ..common import KeyNames, MissingFileError, Rows, groups
from ..files import INDEXES, Access, Folder
from ..storages import DictStorage, MemoryColumn, Storage, TensorStorage, create_in_memory, described_in, from_bytes
from ._blocks import (
    MANIFEST,
    SEGMENTS,
    block_file,
    check_pickle_allowed,
    checked,
    read_array,
    read_manifest,
    saved_space,
    spans_of,
)
from ._layout import Layout
from ._segments import read_items, restore_segments
from ._slots import item_bounds
from ._tables import AGE, FIRST, STOP, STREAM

_STEP_BYTES = 24  # Of one slot in the table `steps`.


class _Blocks:
    """The files of one saved column. Each is checked when it is first read."""

    def __init__(self, root: Path, entry: Mapping[str, Any]) -> None:
        self._spans = list(spans_of(entry))
        self._block_rows = entry["block_rows"]
        self._files = [block_file(root, block) for _, _, block in self._spans]
        self._checked: set[int] = set()
        self.rows = entry["rows"]
        self.size = sum(file.size for file in self._files)

    def __len__(self) -> int:
        return self.rows

    def _map(self, number: int) -> Any:
        data = self._files[number].map()
        if number not in self._checked:
            checked(data, self._spans[number][2], self._files[number])
            self._checked.add(number)
        return data

    def take(self, slots: Rows, shape: tuple[int, ...], dtype: Any) -> Host:
        """Rows of a fixed size."""
        out = empty((len(slots), *shape), np.dtype(dtype))
        for number, positions in groups(slots // self._block_rows):
            start, stop, _ = self._spans[number]
            out[positions] = np.ndarray((stop - start, *shape), dtype, self._map(number))[slots[positions] - start]
        return out

    def _bounds(self, number: int) -> Rows:
        start, stop, _ = self._spans[number]
        return INDEXES.get(
            (self._files[number], "rows"), lambda: np.array(item_bounds(self._map(number), stop - start))
        )

    def fetch(self, slots: Rows) -> list[Any]:
        """Rows that are byte strings."""
        found: list[Any] = [None] * len(slots)
        for number, positions in groups(slots // self._block_rows):
            data = self._map(number)
            bounds = self._bounds(number)
            rows = slots[positions] - self._spans[number][0]
            for position, row in zip(positions.tolist(), rows.tolist(), strict=True):
                found[position] = data[bounds[row] : bounds[row + 1]]
        return found

    def origin(self, slot: int) -> str:
        return self._files[slot // self._block_rows].path


class _Order:
    """The slot of each row: by env, then oldest first."""

    def __init__(self, root: Path, manifest: Mapping[str, Any]) -> None:
        head = read_array(root, manifest["tables"]["head"])
        self._ids = range(head[FIRST], head[STOP])
        self._capacity = manifest["capacity"]
        self._steps = _Blocks(root, manifest["columns"]["steps"])
        self._slots: Rows | None = None
        self.refs = _Blocks(root, manifest["columns"]["refs"]) if manifest["shares_frames"] else None
        if len(self) > self._steps.rows or self._steps.size < _STEP_BYTES * len(self):
            raise ValueError(f"there is no room for {len(self)} steps")

    def __len__(self) -> int:
        return len(self._ids)

    def slots(self) -> Rows:
        if self._slots is None:
            slots = np.arange(self._ids.start, self._ids.stop) % self._capacity
            self._slots = slots[self._steps.take(slots, (3,), np.int64)[:, STREAM].argsort(kind="stable")]
        return self._slots

    def episode_lengths(self) -> Rows:
        steps = self._steps.take(self.slots(), (3,), np.int64)
        begins = (steps[:, AGE] == 0) | (np.diff(steps[:, STREAM], prepend=-1) != 0)
        return np.diff(np.flatnonzero(np.append(begins, True)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_slots": None}


class SavedBuffer:
    """The directory that `ReplayBuffer.save` wrote."""

    def __init__(self, path: Path) -> None:
        self.root = path.parent if path.name == MANIFEST else path
        self.manifest = read_manifest(self.root)
        if "space" not in self.manifest:
            raise MissingFileError("has no episodes: nothing had been added to the buffer", self.root)
        with described_in(self.root / MANIFEST):
            space, specs = saved_space(self.manifest)
            on_host = {path: TensorStorage.spec() for path, spec in specs.items() if spec.storage is TensorStorage}
            stack = self.manifest["frame_stack"]
            names = KeyNames.of(self.manifest.get("roles"))
            self.layout = Layout(space, specs | on_host, stack, None, names, self.manifest["shares_frames"])
            self.order = _Order(self.root, self.manifest)

    @staticmethod
    def is_at(path: Path) -> bool:
        return path.name == MANIFEST or (path / MANIFEST).exists()

    def check_readable(self, paths: list[KeyPath], allow_pickle: bool) -> None:
        check_pickle_allowed(self.root, {path: self.layout.leaves[path] for path in paths}, allow_pickle)

    def storage(self, paths: list[KeyPath], allow_pickle: bool) -> Storage:
        """These leaves of the steps. Unless `allow_pickle`, one of Python objects refuses to be read."""
        with described_in(self.root / MANIFEST):
            parts = {path: _SavedLeaf(self, path, allow_pickle) for path in paths}
            return DictStorage.from_parts(self.layout.shown_space().with_only(paths), parts)

    def episode_lengths(self) -> Rows:
        with described_in(self.root / MANIFEST):
            return self.order.episode_lengths()


class _SavedLeaf(Storage):
    """One leaf of a save. Its blocks hold plain rows, encoded rows, or the places of rows in segments."""

    space: LeafSpace

    def __init__(self, saved: SavedBuffer, path: KeyPath, allow_pickle: bool) -> None:
        layout = saved.layout
        is_shared = path in layout.shared
        entry = saved.manifest["columns"][str(list(layout.leaves).index(layout.obs_of(path) if is_shared else path))]
        self.space = layout.shown_space().leaves[path]
        self._root = saved.root
        self._path = path
        self._allow_pickle = allow_pickle
        self._frame = layout.leaves[path]
        self._order = saved.order
        self._blocks = _Blocks(saved.root, entry)
        self._depth = layout.depth
        self._shown_frames = layout.shown_frames(path) if is_shared else None
        self._segments = None
        self._codec = None
        if "segments" in entry["state"]:
            folder = Folder(Access(saved.root / SEGMENTS, read_only=True, allow_pickle=allow_pickle))
            self._segments = restore_segments(entry["state"], self._frame, folder)
            return
        storage = create_in_memory(layout.specs[path], self._frame)
        if storage is not None and isinstance(storage.stored_column, MemoryColumn):
            storage.stored_column.set_codec_state(entry["state"])
            self._codec = storage.stored_column.codec

    def __len__(self) -> int:
        return len(self._order)

    def read(self, rows: Rows) -> Host:
        check_pickle_allowed(self._root, {self._path: self._frame}, self._allow_pickle)
        slots = self._order.slots()[rows]
        if self._shown_frames is not None and self._order.refs is not None:
            frames = self._order.refs.take(slots, (self._depth,), np.int32)
            slots = frames[:, self._shown_frames].astype(np.int64).ravel()
        return self._read_slots(slots).reshape(len(rows), *self.space.shape)

    def _read_slots(self, slots: Rows) -> Host:
        if self._segments is not None:
            return read_items(self._blocks.fetch(slots), self._segments, self._frame)
        if self._codec is not None:
            return self._codec.decode(self._blocks, slots)
        if self._frame.dtype.hasobject:
            return from_bytes(self._frame, self._blocks.fetch(slots))
        return self._blocks.take(slots, self._frame.shape, self._frame.dtype)
