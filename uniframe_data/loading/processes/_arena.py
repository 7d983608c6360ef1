"""The shared memory in which a worker makes its large arrays, so that the trainer can use them where they lie."""

import itertools
import mmap
import pickle
import threading
from collections import deque

import numpy as np

from uniframe_interface.arrays import LARGE_BYTES, Host, Lease, rounded_size

from ...files import SharedFile
from ._messages import Loan

ARENA_BYTES = 64 << 30  # Of addresses. Only what is in use takes memory.
_IDLE_BYTES = 256 << 20
_IDLE_BLOCKS = 4  # As many as these are kept whatever their size.


class Arena:
    """Hands out blocks, and uses them again once neither this process nor the trainer refers to them."""

    def __init__(self, file: SharedFile) -> None:
        self._mapped = file.reserve(ARENA_BYTES)
        self._memory = np.frombuffer(self._mapped, np.uint8)
        self._end = 0
        self._freed: deque[tuple[int, int]] = deque()  # A block may end in any thread at any time.
        self._idle: list[tuple[int, int]] = []  # Offsets and sizes, the latest last.
        self._emptied: dict[int, list[int]] = {}  # By size, the blocks whose pages went back to the system.
        self._lent: dict[int, object] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def allocate(self, size: int) -> Host | None:
        """None if the arena is full."""
        whole = rounded_size(size)
        whole += -whole % mmap.PAGESIZE
        with self._lock:
            offset = self._take(whole)
        if offset is None:
            return None
        return np.asarray(Lease(self._memory[offset : offset + size], (offset, whole), self._freed))

    def _take(self, size: int) -> int | None:
        while self._freed:
            self._idle.append(self._freed.popleft())
        fitting = next((block for block in reversed(self._idle) if block[1] == size), None)
        if fitting is not None:
            self._idle.remove(fitting)
        self._trim()
        if fitting is not None:
            return fitting[0]
        if self._emptied.get(size):
            return self._emptied[size].pop()
        if self._end + size > ARENA_BYTES:
            return None
        self._end += size
        return self._end - size

    def _trim(self) -> None:
        excess = sum(size for _, size in self._idle) - _IDLE_BYTES
        while excess > 0 and len(self._idle) > _IDLE_BLOCKS:
            offset, size = self._idle.pop(0)
            self._mapped.madvise(getattr(mmap, "MADV_REMOVE", mmap.MADV_DONTNEED), offset, size)
            self._emptied.setdefault(size, []).append(offset)
            excess -= size

    def lend(self, buffer: pickle.PickleBuffer) -> Loan | None:
        """Lends the bytes of an array, or a copy of them if they lie elsewhere. None if they go through the pipe."""
        content = np.frombuffer(buffer.raw(), np.uint8)
        if len(content) < LARGE_BYTES:
            return None
        if not 0 <= self._offset_of(content) < ARENA_BYTES:
            copy = self.allocate(len(content))
            if copy is None:
                return None
            copy[:] = content
            content = copy
        loan = Loan(next(self._numbers), self._offset_of(content), len(content))
        self._lent[loan.number] = content
        return loan

    def _offset_of(self, content: Host) -> int:
        return content.ctypes.data - self._memory.ctypes.data

    def take_back(self, loans: list[int]) -> None:
        for number in loans:
            del self._lent[number]
