"""A ring in memory that processes share.

The memory is a file with no name, and the locks are the system's locks on its bytes. So when a process ends, however it
ends, its locks are free; and when the last one ends, the memory is.
"""

import math
import mmap
import os
import secrets
import tempfile
import weakref
from multiprocessing import context, reduction
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..common import Rows
from ._memory import Memory
from ._ring import Ring
from ._tables import NEXT_AGE, WRITING

_TOKEN_BYTES = 16
_TRIES_BEFORE_SLEEPING = 200


def _new_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("uniframe-replay")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedMemory(Memory):
    """Each process asks for the same tables in the same order, and so finds them at the same places."""

    is_fixed = True

    def __init__(self, descriptor: int | None = None) -> None:
        super().__init__()
        self.is_attached = descriptor is not None
        self.descriptor = _new_file() if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)
        if not self.is_attached:
            os.pwrite(self.descriptor, secrets.token_bytes(_TOKEN_BYTES), 0)
        self.token = os.pread(self.descriptor, _TOKEN_BYTES, 0)
        self.start_again()

    def start_again(self) -> None:
        """Forgets the tables of a first step that was refused."""
        self._size = mmap.ALLOCATIONGRANULARITY

    def table(self, shape: tuple[int, ...], dtype: Any) -> Host:
        if not (size := math.prod(shape) * np.dtype(dtype).itemsize):
            return np.zeros(shape, dtype)
        start, self._size = self._size, self._size + size + -size % mmap.ALLOCATIONGRANULARITY
        if not self.is_attached:
            os.ftruncate(self.descriptor, start)
            os.ftruncate(self.descriptor, self._size)
        return np.ndarray(shape, dtype, mmap.mmap(self.descriptor, size, offset=start))

    def ticket(self) -> Any:
        """What another process needs to open the memory."""
        if context.get_spawning_popen() is None and os.path.isdir("/proc/self/fd"):
            return f"/proc/{os.getpid()}/fd/{self.descriptor}"
        return reduction.DupFd(self.descriptor)

    @staticmethod
    def attach(ticket: Any, token: bytes) -> "SharedMemory":
        try:
            memory = SharedMemory(os.open(ticket, os.O_RDWR) if isinstance(ticket, str) else ticket.detach())
        except OSError:
            memory = None
        if memory is None or memory.token != token:
            raise ValueError("the shared buffer is gone, or on another machine; use save() to keep one")
        return memory


class SharedRing(Ring):
    """Byte 0 is the lock on the ring. Whoever has byte 1 + n locked writes to the n-th set of streams."""

    def __init__(self, memory: SharedMemory, envs: int, writers: int) -> None:
        import fcntl

        super().__init__(envs)
        self._memory, self._envs, self._writers = memory, envs, writers
        self._lock_bytes = fcntl.lockf
        self._wait = fcntl.LOCK_EX
        self._give = fcntl.LOCK_UN
        self._try = fcntl.LOCK_EX | fcntl.LOCK_NB
        self.has_streams = self.is_forked = False

    def _try_to_lock(self, byte: int) -> bool:
        try:
            self._lock_bytes(self._memory.descriptor, self._try, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _acquire(self) -> None:
        """Tries for a while before it sleeps, since a busy holder takes the lock again sooner than a sleeper wakes."""
        for _ in range(_TRIES_BEFORE_SLEEPING):
            if self._try_to_lock(0):
                return
        self._lock_bytes(self._memory.descriptor, self._wait, 1, 0)

    def _take(self) -> None:
        self._lock.acquire()
        self._acquire()
        if self.contents is None:
            if self.is_forked:
                raise ValueError("the buffer had no keys when this process began; give it space=")
            return
        if self.contents.ledger._counters[WRITING]:  # A process died in a commit.
            self.contents.ledger.rebuild()

    def _let_go(self) -> None:
        self._lock_bytes(self._memory.descriptor, self._give, 1, 0)
        self._lock.release()

    def claim_streams(self) -> Rows:
        """This process's own. The ring must be held."""
        for writer in () if self.has_streams else range(self._writers):
            if not self._try_to_lock(1 + writer):
                continue
            self.streams = np.arange(self._envs) + writer * self._envs
            if self.contents is not None:  # An episode that the last owner left open does not go on.
                self.contents.ledger.streams[self.streams, NEXT_AGE] = 0
            self.has_streams = True
            break
        if not self.has_streams:
            raise ValueError(f"{self._writers} processes are adding already; make the buffer with more writers=")
        return self.streams

    def _after_fork(self) -> None:
        super()._after_fork()
        self.has_streams, self.is_forked = False, True
