"""Gathers rows from any byte offsets of a memory map."""

import math
from typing import Any

import numpy as np

from uniframe_interface.arrays import DType, Host, empty

from ..common import Rows, run_starts
from ..files import SourceFile

_COPY_ONE_BY_ONE_BYTES = 8192
_LONG_COPY_BYTES = 64 << 10  # A copy of more takes long enough for the file to be checked after it too.
_QUICK_COPY_BYTES = 12 << 20  # Below this, letting other threads run between rows costs more than it gives.


def gather_at(file: SourceFile, offsets: Rows, shape: tuple[int, ...], dtype: DType) -> Host:
    """The rows that start at these offsets, which need not be aligned."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0 or len(offsets) == 0:
        return np.empty((len(offsets), *shape), dtype)
    buffer = file.map(lambda: (offsets, offsets + size))
    if size < _COPY_ONE_BY_ONE_BYTES:
        # A row begins at every byte of this array, so one fancy index serves rows of many datasets.
        windows: Host = np.ndarray((len(buffer) - size + 1,), f"V{size}", buffer, strides=(1,))
        gathered: Host = np.ndarray((len(offsets), *shape), dtype, windows[offsets])
        if gathered.nbytes > _LONG_COPY_BYTES:
            file.check()
        return gathered
    out = empty((len(offsets), *shape), dtype)
    arrays = np.frombuffer(buffer, np.uint8), out.reshape(-1).view(np.uint8)
    source: Any
    target: Any
    source, target = arrays if out.nbytes > _QUICK_COPY_BYTES else (array.data for array in arrays)
    firsts = run_starts(offsets, size)
    bounds = (np.append(firsts, len(offsets)) * size).tolist()
    for offset, start, stop in zip(offsets[firsts].tolist(), bounds, bounds[1:], strict=False):
        target[start:stop] = source[offset : offset + stop - start]
    if out.nbytes > _LONG_COPY_BYTES:
        file.check()
    return out
