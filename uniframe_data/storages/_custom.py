"""Fits a registered class of the user's, which knows only the public methods, into a dataset."""

import copy
import shutil
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from uniframe_interface import ObjectSpace
from uniframe_interface.arrays import Leaves, Tree
from uniframe_interface.backends import NUMPY

from ..common import CorruptDataError, Rows, UnknownFormatError, locked
from ..files import as_bytes, crc32, raise_if_fault, writing
from ._base import Storage
from ._kept import CHUNK_BYTES, KeptLeaf, joined
from ._persist import plain_options
from ._row_bytes import to_bytes
from ._spec import NAMES


class CustomStorage(KeptLeaf, kind="custom"):
    """The class is never asked to forget rows: those of an interrupted commit stay in it, and are skipped."""

    def _configure(self) -> None:
        if (name := self._options["name"]) not in NAMES:
            cause = f"has the storage {name!r}, which this program has not registered; see register_storage"
            raise UnknownFormatError(cause, self._folder.access.root)
        self._class = NAMES[name]
        self._given, self._options = self._options["options"], plain_options(self._options)

    def _rewind(self, state: Mapping[str, Any]) -> None:
        self._rows = int(state.get("rows", 0))
        # From the row in the first column on, rows lie as much further on as the second says.
        self._shifts = np.array(state.get("shifts", [[0, 0]]), np.int64).reshape(-1, 2)
        self._inner: Storage | None = None

    def _state(self) -> dict[str, Any]:
        return {"rows": self._rows, "shifts": self._shifts.tolist()}

    def _count(self) -> int:
        return self._rows

    @locked
    def _storage(self) -> Storage:
        if self._inner is None:
            try:
                inner = self._class.load(self._folder.path / "data")
            except (OSError, ValueError, EOFError) as error:
                if isinstance(error, OSError):
                    raise_if_fault(error, self._folder.path)
                raise CorruptDataError(f"its storage cannot load it: {error}", self._folder.path) from error
            if len(inner) < (needed := self._rows + self._shifts[-1, 1]):
                raise CorruptDataError(f"is cut short: it has {len(inner)} rows of {needed}", self._folder.path)
            self._inner = inner
        return self._inner

    def _check_files(self) -> None:
        if self._rows:
            self._storage()

    def _admit(self, leaves: Leaves) -> Leaves:
        """The caller may change its objects before they are stored."""
        return copy.deepcopy(leaves) if isinstance(self.space, ObjectSpace) else leaves

    def _tidy(self) -> None:
        """The files are the class's own."""

    def _append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        with writing(self._folder.path):
            if not self._rows:
                shutil.rmtree(self._folder.path, ignore_errors=True)
                self._folder.path.mkdir(parents=True)
                self._inner = self._class.create(self.space, self._folder.path / "data", **self._given)
            inner = self._storage()
            if (shift := len(inner) - self._rows) != self._shifts[-1, 1]:
                self._shifts = np.concatenate([self._shifts, [[self._rows, shift]]])
            for values in joined(pieces):
                inner.append(values)
            inner.flush()
        start, self._rows = self._rows, self._rows + count
        if self._folder.access.in_dataset:
            self._folder.cite("data", start, self._rows, self._checksum("data", start, self._rows))

    def _checksum(self, name: str, start: int, stop: int) -> int:
        """Of rows as they read back, since nothing is known about the files."""
        value, step = 0, max(1, CHUNK_BYTES // max(1, self.space.row_bytes))
        for first in range(start, stop, step):
            values = self._read_kept(np.arange(first, min(first + step, stop)))
            for data in to_bytes(self.space, values) if self.space.dtype.hasobject else [as_bytes(values)]:
                value = crc32(data, value)
        return value

    def _read_kept(self, rows: Rows) -> Tree:
        if not len(rows):
            return self.space.blank_rows(0)
        shifts = self._shifts[self._shifts[:, 0].searchsorted(rows, "right") - 1, 1]
        return NUMPY.convert(self._storage().read(rows + shifts))

    @property
    def _like(self) -> Any:
        return self._class.spec(**self._given)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inner": None}
