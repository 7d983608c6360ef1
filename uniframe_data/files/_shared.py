"""Memory that several processes map. It has no name, so it ends with the last of them, and it is not in /dev/shm."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from ..common import Lock

T = TypeVar("T")

CAN_SHARE_MEMORY = hasattr(os, "lockf")


def nameless_file(label: str) -> int:
    """The descriptor of a new, empty file. The label shows in lists of open files."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedFile:
    """Owns the descriptor of such a file. Only the pages that are written take memory."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        self._reserved = 0
        self._lock = Lock()

    def reserve(self, size: int) -> mmap.mmap:
        """The next region, which starts as zeros. Processes that ask for the same sizes in turn get the same ones."""
        start = self._reserved
        self._reserved += size + -size % mmap.ALLOCATIONGRANULARITY
        self.holding(self._grow_to, self._reserved)
        return mmap.mmap(self.descriptor, size, offset=start)

    def _grow_to(self, size: int) -> None:
        if os.fstat(self.descriptor).st_size < size:
            os.ftruncate(self.descriptor, size)

    def holding(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls `function` while no other thread or process does. The lock of a process that is killed ends too."""
        with self._lock:
            os.lockf(self.descriptor, os.F_LOCK, 0)
            try:
                return function(*arguments)
            finally:
                os.lockf(self.descriptor, os.F_ULOCK, 0)
