"""`compact_dataset`: writes what the newest revision needs to a new folder, and then removes all else."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, path_text

from ..common import Parts, Rows, naming_key, uninterrupted
from ..convert import progress_bar
from ..datasets import (
    COLUMNS,
    LAST_VALUES,
    EditedMetadata,
    EpisodeLog,
    edited_storage,
    folder_of,
    splits_as_runs,
    splits_of,
    to_plain,
)
from ..files import Access, Folder, PathLike
from ..formats import restore_columns
from ..storages import encoded_pieces, pieces_of_twin, restore_column, without_rows
from ._held import GENERATION, Held


def _bytes_alone(root: Path) -> int:
    """The bytes of the files that are no links, since removing a link frees nothing."""
    found = (os.lstat(os.path.join(folder, name)) for folder, _, names in os.walk(root) for name in names)
    return sum(status.st_size for status in found if status.st_nlink == 1)


class _Compaction:
    """Copies the episodes of the newest revision, in their own encoding."""

    def __init__(self, held: Held) -> None:
        self._held = held
        manifest = held.manifest
        space = Space.from_json(manifest["space"])
        access = Access(held.folder.path, read_only=True, in_dataset=True, is_edited=True)
        self._old = restore_columns(manifest, access, list(space.leaves))
        self._storage = edited_storage(self._old, held.edits)
        self._metadata = EditedMetadata(held.log.metadata, held.edits, held.layout)
        self._last_values = list(map(tuple, manifest.get("conversion", {}).get("last_values", ())))
        self._covered = {folder: Parts(coverage.lengths) for folder, coverage in held.edits.coverage.items()}
        self._name = f"{GENERATION}{held.state['revision']}"
        self._folder = Folder(Access(held.root / self._name, in_dataset=True))
        self._folder.path.mkdir()
        self._folder.access.unsynced.add(held.root)
        self._new: Any = restore_column(without_rows(manifest["columns"]), space, self._folder.sub(COLUMNS))
        self._log = EpisodeLog(self._folder, {})

    def _pieces(self, path: KeyPath, rows: Rows) -> Any:
        edits = self._held.edits
        folder = folder_of(self._old.parts[path])
        if folder in edits.spans or folder in self._held.state["annotations"]:
            return encoded_pieces(self._new.parts[path], self._storage.parts_by_path[path].read, rows)
        if folder in edits.coverage:
            rows = edits.coverage[folder].own_rows(rows, self._covered[folder])
        return pieces_of_twin(self._new.parts[path], self._old.parts[path], rows)

    def _plain_metadata(self, episode: int, rows: Rows) -> Any:
        metadata = self._metadata(episode)
        is_cut_short = rows[-1] + 1 < self._held.edits.stored.ends[self._held.layout.origins[episode]]
        if LAST_VALUES in metadata and is_cut_short:
            following = self._storage.read_leaves(dict.fromkeys(filter(None, self._last_values), rows[-1:] + 1))
            metadata[LAST_VALUES] = [following[path][0] if path else None for path in self._last_values]
        return to_plain(metadata)

    def copy_episode(self, episode: int) -> int:
        _, starts, lengths = self._held.layout
        rows = starts[episode] + np.arange(lengths[episode])
        extents = self._folder.access.extents
        extents.clear()
        for path, column in self._new.parts.items():
            with naming_key(path_text(path)):
                column.append_pieces(self._pieces(path, rows), len(rows))
        self._log.append([(len(rows), self._plain_metadata(episode, rows), list(dict.fromkeys(extents)))])
        return len(rows)

    def publish(self) -> None:
        held = self._held
        origins, _, lengths = held.layout
        self._folder.sync()
        state = held.state | {"first": held.state["revision"], "bytes": 0, "checksum": 0}
        changes = {"folder": self._name, "edits": state, "steps": int(lengths.sum()), "episodes": self._log.state()}
        changes["columns"] = self._new.describe()
        if "splits" in held.manifest:
            splits = splits_of(held.manifest, len(held.log))
            members = {name: np.flatnonzero(np.isin(origins, stored)).tolist() for name, stored in splits.items()}
            changes["splits"] = splits_as_runs({name: numbers for name, numbers in members.items() if numbers})
        if "conversion" in held.manifest:
            converted = int((origins < held.manifest["conversion"]["episodes"]).sum())
            changes["conversion"] = held.manifest["conversion"] | {"episodes": converted}
        held.publish(changes)


def compact_dataset(path: PathLike, *, progress: bool = False) -> int:
    """Removes the earlier revisions of a native dataset, and what only they need.

    What is kept is copied first, in its own encoding, so it needs that much room. A crash leaves the old state or the
    new one. Readers that were opened before must open the dataset again.

    Args:
        path: The dataset's directory.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The number of bytes that were freed.

    Raises:
        WriteError: If a writer holds the dataset, or the disk is full.

    Examples:
        >>> reports = ud.convert_dataset("demo", "mine", episodes=range(10))
        >>> with ud.edit_dataset("mine") as edit:
        ...     edit.drop_episodes(range(8))
        >>> ud.compact_dataset("mine") > 0
        True
    """
    held = Held(path)
    try:
        if held.state["first"] == held.state["revision"]:
            return 0
        before = _bytes_alone(held.root)
        try:
            compaction = _Compaction(held)
            with progress_bar("compacting", int(held.layout.lengths.sum()), progress) as bar:
                for episode in range(len(held.layout.lengths)):
                    bar.update(compaction.copy_episode(episode))
            uninterrupted(compaction.publish)
        finally:
            uninterrupted(held.remove_leftovers)
        return before - _bytes_alone(held.root)
    finally:
        held.release()
