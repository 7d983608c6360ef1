"""A dataset directory that is open for writing. Data goes first, and the manifest last."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, path_text

from ..common import PathTakenError, WriteError, naming_key
from ..files import Access, Folder, claim_for_writing, prepare_destination, remove_unfinished
from ..storages import Choices, DictColumn, DictStorage, create_column, described_in, restore_column
from ._edited import folder_of
from ._log import FOLDER, EpisodeLog
from ._manifest import COLUMNS, MANIFEST, check_whole, data_root, new_manifest, publish, read_manifest


class Finished(Protocol):
    """An episode that has been encoded."""

    @property
    def length(self) -> int: ...

    def pieces(self, path: KeyPath) -> Iterator[Any]: ...


class Store:
    """The files of a dataset while a writer has them. `columns` is None until the keys are known."""

    def __init__(self, root: Path, append: bool, fps: float | None) -> None:
        self.root = root
        self.columns: DictColumn | None = None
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
            self._folder = Folder(access)
            self._log = EpisodeLog(self._folder, self.manifest["episodes"])
            self._log.check_files()
            self._log.lengths()
            if self.manifest["columns"] is not None:
                space = Space.from_json(self.manifest["space"])
                self.columns = _as_dict(restore_column(self.manifest["columns"], space, self._folder.sub(COLUMNS)))
                for part in self.columns.leaf_columns():
                    part.check_files()
        self._is_tidy = False

    def __len__(self) -> int:
        return len(self._log)

    @property
    def annotations(self) -> list[KeyPath]:
        """The keys that `annotate` made, which a new row may lack."""
        folders = self.manifest.get("edits", {}).get("annotations", ())
        if self.columns is None or not folders:
            return []
        return [path for path, part in self.columns.parts.items() if folder_of(part) in folders]

    def make_columns(self, space: Space, storage: Choices) -> DictColumn:
        """Columns that are not the dataset's yet, and have no files."""
        spec = DictStorage.spec(storage=storage, fps=self.manifest["fps"])
        return _as_dict(create_column(spec, space, self._folder.sub(COLUMNS)))

    def _tidy(self) -> None:
        self._folder.access.extents.clear()
        if not self.manifest["steps"]:
            for name in (COLUMNS, FOLDER):
                shutil.rmtree(self._folder.path / name, ignore_errors=True)
        elif self.columns is not None:
            self._log.tidy()
            self.columns.tidy()
        remove_unfinished(self.root / MANIFEST)
        self._is_tidy = True

    def commit(self, episodes: Iterable[tuple[Finished, Any]] = (), **changes: Any) -> None:
        """Adds finished drafts with their plain metadata, and changes entries of the manifest: all of it, or none."""
        columns = self.columns
        extents = self._folder.access.extents
        empty = {} if columns is None or self.manifest["columns"] else columns.describe()
        try:
            if not self._is_tidy:
                self._tidy()
            entries = []
            steps = self.manifest["steps"]
            for draft, metadata in episodes:
                extents.clear()
                for path, part in columns.parts.items() if columns is not None else ():
                    with naming_key(path_text(path)):
                        before = part.stored_rows()
                        part.append_pieces(draft.pieces(path), draft.length)
                        if part.stored_rows() != before + draft.length:
                            raise WriteError("did not get a row for each step", self.root)
                entries.append((draft.length, metadata, list(dict.fromkeys(extents))))
                steps += draft.length
            if entries:
                self._log.append(entries)
            self._folder.sync()
            manifest = self.manifest | changes | {"steps": steps, "episodes": self._log.state()}
            if columns is not None:
                manifest |= {"space": manifest["space"] or columns.space.to_json(), "columns": columns.describe()}
            publish(manifest, self.root / MANIFEST)
            self.manifest = manifest
        except BaseException:
            self._roll_back(empty)
            raise

    def _roll_back(self, empty: dict[str, Any]) -> None:
        """Goes back to what the manifest on disk says, which is the new state if only its last sync failed."""
        self._is_tidy = False
        on_disk = read_manifest(self.root) if (self.root / MANIFEST).exists() else {}
        if on_disk.get("steps"):
            self.manifest = on_disk
        self._log = EpisodeLog(self._folder, self.manifest["episodes"])
        if self.columns is not None:
            self.columns.rewind((self.manifest["columns"] or empty)["state"])

    def close(self) -> None:
        self._claim.release()


def _as_dict(column: object) -> DictColumn:
    if not isinstance(column, DictColumn):
        raise ValueError("the columns are no dict storage")
    return column
