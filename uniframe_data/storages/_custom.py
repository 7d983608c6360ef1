"""The column that keeps its rows in a storage class of the user's, through its public methods alone."""

import copy
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import ObjectSpace, Space
from uniframe_interface.arrays import Leaves, Tree
from uniframe_interface.backends import NUMPY

from ..common import CorruptDataError, Rows, UnknownFormatError, locked
from ..files import Folder, as_bytes, crc32, raise_if_fault, writing
from ._base import Storage
from ._column import DESCRIPTION_FILE, Column, Options, State
from ._encoding import CHUNK_BYTES, joined
from ._object import check_pickle_allowed
from ._persist import accepts, load_column, plain_options
from ._row_bytes import to_bytes
from ._spec import built_in_base, find_storage

_DATA = "data"


class CustomColumn(Column):
    """Rows in a storage that the user's class creates in the subfolder `data`.

    The class is never asked to forget rows: those of an interrupted commit stay in it, and are skipped.
    """

    def __init__(self, folder: Folder, space: Space, options: Options, state: State) -> None:
        name = options["name"]
        self._class: Any = find_storage(name)
        if self._class is None:
            cause = f"has the storage {name!r}, which this program has not registered or defined; see register_storage"
            raise UnknownFormatError(cause, folder.access.root)
        super().__init__("custom", folder, space, plain_options(options), state)
        self._given_options = options["options"]
        self._extends_built_in = built_in_base(self._class) is not None
        self._holds_objects = any(isinstance(leaf, ObjectSpace) for leaf in space.leaves.values())
        if self._extends_built_in and not state:
            with tempfile.TemporaryDirectory() as trial:  # Bad options are refused now, before an episode is lost.
                self._class.create(space, Path(trial, _DATA), **self._given_options)
        self.rewind(state)

    def state(self) -> dict[str, Any]:
        return {"rows": self._rows, "shifts": self._shifts.tolist()}

    def rewind(self, state: State) -> None:
        self._rows = int(state.get("rows", 0))
        # From the row in the first column on, rows lie as much further on as the second says.
        self._shifts = np.array(state.get("shifts", [[0, 0]]), np.int64).reshape(-1, 2)
        self._inner: Storage | None = None

    def stored_rows(self) -> int:
        return self._rows

    def _load(self) -> Storage:
        options: dict[str, Any] = {}
        if self._extends_built_in:
            # Loading unpickles nothing, and `read` checks for the caller's permission.
            wanted = {"allow_pickle": self._holds_objects, "hwaccel": self.folder.access.hwaccel}
            options = {name: on for name, on in wanted.items() if on and accepts(self._class.load, **{name: on})}
        try:
            return self._class.load(self.folder.path / _DATA, **options)
        except (OSError, ValueError, EOFError) as error:
            if isinstance(error, OSError):
                raise_if_fault(error, self.folder.path)
            raise CorruptDataError(f"its storage cannot load it: {error}", self.folder.path) from error

    @locked
    def _storage(self) -> Storage:
        if self._inner is None:
            inner = self._load()
            needed = self._rows + self._shifts[-1, 1]
            if len(inner) < needed:
                raise CorruptDataError(f"is cut short: it has {len(inner)} rows of {needed}", self.folder.path)
            self._inner = inner
        return self._inner

    def check_allowed(self) -> None:
        if self._extends_built_in and self._holds_objects:
            check_pickle_allowed(self.folder)

    def check_files(self) -> None:
        if self._rows:
            self._storage()

    def _admit(self, leaves: Leaves) -> Leaves:
        """The caller may change its objects before they are stored."""
        return copy.deepcopy(leaves) if self._holds_objects else leaves

    def tidy(self) -> None:
        """The files are the class's own."""

    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        with writing(self.folder.path):
            if not self._rows:
                shutil.rmtree(self.folder.path, ignore_errors=True)
                self.folder.path.mkdir(parents=True)
                self._inner = self._class.create(self.space, self.folder.path / _DATA, **self._given_options)
            inner = self._storage()
            shift = len(inner) - self._rows
            if shift != self._shifts[-1, 1]:
                self._shifts = np.concatenate([self._shifts, [[self._rows, shift]]])
            sizes_before = self._known_files()
            for leaves in joined(pieces):
                inner.append(self.space.assemble(leaves))
            inner.flush()
        self._rows += count
        if self.folder.access.in_dataset:
            self._record_extents(self._rows - count, sizes_before)

    def _known_files(self) -> dict[str, range] | None:
        """The bytes of each file that never change, where the class has left its files to a built-in storage."""
        root = self.folder.path / _DATA
        if not (self.folder.access.in_dataset and self._extends_built_in and (root / DESCRIPTION_FILE).exists()):
            return None
        files = {}
        for column in load_column(root).leaf_columns():
            headers = {table.name: table.offset for table in column.tables()}
            for name, size in column.sizes().items():
                files[f"{_DATA}/{column.folder.prefix}{name}"] = range(headers.get(name, 0), size)
        return files

    def _record_extents(self, first_row: int, before: dict[str, range] | None) -> None:
        """Files are better than rows: checking them unpickles nothing, and does not depend on a lossy decoder."""
        after = self._known_files()
        if before is None or after is None:
            self.folder.note_extent(_DATA, first_row, self._rows, self.checksum(_DATA, first_row, self._rows))
            return
        for name, span in after.items():
            start = before[name].stop if name in before else span.start
            if start < span.stop:
                self.folder.note_extent(name, start, span.stop, self.checksum(name, start, span.stop))

    def checksum(self, name: str, start: int, stop: int) -> int:
        """The extent named `data` is a range of rows, as they read back."""
        if name != _DATA:
            return super().checksum(name, start, stop)
        spaces = self.space.leaves
        step = max(1, CHUNK_BYTES // max(1, sum(leaf.row_bytes for leaf in spaces.values())))
        value = 0
        for first in range(start, stop, step):
            for path, values in self.space.split(self._read(np.arange(first, min(first + step, stop)))).items():
                for data in to_bytes(spaces[path], values) if spaces[path].dtype.hasobject else [as_bytes(values)]:
                    value = crc32(data, value)
        return value

    def _read(self, rows: Rows) -> Tree:
        self.check_allowed()
        if not len(rows):
            return self.space.assemble({path: leaf.blank_rows(0) for path, leaf in self.space.leaves.items()})
        shifts = self._shifts[self._shifts[:, 0].searchsorted(rows, "right") - 1, 1]
        return NUMPY.convert(self._storage().read(rows + shifts))

    @property
    def can_overwrite(self) -> bool:
        return False

    def equivalent(self) -> tuple[str, Options]:
        return self.options["name"], self._given_options

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inner": None}
