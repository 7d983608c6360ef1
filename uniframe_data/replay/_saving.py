"""Saves a buffer: new blocks first, then the manifest, and only then are the old blocks removed."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uniframe_interface.arrays import Host

from ..common import PathTakenError, UniframeError
from ..datasets._manifest import publish
from ..files import Access, Folder, as_bytes, claim_for_writing, crc32, is_clutter, prepare_destination, writing
from ..storages._kept import FORMAT_VERSION
from ..storages._persist import plain_options
from ..storages._spec import as_specs
from ._blocks import BLOCKS, FORMAT_NAME, MANIFEST, SEGMENTS, ledger_columns, read_manifest
from ._columns import STAMPED_ROWS, Column
from ._contents import Contents
from ._segments import SegmentColumn
from ._tables import HIGH, NEXT_AGE

if TYPE_CHECKING:
    from ._buffer import ReplayBuffer

_BLOCKS_PER_COLUMN, _SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 16 << 10, 8 << 20


def link_tree(source: Path, target: Path) -> None:
    """A segment never changes, so it need not be copied where the file system has links."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copyfile(old, new)

    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, copy_function=link)


def _block_rows(column: Column) -> int:
    row_bytes = max(1, column.space.row_bytes if column.has_fixed_rows else max(256, column.space.row_bytes))
    size = min(
        max(len(column.stamps) * STAMPED_ROWS * row_bytes // _BLOCKS_PER_COLUMN, _SMALLEST_BLOCK), _LARGEST_BLOCK
    )
    return max(1, size // row_bytes)


class _Save:
    def __init__(self, root: Path, earlier: Mapping[str, Any], since: tuple[int, int] | None) -> None:
        """`earlier` is the manifest that is there. If this buffer wrote it, `since` is its clock and its stop then."""
        self.name, self.folder = secrets.token_hex(6), Folder(Access(root))
        self._earlier, self._since = earlier if since else {}, since or (0, 0)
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

    def _column(self, name: str, column: Column, rows: int, added: Host) -> dict[str, Any]:
        """`added` says which rows a commit has written since the earlier save."""
        size, old, blocks = _block_rows(column), self._earlier.get("columns", {}).get(name), []
        for number, start in enumerate(range(0, rows, size)):
            stop = min(start + size, rows)
            stamps = column.stamps[start // STAMPED_ROWS : -(-stop // STAMPED_ROWS)]
            is_whole = old and old["block_rows"] == size and min(start + size, old["rows"]) == stop
            if is_whole and stamps.max() <= self._since[0] and not added[start:stop].any() and self._has(old, number):
                blocks.append(old["blocks"][number])
            else:
                blocks.append(self._block(column.dump(start, stop)))
        state = column.state()
        if isinstance(column, SegmentColumn):
            for number, *_ in state["segments"]:
                self._segment(column.folder.path / str(number))
        return {"rows": rows, "block_rows": size, "blocks": blocks, "state": state}

    def _has(self, entry: Mapping[str, Any], number: int) -> bool:
        name, size, _ = entry["blocks"][number]
        self.used.add(path := self.folder.path / BLOCKS / name)
        return path.is_file() and path.stat().st_size == size

    def _segment(self, source: Path) -> None:
        self.used.add(target := self.folder.path / SEGMENTS / source.name)
        if source.name not in self._kept_segments or not target.is_dir():
            with writing(target):
                link_tree(source, target)
            self.folder.access.unsynced.update([self.folder.path, target.parent, target, *target.rglob("*")])

    def contents(self, contents: Contents) -> dict[str, Any]:
        layout, ledger, ids = contents.layout, contents.ledger, contents.ledger.ids
        slots, frames = np.zeros(min(ids.stop, ledger.capacity), bool), np.zeros(ledger.head[HIGH], bool)
        if self._earlier:
            added = np.arange(max(self._since[1], ids.start), ids.stop) % ledger.capacity
            open_tails = ledger.tails[ledger.streams[:, NEXT_AGE] > 0]  # Their steps may have been evicted already.
            slots[added] = frames[ledger.refs[added]] = frames[open_tails] = True
        columns = {
            name: self._column(name, column, len(slots), slots) for name, column in ledger_columns(ledger).items()
        }
        for number, path in enumerate(layout.leaves):
            if path in contents.columns:
                added = frames if path in layout.shared else slots
                columns[str(number)] = self._column(str(number), contents.columns[path], len(added), added)
        return {
            "space": layout.space.to_json(),
            "storages": plain_options({"all": [layout.specs[path] for path in layout.leaves]})["all"],
            "shares_frames": layout.shares,
            "columns": columns,
            "tables": {name: self.array(getattr(ledger, name)) for name in ("head", "streams", "tails", "last")},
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


def _settings(buffer: "ReplayBuffer") -> dict[str, Any]:
    sampling = buffer._sampling
    return {
        "capacity": buffer.capacity,
        "num_envs": buffer.num_envs,
        "streams": buffer._stream_count,
        "frame_stack": buffer.frame_stack,
        "n_step": sampling.n_step and int(sampling.n_step),
        "gamma": float(sampling.gamma),
        "backend": [buffer.backend.name, buffer.backend.device_name],
        "is_mapped": buffer._memory._directory is not None,
        "sampler": sampling.sampler._to_json(),
        "random": sampling._rng.bit_generator.state,
    }


def save(buffer: "ReplayBuffer", root: Path) -> None:
    with writing(root):
        names = [name for name in os.listdir(root) if not is_clutter(name)] if root.is_dir() else []
    # A first save that was killed has left only its folders.
    is_unfinished = bool(names) and set(names) <= {BLOCKS, SEGMENTS}
    prepare_destination(root, names[0] if is_unfinished else MANIFEST)
    _earlier_manifest(root)
    claim = claim_for_writing(root, "another buffer that is being saved there")
    try:
        _save_locked(buffer, root)
    finally:
        claim.release()


def _save_locked(buffer: "ReplayBuffer", root: Path) -> None:
    earlier, contents = _earlier_manifest(root), buffer._ring.contents
    job = _Save(root, earlier, buffer._saves.get(earlier.get("save", "")))
    job.folder.access.unsynced.add(root.parent)
    manifest = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "save": job.name, **_settings(buffer)}
    try:
        manifest["sampling"] = job.state(buffer._sampling._state)
        if contents is not None:
            manifest |= job.contents(contents)
        else:
            choices = buffer._storage
            listed = list(as_specs(choices).items())
            manifest["choices"] = plain_options({"is_single": not isinstance(choices, Mapping), "listed": listed})
        job.folder.sync()
    except BaseException:
        for block in (root / BLOCKS).glob(f"{job.name}-*"):
            block.unlink()
        raise
    publish(manifest, root / MANIFEST)
    job.remove_unused()
    if contents is not None:
        buffer._saves[job.name] = contents.tick(), contents.ledger.ids.stop
