"""Memory for the results of reads.

The allocator gives large blocks back to the system, and touching new pages costs more than copying rows into them. So a
block that no array refers to any longer is kept for the next read of that size.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ._dtypes import DType, Host

LARGE_BYTES = 1 << 16
_ALIGNMENT = 64  # jax adopts a host array without a copy only at this alignment.
_MIN_REUSED_BYTES = 1 << 20
_MAX_REUSED_BYTES = 1 << 29
_MAX_IDLE_BYTES = 1 << 30
_idle: deque[Host] = deque(maxlen=32)
_allocate: Callable[[int], Host | None] | None = None


class Lease:
    """The base of every array on some `memory`. When the last of them ends, `token` is put in `ended`."""

    def __init__(self, memory: Host, token: Any, ended: deque[Any]) -> None:
        self._memory = memory
        self._token = token
        self._ended = ended
        self.__array_interface__: dict[str, Any] = memory.__array_interface__

    def __del__(self) -> None:
        self._ended.append(self._token)


def _aligned(size: int) -> Host:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size]


def _leased(size: int) -> Host:
    # Each step is one atomic operation on the deque, since a lease may end in any thread at any time.
    block = None
    others: list[Host] = []
    try:
        while block is None:
            others.append(_idle.pop())
            block = others.pop() if len(others[-1]) == size else None
    except IndexError:
        block = _aligned(size)
    while sum(map(len, others)) > _MAX_IDLE_BYTES:
        others.pop()
    _idle.extend(reversed(others))
    return np.asarray(Lease(block, block, _idle))


def rounded_size(size: int) -> int:
    """One of eight sizes to each doubling, so that reads of about the same size can use the same blocks."""
    step = 1 << max(0, size.bit_length() - 4)
    return size + -size % step


def use_allocator(allocate: Callable[[int], Host | None]) -> None:
    """From now on, large arrays take their bytes from `allocate`, unless it returns None."""
    global _allocate
    _allocate = allocate


def empty(shape: tuple[int, ...], dtype: DType) -> Host:
    """An uninitialised array that every backend can adopt without a copy."""
    size = int(math.prod(shape)) * dtype.itemsize
    if size < LARGE_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    block = None if _allocate is None else _allocate(size)
    if block is None:
        block = _leased(rounded_size(size))[:size] if _MIN_REUSED_BYTES <= size < _MAX_REUSED_BYTES else _aligned(size)
    return block.view(dtype).reshape(shape)
