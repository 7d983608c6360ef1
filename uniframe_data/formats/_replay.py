"""A saved ReplayBuffer, read where it lies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, empty
from uniframe_interface.spaces import LeafSpace

from ..common import MissingFileError, Rows, groups
from ..files import INDEXES, Access, Folder
from ..replay import _blocks as blocks
from ..replay._columns import ItemColumn, split_items
from ..replay._contents import encoded_column
from ..replay._layout import Layout, obs_of
from ..replay._tables import AGE, FIRST, STOP, STREAM
from ..storages import DictStorage, Storage, TensorStorage
from ..storages._persist import described_in
from ._base import Contents, Format, OpenRequest


class _Blocks:
    """One column's files. Each is checked when it is first read."""

    def __init__(self, root: Path, entry: Mapping[str, Any]) -> None:
        self._spans, self._block_rows = list(blocks.spans_of(entry)), entry["block_rows"]
        self._files = [blocks.block_file(root, block) for _, _, block in self._spans]
        self._checked: set[int] = set()

    def _map(self, number: int) -> Any:
        data = self._files[number].map()
        if number not in self._checked:
            blocks.checked(data, self._spans[number][2], self._files[number])
            self._checked.add(number)
        return data

    def take(self, slots: Rows, shape: tuple[int, ...], dtype: Any) -> Host:
        out = empty((len(slots), *shape), np.dtype(dtype))
        for number, positions in groups(slots // self._block_rows):
            start, stop, _ = self._spans[number]
            out[positions] = np.ndarray((stop - start, *shape), dtype, self._map(number))[slots[positions] - start]
        return out

    def fetch(self, slots: Rows) -> list[Any]:
        found: list[Any] = [None] * len(slots)
        for number, positions in groups(slots // self._block_rows):
            (start, stop, _), data = self._spans[number], self._map(number)
            bounds = INDEXES.get((self._files[number], "rows"), lambda: np.array(split_items(data, stop - start)))  # noqa: B023
            for position in positions.tolist():
                found[position] = data[bounds[slots[position] - start] : bounds[slots[position] - start + 1]]
        return found

    def origin(self, slot: int) -> str:
        return self._files[slot // self._block_rows].path


class _Order:
    """The slot of each row: by env, then oldest first."""

    def __init__(self, root: Path, manifest: Mapping[str, Any]) -> None:
        head = blocks.read_array(root, manifest["tables"]["head"])
        self._ids, self._capacity = range(head[FIRST], head[STOP]), manifest["capacity"]
        self._steps, self._slots = _Blocks(root, manifest["columns"]["steps"]), None
        self.refs = _Blocks(root, manifest["columns"]["refs"]) if manifest["shares_frames"] else None
        if len(self) > manifest["columns"]["steps"]["rows"] or sum(f.size for f in self._steps._files) < 24 * len(self):
            raise ValueError(f"there is no room for {len(self)} steps")

    def __len__(self) -> int:
        return len(self._ids)

    def slots(self) -> Any:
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


class _SavedLeaf(Storage):
    space: LeafSpace

    def __init__(self, root: Path, manifest: Mapping[str, Any], layout: Layout, order: _Order, path: KeyPath) -> None:
        is_shared = path in layout.shared
        entry = manifest["columns"][str(list(layout.leaves).index(obs_of(path) if is_shared else path))]
        self.space, self._frame = layout.shown_space().leaves[path], layout.leaves[path]
        self._order, self._blocks, self._depth = order, _Blocks(root, entry), layout.depth
        self._frames, self._column = layout.frame_columns(path) if is_shared else None, None
        if layout.specs[path].storage is not TensorStorage or self._frame.dtype.hasobject:
            folder = Folder(Access(root / blocks.SEGMENTS, read_only=True))
            column = self._column = encoded_column(layout.specs[path], self._frame, 0, lambda: folder)
            column.set_state(entry["state"])
            if isinstance(column, ItemColumn):
                column.items = self._blocks

    def __len__(self) -> int:
        return len(self._order)

    def read(self, rows: Rows) -> Host:
        slots = self._order.slots()[rows]
        if self._frames is not None and self._order.refs is not None:
            slots = self._order.refs.take(slots, (self._depth,), np.int32)[:, self._frames].astype(np.int64).ravel()
        frame = self._frame
        values = self._blocks.take(slots, frame.shape, frame.dtype) if self._column is None else self._column.get(slots)
        return values.reshape(len(rows), *self.space.shape)


def _open(request: OpenRequest) -> Contents:
    root = request.path.parent if request.path.name == blocks.MANIFEST else request.path
    manifest = blocks.read_manifest(root)
    if "space" not in manifest:
        raise MissingFileError("has no episodes: nothing had been added to the buffer", root)
    with described_in(root / blocks.MANIFEST):
        space, specs = blocks.saved_space(manifest)
        specs = {path: TensorStorage.spec() if spec.storage is TensorStorage else spec for path, spec in specs.items()}
        layout, order = (
            Layout(space, specs, manifest["frame_stack"], None, manifest["shares_frames"]),
            _Order(root, manifest),
        )
    paths = request.choose_keys(space.leaves)
    blocks.check_pickle_allowed(
        root, {path: space.leaves[path] for path in paths}, request.allow_pickle or not request.will_read
    )
    with described_in(root / blocks.MANIFEST):
        parts = {path: _SavedLeaf(root, manifest, layout, order, path) for path in paths}
        contents = Contents(DictStorage._of(layout.shown_space().with_only(paths), parts), order.episode_lengths())
    if request.episodes is not None or request.split is not None:
        contents.chosen = request.choose_episodes(len(contents.episode_lengths))
    return contents


FORMAT = Format("replay", lambda path: path.name == blocks.MANIFEST or (path / blocks.MANIFEST).exists(), _open)
