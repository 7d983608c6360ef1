"""Rows in one array: in memory, memory-mapped, or on a device."""

from typing import Any

import numpy as np

from uniframe_interface import Space, infer_space
from uniframe_interface._dtypes import as_dtype
from uniframe_interface._trees import Array
from uniframe_interface.backends._lookup import backend_of
from uniframe_interface.spaces._base import LeafSpace
from uniframe_interface.spaces._infer import as_array

from .._rows import Rows
from .._threads import Lock
from ._base import Storage


class TensorStorage(Storage):
    """The rows of `array`, which may be of any framework and is not copied. A device array is indexed there."""

    space: LeafSpace

    def __init__(self, array: Array, space: Space | None = None) -> None:
        self._array = as_array(array)
        found = infer_space(self._array, batched=True) if space is None else space
        if not isinstance(found, LeafSpace) or tuple(self._array.shape[1:]) != found.shape:
            raise ValueError(f"an array of shape {tuple(self._array.shape)} does not hold rows of {found}")
        self.space, self.backend = found, backend_of(self._array)
        self._length = len(self._array)
        self._lock = Lock()
        self._borrowed = True

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Rows) -> Array:
        with self._lock:
            result = self.backend._take(self._array, rows)
        if type(result) is np.memmap or (isinstance(result, np.ndarray) and result.dtype != self.space.dtype):
            return np.asarray(result, self.space.dtype)
        return result

    @property
    def can_overwrite(self) -> bool:
        if isinstance(self._array, np.ndarray):  # Fixed-width text would cut longer text short.
            return self._array.flags.writeable and as_dtype(self._array.dtype) == self.space.dtype
        return True

    def write(self, rows: Rows, values: Any) -> None:
        if not self.can_overwrite:
            super().write(rows, values)
        with self._lock:
            if self._borrowed and self.backend.name == "jax":  # An update in place would delete the caller's array.
                self._array, self._borrowed = self._array.copy(), False
            self._array = self.backend.scatter(self._array, rows, values)
