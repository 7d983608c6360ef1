"""What the readers of other people's files share: a small key is read whole, once."""

from abc import abstractmethod
from typing import Any

import numpy as np

from uniframe_interface import RaggedSpace
from uniframe_interface.arrays import Host
from uniframe_interface.backends import NUMPY
from uniframe_interface.spaces import LeafSpace

from ..common import Lock, Rows
from ._base import Storage

_SMALL_ROW_BYTES = 2048
_RESIDENT_BYTES = 128 << 20


class FileStorage(Storage):
    """A key in read-only files. A subclass reads rows in `_read_files`; a small key is read whole and kept."""

    space: LeafSpace

    def __init__(self, space: LeafSpace, length: int) -> None:
        self.space = space
        self._length = length
        is_small = space.row_bytes <= _SMALL_ROW_BYTES and space.row_bytes * length <= _RESIDENT_BYTES
        self._keep_resident = is_small and not isinstance(space, RaggedSpace)
        self._resident: Host | None = None
        self._lock = Lock()

    @abstractmethod
    def _read_files(self, rows: Rows) -> Host: ...

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Rows) -> Host:
        if self._resident is None:
            if not (self._keep_resident and len(rows)):
                return self._read_files(rows)
            with self._lock:
                if self._resident is None:
                    self._resident = self._read_files(np.arange(len(self)))
        return NUMPY.take_rows(self._resident, rows)

    def read_uncached(self, rows: Rows) -> Host:
        """A few rows, without the whole key being loaded for their sake."""
        return self._read_files(rows)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resident": None}
