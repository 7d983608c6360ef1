"""The numpy backend."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import LARGE_BYTES, Array, Host, Leaves, as_dtype, empty, object_array
from ._base import ComputeBackend
from ._xbarray import load_namespace


class NumpyBackend(ComputeBackend):
    """numpy arrays on the host."""

    name = "numpy"

    @property
    def xp(self) -> Any:
        return load_namespace("numpy", "NumpyComputeBackend")

    def owns(self, array: Any) -> bool:
        return isinstance(array, np.ndarray | np.generic)

    def from_numpy(self, array: Host) -> Array:
        return array

    def to_numpy(self, array: Array) -> Host:
        return np.asarray(array)

    def concatenate(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return np.concatenate(arrays, axis)

    def astype(self, array: Array, dtype: Any) -> Array:
        return array.astype(as_dtype(dtype), copy=False)

    def hand_over(self, leaves: Leaves) -> Leaves:
        for value in leaves.values():
            if type(value) is not np.ndarray or value.dtype.hasobject:
                return super().hand_over(leaves)
        return leaves

    def take_rows(self, array: Array, rows: Array) -> Array:
        if not (array.flags.c_contiguous and array.flags.aligned):
            return np.ascontiguousarray(array[rows])  # take() would first copy the whole array.
        if array.strides[0] * rows.size >= LARGE_BYTES and not array.dtype.hasobject:
            # The rows are in range, so "clip" changes nothing; it only spares take() a second buffer.
            return array.take(rows, 0, empty(rows.shape + array.shape[1:], array.dtype), "clip")
        result = array.take(rows, 0)
        if array.dtype.hasobject and result.size and not isinstance(result.flat[0], str):
            return object_array(map(copy.deepcopy, result.flat)).reshape(result.shape)
        return result

    def put_rows(self, array: Array, rows: Array, values: Array) -> Array:
        array[rows] = values
        return array
