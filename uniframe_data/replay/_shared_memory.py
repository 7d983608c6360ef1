"""A core in memory that processes share.

The memory is a file with no name, and the locks are the system's locks on its bytes. So when a process ends, however it
ends, its locks are free; and when the last one ends, the memory is.
"""

import math
import mmap
import os
import secrets
import weakref
from collections.abc import Collection
from multiprocessing import context, reduction
from typing import Any

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host, KeyPath, describe_key

from ..common import Rows
from ..files import nameless_file
from ..storages import Choices, StorageSpec
from ._core import Front, ReplayCore
from ._layout import Sharing
from ._memory import Memory
from ._shared_rows import SharedEncodedSlots
from ._store import Insertion, StepStore
from ._tables import FIRST, STOP, STREAM, WRITING

_TOKEN_BYTES = 16
_TRIES_BEFORE_SLEEPING = 200


class InSharedMemory:
    """Marks the classes of buffers whose core is a SharedCore, for `load`."""


class SharedMemory(Memory):
    """Arrays in a shared file. Each process asks for the same tables in the same order, and so finds the same."""

    is_fixed = True

    def __init__(self, descriptor: int | None = None) -> None:
        super().__init__()
        self.is_attached = descriptor is not None
        self.descriptor = nameless_file("uniframe-replay") if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)
        if not self.is_attached:
            os.pwrite(self.descriptor, secrets.token_bytes(_TOKEN_BYTES), 0)
        self.token = os.pread(self.descriptor, _TOKEN_BYTES, 0)
        self.start_again()

    def start_again(self) -> None:
        """Forgets the tables of a first step that was refused."""
        self._size = mmap.ALLOCATIONGRANULARITY

    def table(self, shape: tuple[int, ...], dtype: Any) -> Host:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not size:
            return np.zeros(shape, dtype)
        start = self._size
        self._size += size + -size % mmap.ALLOCATIONGRANULARITY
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


class SharedCore(ReplayCore):
    """A core that up to `writers` processes add to, each to streams of its own.

    Byte 0 of the file is the lock on the core. Whoever has byte 1 + n locked writes to the n-th set of streams.
    """

    memory: SharedMemory

    def __init__(self, front: Front, storage: Choices, memory: SharedMemory, writers: int) -> None:
        import fcntl

        super().__init__(front, storage, memory, writers)
        self._writers = writers
        self._lock_bytes = fcntl.lockf
        self._wait = fcntl.LOCK_EX
        self._give = fcntl.LOCK_UN
        self._try = fcntl.LOCK_EX | fcntl.LOCK_NB
        self._has_streams = False
        self._is_forked = False

    def _try_to_lock(self, byte: int) -> bool:
        try:
            self._lock_bytes(self.memory.descriptor, self._try, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _acquire(self) -> None:
        """Tries for a while before it sleeps, since a busy holder takes the lock again sooner than a sleeper wakes."""
        for _ in range(_TRIES_BEFORE_SLEEPING):
            if self._try_to_lock(0):
                return
        self._lock_bytes(self.memory.descriptor, self._wait, 1, 0)

    def _take(self) -> None:
        self.thread_lock.acquire()
        self._acquire()
        if self.store is None:
            if self._is_forked:
                raise ValueError("the buffer had no keys when this process began; give it space=")
        elif self.store.layout.in_own_storage and self._unfinished[0]:
            self._take_back_unfinished_steps(self.store)
        elif self.store.index.counters[WRITING]:  # A process died in a commit.
            self.store.index.rebuild()

    def _let_go(self) -> None:
        self._lock_bytes(self.memory.descriptor, self._give, 1, 0)
        self.thread_lock.release()

    def after_fork(self) -> None:
        super().after_fork()
        self._has_streams = False
        self._is_forked = True

    def _claim_streams(self) -> None:
        writer = next((number for number in range(self._writers) if self._try_to_lock(1 + number)), None)
        if writer is None:
            raise ValueError(f"{self._writers} processes are adding already; make the buffer with more writers=")
        envs = len(self.own_streams)
        self.own_streams = np.arange(envs) + writer * envs
        if self.store is not None:  # An episode that the last owner left open does not go on.
            self.store.index.end_episodes(self.own_streams)
        self._has_streams = True

    def streams_where(self, where: Any) -> Rows:
        if not self._has_streams:
            self._claim_streams()
        return super().streams_where(where)

    def new_store(
        self,
        space: Space,
        specs: dict[KeyPath, StorageSpec] | None = None,
        shares: Sharing = None,
        in_segments: Collection[KeyPath] = (),
    ) -> StepStore:
        self.memory.start_again()
        store = super().new_store(space, specs, shares, in_segments)
        for path in store.layout.in_own_storage:
            if not isinstance(store.slots[path], SharedEncodedSlots):
                raise ValueError(
                    f"{describe_key(path)} is no plain array, compressed or a picture, so it cannot be shared"
                )
        self._unfinished = self.memory.table((1,), np.int64)
        return store

    def store_rows(self, store: StepStore, rows: Insertion) -> None:
        """Encoded rows are written after the index has their steps, so those steps count only once that is done."""
        if rows.items and rows.first_id is None:
            self._unfinished[0] = store.index.next_id + 1
        super().store_rows(store, rows)
        self._unfinished[0] = 0

    def _take_back_unfinished_steps(self, store: StepStore) -> None:
        index = store.index
        first = int(self._unfinished[0]) - 1
        lost = np.arange(max(first, index.ids.start), index.next_id)
        index.head[WRITING] = index.head[WRITING] or -1
        index.end_episodes(index.steps[lost % index.capacity, STREAM])
        index.head[FIRST] = min(index.head[FIRST], first)
        index.head[STOP] = first
        index.rebuild()
        self._unfinished[0] = 0

    def add_packed(self, payload: bytes) -> None:
        """Adds a step that `packer` has packed."""
        if not self._has_streams:
            self._claim_streams()
        streams = self.own_streams
        # The tables never grow, so the step is stored in one call of the kernel, which no interrupt can divide.
        self.known_store().insert(Insertion(payload, len(streams), len(streams), streams))
