"""A dataset directory that is open for writing. Data goes first, and the manifest last."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath

from ..common import PathTakenError
from ..files import Access, Folder, claim_for_writing, prepare_destination, remove_unfinished
from ..storages import Choices, DictColumn, described_in
from ._channels import ChannelTables
from ._edited import folder_of
from ._manifest import DATASET_FORMAT, MANIFEST, check_whole, data_root, new_manifest, publish, read_manifest
from ._table import Finished, Table


class Store:
    """The files of a dataset while a writer has them. Its rows are in one table, or in one for each channel."""

    def __init__(self, root: Path, append: bool, fps: float | None) -> None:
        self.root = root
        prepare_destination(root, MANIFEST)
        self._claim = claim_for_writing(root)
        try:
            self._open(append, fps)
        except BaseException:
            self.close()
            raise

    def _open(self, append: bool, fps: float | None) -> None:
        self.manifest = read_manifest(self.root) if (self.root / MANIFEST).exists() else new_manifest(fps)
        if "checksum" in self.manifest:
            check_whole(self.manifest, self.root / MANIFEST)
        if self.manifest["steps"] and not append:
            raise PathTakenError('holds a dataset already; pass mode="append", or choose another path', self.root)
        if not append:
            self.manifest = new_manifest(fps)
        with described_in(self.root / MANIFEST):
            access = Access(data_root(self.root, self.manifest), in_dataset=True, is_edited="edits" in self.manifest)
            self._table = Table(Folder(access), self.manifest)
            self.channels = ChannelTables(self.root, self.manifest.get("channels", {}))
        self._has_leftovers = True

    def __len__(self) -> int:
        return len(self._table)

    @property
    def columns(self) -> DictColumn | None:
        """None until the keys are known."""
        return self._table.columns

    @columns.setter
    def columns(self, columns: DictColumn | None) -> None:
        self._table.columns = columns

    @property
    def annotations(self) -> list[KeyPath]:
        """The keys that `annotate` made, which a new row may lack."""
        folders = self.manifest.get("edits", {}).get("annotations", ())
        if self.columns is None or not folders:
            return []
        return [path for path, part in self.columns.parts.items() if folder_of(part) in folders]

    def make_columns(self, space: Space, storage: Choices) -> DictColumn:
        return self._table.make_columns(space, storage, self.manifest["fps"])

    def commit(self, episodes: Iterable[tuple[Finished, Any]] = (), **changes: Any) -> None:
        """Adds finished drafts with their plain metadata, and changes entries of the manifest: all of it, or none."""
        try:
            if self._has_leftovers:
                remove_unfinished(self.root / MANIFEST)
                self._has_leftovers = False
            if self.channels:
                episodes = list(episodes)
                channels = self.channels.append(episodes, len(self), self.manifest.get("channels", {}))
                changes |= DATASET_FORMAT.header(["channels"]) | {"channels": channels} if channels else {}
            manifest = self._table.append(episodes, self.manifest) | changes
            publish(manifest, self.root / MANIFEST)
            self.manifest = manifest
        except BaseException:
            self._roll_back()
            raise

    def _roll_back(self) -> None:
        """Goes back to what the manifest on disk says, which is the new state if only its last sync failed."""
        self._has_leftovers = True
        on_disk = read_manifest(self.root) if (self.root / MANIFEST).exists() else {}
        if on_disk.get("steps"):
            self.manifest = on_disk
        self._table.roll_back(self.manifest)
        self.channels.roll_back(self.manifest.get("channels", {}))

    def close(self) -> None:
        self._claim.release()
