"""Saves a buffer: new blocks first, then the manifest, and only then are the old blocks removed."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..common import PathTakenError, UniframeError
from ..datasets import publish
from ..files import Access, Folder, as_bytes, claim_for_writing, crc32, is_clutter, prepare_destination, writing
from ..samplers import sampler_to_json
from ..storages import as_specs, plain_options
from ._blocks import (
    BLOCKS,
    MANIFEST,
    OWN_KEYS,
    PLAIN_ROWS,
    REPLAY_FORMAT,
    SEGMENTS,
    index_columns,
    index_tables,
    read_manifest,
)
from ._core import ReplayCore
from ._segments import SegmentedSlots
from ._slots import STAMPED_ROWS, Slots
from ._store import StepStore
from ._tables import HIGH

_BLOCKS_PER_COLUMN = 128
_SMALLEST_BLOCK = 16 << 10
_LARGEST_BLOCK = 8 << 20


def link_tree(source: Path, target: Path) -> None:
    """A segment never changes, so it need not be copied where the file system has links."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copyfile(old, new)

    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, copy_function=link)


def _block_rows(column: Slots) -> int:
    row_bytes = max(1 if column.has_fixed_rows else 256, column.space.row_bytes)
    share = len(column.stamps) * STAMPED_ROWS * row_bytes // _BLOCKS_PER_COLUMN
    return max(1, min(max(share, _SMALLEST_BLOCK), _LARGEST_BLOCK) // row_bytes)


class _Save:
    """Writes the blocks of one save, and keeps those of the earlier save that have not changed."""

    def __init__(self, root: Path, earlier: Mapping[str, Any], since: tuple[int, int] | None) -> None:
        """`earlier` is the manifest that is there. If this buffer wrote it, `since` is its clock and next id then."""
        self.name = secrets.token_hex(6)
        self.folder = Folder(Access(root))
        self._earlier = earlier if since else {}
        self._earlier_clock, self._earlier_id = since or (0, 0)
        self._kept_segments = {
            str(number)
            for entry in earlier.get("columns", {}).values()
            for number, *_ in entry["state"].get("segments", ())
        }
        self.used: set[Path] = set()

    def _block(self, data: Any) -> list[Any]:
        name = f"{self.name}-{len(self.used)}.bin"
        self.used.add(self.folder.path / BLOCKS / name)
        self.folder.put(f"{BLOCKS}/{name}", data)
        return [name, len(data), crc32(data)]

    def array(self, array: Host) -> dict[str, Any]:
        return {"dtype": array.dtype.name, "shape": array.shape, "block": self._block(as_bytes(array))}

    def state(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {"entries": {name: self.state(item) for name, item in value.items()}}
        if isinstance(value, np.ndarray):
            return self.array(value)
        return list(map(self.state, value)) if isinstance(value, list) else value

    def _column(self, name: str, column: Slots, added: Host) -> dict[str, Any]:
        """`added` says of each row whether a commit has written it since the earlier save."""
        rows = len(added)
        size = _block_rows(column)
        old = self._earlier.get("columns", {}).get(name)
        blocks = []
        for number, start in enumerate(range(0, rows, size)):
            stop = min(start + size, rows)
            stamps = column.stamps[start // STAMPED_ROWS : -(-stop // STAMPED_ROWS)]
            is_whole = old and old["block_rows"] == size and min(start + size, old["rows"]) == stop
            is_unchanged = is_whole and stamps.max() <= self._earlier_clock and not added[start:stop].any()
            if is_unchanged and self._has(old, number):
                blocks.append(old["blocks"][number])
            else:
                blocks.append(self._block(column.dump(start, stop)))
        state = column.state()
        if isinstance(column, SegmentedSlots):
            for number, *_ in state["segments"]:
                self._segment(column.folder.path / str(number))
        return {"rows": rows, "block_rows": size, "blocks": blocks, "state": state}

    def _has(self, entry: Mapping[str, Any], number: int) -> bool:
        name, size, _ = entry["blocks"][number]
        path = self.folder.path / BLOCKS / name
        self.used.add(path)
        return path.is_file() and path.stat().st_size == size

    def _segment(self, source: Path) -> None:
        target = self.folder.path / SEGMENTS / source.name
        self.used.add(target)
        if source.name not in self._kept_segments or not target.is_dir():
            with writing(target):
                link_tree(source, target)
            self.folder.access.unsynced.update([self.folder.path, target.parent, target, *target.rglob("*")])

    def steps(self, store: StepStore) -> dict[str, Any]:
        layout = store.layout
        index = store.index
        index.catch_up()
        new_slots = np.zeros(min(index.next_id, index.capacity), bool)
        new_frames = np.zeros(index.head[HIGH], bool)
        if self._earlier:
            added = np.arange(max(self._earlier_id, index.ids.start), index.next_id) % index.capacity
            new_slots[added] = True
            new_frames[index.refs[added]] = True
            new_frames[index.tails[~index.has_ended()]] = True  # Their steps may have been evicted already.
        columns = {name: self._column(name, column, new_slots) for name, column in index_columns(index).items()}
        for number, path in enumerate(layout.leaves):
            if path in store.slots:
                is_new = new_frames if path in layout.shared else new_slots
                columns[str(number)] = self._column(str(number), store.slots[path], is_new)
        return {
            "space": layout.space.to_json(),
            "storages": plain_options({"all": [layout.specs[path] for path in layout.leaves]})["all"],
            "shares_frames": layout.sharing,
            "columns": columns,
            "tables": {name: self.array(table) for name, table in index_tables(index).items()},
        }

    def remove_unused(self) -> None:
        for entry in (*(self.folder.path / BLOCKS).glob("*.bin"), *(self.folder.path / SEGMENTS).glob("[0-9]*")):
            with suppress(OSError):
                if entry not in self.used:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _earlier_manifest(root: Path) -> dict[str, Any]:
    if (root / MANIFEST).exists():
        try:
            return read_manifest(root)
        except UniframeError as error:
            raise PathTakenError(
                f"holds a save that cannot be read ({error.cause}); choose another path", root
            ) from None
    return {}


def _settings(core: ReplayCore) -> dict[str, Any]:
    front = core.front
    reader = front.sample_reader
    return {
        "capacity": core.capacity,
        "num_envs": front.num_envs,
        "streams": core.stream_count,
        "frame_stack": front.frame_stack,
        "roles": core.names.changed(),
        "n_step": reader.n_step and int(reader.n_step),
        "gamma": float(reader.gamma),
        "backend": [front.backend.name, front.backend.device_name],
        "is_mapped": core.memory.directory is not None,
        "is_shared": core.memory.is_fixed,
        "sampler": sampler_to_json(reader.sampler),
        "random": reader.rng.bit_generator.state,
    }


def _required_features(core: ReplayCore) -> list[str]:
    """What a reader must know to open the save. Without any, every release opens it."""
    store = core.store
    features = [OWN_KEYS] if core.names.changed() or (store and isinstance(store.layout.sharing, list)) else []
    if store is None:
        return features
    of_users = [path for path in store.layout.in_own_storage if not store.layout.specs[path].is_built_in]
    return features + [PLAIN_ROWS] * any(not isinstance(store.slots[path], SegmentedSlots) for path in of_users)


def save(core: ReplayCore, root: Path) -> None:
    """The core must be held."""
    with writing(root):
        names = [name for name in os.listdir(root) if not is_clutter(name)] if root.is_dir() else []
    # A first save that was killed has left only its folders.
    is_unfinished = bool(names) and set(names) <= {BLOCKS, SEGMENTS}
    prepare_destination(root, names[0] if is_unfinished else MANIFEST)
    _earlier_manifest(root)
    claim = claim_for_writing(root, "another buffer that is being saved there")
    try:
        _save_locked(core, root)
    finally:
        claim.release()


def _save_locked(core: ReplayCore, root: Path) -> None:
    earlier = _earlier_manifest(root)
    store = core.store
    if store is not None and store.has_moved_frames:
        core.saves.clear()
        store.has_moved_frames = False
    job = _Save(root, earlier, core.saves.get(earlier.get("save", "")))
    job.folder.access.unsynced.add(root.parent)
    manifest = {**REPLAY_FORMAT.header(_required_features(core)), "save": job.name, **_settings(core)}
    try:
        manifest["sampling"] = job.state(core.front.sample_reader.saved_state())
        if store is not None:
            manifest |= job.steps(store)
        else:
            choices = core.storage
            listed = list(as_specs(choices).items())
            manifest["choices"] = plain_options({"is_single": not isinstance(choices, Mapping), "listed": listed})
        job.folder.sync()
    except BaseException:
        for block in (root / BLOCKS).glob(f"{job.name}-*"):
            block.unlink()
        raise
    publish(manifest, root / MANIFEST)
    job.remove_unused()
    if store is not None:
        core.saves[job.name] = store.tick(), store.index.next_id
