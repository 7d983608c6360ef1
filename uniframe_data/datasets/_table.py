"""Rows with their keys and episodes, while a writer adds to them: those of a dataset, or of one of its channels."""

import shutil
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, path_text

from ..common import WriteError, naming_key
from ..files import Folder
from ..storages import Choices, DictColumn, DictStorage, create_column, restore_column
from ._log import FOLDER, EpisodeLog
from ._manifest import COLUMNS


class Finished(Protocol):
    """An episode that has been encoded."""

    @property
    def length(self) -> int: ...

    def pieces(self, path: KeyPath) -> Iterator[Any]: ...


class Table:
    """`state` has `steps`, `episodes`, `space` and `columns`. The columns are None until the keys are known."""

    def __init__(self, folder: Folder, state: dict[str, Any]) -> None:
        self._folder = folder
        self._log = EpisodeLog(folder, state["episodes"])
        self._log.check_files()
        self._log.lengths()
        self._is_tidy = False
        self._empty: dict[str, Any] | None = None
        self.columns: DictColumn | None = None
        if state["columns"] is not None:
            space = Space.from_json(state["space"])
            self.columns = _as_dict(restore_column(state["columns"], space, folder.sub(COLUMNS)))
            for part in self.columns.leaf_columns():
                part.check_files()

    def __len__(self) -> int:
        return len(self._log)

    def make_columns(self, space: Space, storage: Choices, fps: float | None) -> DictColumn:
        """Columns that are not the table's yet, and have no files."""
        return _as_dict(create_column(DictStorage.spec(storage=storage, fps=fps), space, self._folder.sub(COLUMNS)))

    def _tidy(self, state: dict[str, Any]) -> None:
        self._folder.access.extents.clear()
        if not state["steps"]:
            for name in (COLUMNS, FOLDER):
                shutil.rmtree(self._folder.path / name, ignore_errors=True)
        else:
            self._log.tidy()
            if self.columns is not None:
                self.columns.tidy()
        self._is_tidy = True

    def append(self, episodes: Iterable[tuple[Finished, Any]], state: dict[str, Any]) -> dict[str, Any]:
        """Writes and syncs episodes with their plain metadata. They count once the new state is published."""
        columns = self.columns
        extents = self._folder.access.extents
        self._empty = None if columns is None or state["columns"] else columns.describe()
        if not self._is_tidy:
            self._tidy(state)
        entries = []
        for draft, metadata in episodes:
            extents.clear()
            for path, part in columns.parts.items() if columns is not None else ():
                with naming_key(path_text(path)):
                    before = part.stored_rows()
                    part.append_pieces(draft.pieces(path), draft.length)
                    if part.stored_rows() != before + draft.length:
                        raise WriteError("did not get a row for each step", self._folder.path)
            entries.append((draft.length, metadata, list(dict.fromkeys(extents))))
        if entries:
            self._log.append(entries)
        self._folder.sync()
        state = state | {"steps": state["steps"] + sum(entry[0] for entry in entries), "episodes": self._log.state()}
        if columns is not None:
            state |= {"space": state["space"] or columns.space.to_json(), "columns": columns.describe()}
        return state

    def roll_back(self, state: dict[str, Any]) -> None:
        self._is_tidy = False
        self._log = EpisodeLog(self._folder, state["episodes"])
        described = state["columns"] or self._empty
        if self.columns is not None and described is not None:
            self.columns.rewind(described["state"])


def _as_dict(column: object) -> DictColumn:
    if not isinstance(column, DictColumn):
        raise ValueError("the columns are no dict storage")
    return column
