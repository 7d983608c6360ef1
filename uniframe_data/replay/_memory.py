"""Where a buffer's large arrays live: in memory, or in files that are mapped."""

import errno
import functools
import math
import mmap
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..files import Folder, writing

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(MemoryError, ValueError):
    """The buffer does not fit in memory. It is a ValueError too, since the capacity is an argument."""


@functools.cache
def memory_limit() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CGROUP_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_fits(size: float, room: float, place: str) -> None:
    if size > room:
        raise TooLargeError(
            f"the buffer needs {size / 1e9:,.1f} GB, but {place} has {room / 1e9:,.1f} GB; "
            "lower the capacity, choose storage='compressed', or give path= on a large disk"
        )


def _reserve(descriptor: int, size: int) -> None:
    """On a full disk, writing to a hole in a map would kill the process. Not every file system can reserve room."""
    if not hasattr(os, "posix_fallocate"):
        return
    try:
        os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSYS):
            raise


class Memory:
    """Gives a buffer its arrays, mapped from files if there is a `directory`. Pages are taken as they are written."""

    is_fixed = False  # Whether an array must have its final size from the start.
    is_attached = False  # Whether the arrays are another process's, and so are in use already.

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory
        self._folder: Folder | None = None
        self.within: Folder | None = None  # A temporary directory that must last as long as this.
        self._version: Host | None = None
        self._expected_version = 0

    @property
    def folder(self) -> Folder:
        """A directory that is removed with the buffer."""
        if self._folder is None:
            if self.directory is not None:
                with writing(self.directory):
                    self.directory.resolve().mkdir(parents=True, exist_ok=True)
            self._folder = Folder.temporary(self.directory)
        return self._folder

    def check_room(self, tables: int, rows: int) -> None:
        """`tables` always lie in memory; `rows` in files, if there is a directory."""
        check_fits(tables + (rows if self.directory is None else 0), memory_limit(), "this machine's memory")
        if self.directory is not None:
            check_fits(rows, shutil.disk_usage(self.folder.path).free, f"the disk of {self.directory}")

    def table(self, shape: tuple[int, ...], dtype: Any) -> Host:
        return np.zeros(shape, dtype)

    def rows(self, name: str, count: int, width: int, old: Host | None = None) -> Host:
        """`count` rows of `width` bytes, which begin with those of `old`. No view of `old` may be in use."""
        if self.directory is None or not width:
            if old is None or not width:
                return self.table((count, width), np.uint8)
            old.resize((count, width), refcheck=False)  # Moves pages, not bytes.
            return old
        self.watch_for_forks()
        with self.folder.open(name) as file:
            _reserve(file.fileno(), count * width)
            file.truncate(count * width)
            return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8).reshape(count, width)

    def watch_for_forks(self) -> None:
        """A forked child shares the files but not the index, so each side must know when the other has written."""
        if self._version is None:
            self._version = np.frombuffer(mmap.mmap(-1, 8), np.int64)

    def note_change(self) -> None:
        if self._version is not None:
            self.check_unchanged()
            self._version[0] = self._expected_version = self._expected_version + 1

    def check_unchanged(self) -> None:
        if self._version is not None and self._version[0] != self._expected_version:
            raise ValueError("another process has changed this buffer's files; use a SharedReplayBuffer")
