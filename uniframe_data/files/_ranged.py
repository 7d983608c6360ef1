"""Files of a remote store, of which only the ranges that are read are fetched."""

import functools
import io
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ._cache import cache_path
from ._mirror import BLOCK_BYTES, Mirror
from ._pool import HANDLES
from ._source import Needed, SourceFile
from ._trimming import KIND, make_room

_MOST_READ_AHEAD = 16 << 20
_SMALL_READ_BYTES = 1024
_NEIGHBOURHOOD_BYTES = 64 << 10


@functools.lru_cache(1024)
def _mirror_path(cache: str | None, *identity: object) -> str:
    """The name is asked for in each read, and takes system calls to work out."""
    return str(cache_path(KIND, (*identity, BLOCK_BYTES), ".mirror"))


@dataclass(frozen=True, slots=True)
class RangedFile(SourceFile):
    """One version of a remote file. Reads go to its mirror in the cache, which the store fills as needed."""

    is_remote: ClassVar[bool] = True

    version: str = ""
    name: str = ""
    whole_size: int = 0
    origin: str = ""  # Tells this file from one of the same name and version in another store.
    store: Any = field(default=None, compare=False, repr=False)

    def _open_mirror(self) -> Mirror:
        path = _mirror_path(os.environ.get("UNIFRAME_CACHE"), self.path, self.whole_size, self.version, self.origin)
        return HANDLES.get(path, lambda: Mirror(path, self.whole_size))

    def _mirror(self, starts: Any, stops: Any) -> Mirror:
        """The mirror, with these ranges in it."""
        mirror = self._open_mirror()
        if not len(mirror.lacking(starts, stops)):
            return mirror
        starts, stops = np.asarray(starts, np.int64), np.asarray(stops, np.int64)
        if (stops - starts).mean() < _SMALL_READ_BYTES:  # Headers and small rows: their neighbours will be wanted too.
            starts, stops = starts - starts % _NEIGHBOURHOOD_BYTES, stops + -stops % _NEIGHBOURHOOD_BYTES
        blocks = mirror.lacking(starts, stops)
        make_room(len(blocks) * BLOCK_BYTES)
        if mirror.is_removed:
            HANDLES.take(mirror.path)
            mirror = self._open_mirror()
            blocks = mirror.lacking(starts, stops)
        self.store.fill(self, mirror, blocks)
        return mirror

    def on_disk(self) -> None:
        return None

    def check(self) -> None:
        """Each fetch checks the version, and what has been fetched does not change."""

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        yield

    def open(self) -> io.RawIOBase:
        return _Reader(self)

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        stop = self.size if count is None else min(start + count, self.size)
        if start >= stop:
            return b""
        mirror = self._open_mirror()
        return (mirror if mirror.has(start, stop) else self._mirror([start], [stop])).mapped[start:stop]

    def read_often(self, start: int, count: int) -> bytes:
        return self.read(start, count)

    def prefetch(self, needed: Needed) -> None:
        if self.size:
            self._mirror(*needed())

    def map(self, needed: Needed | None = None) -> mmap.mmap | bytes:
        if not self.size:
            return b""
        starts, stops = ([0], [self.size]) if needed is None else needed()
        return self._mirror(starts, stops).view(self.size)


class _Reader(io.RawIOBase):
    """Reads ahead by as much as has been read in one run."""

    def __init__(self, file: RangedFile) -> None:
        self._file = file
        self._position = 0
        self._run_start = 0
        self._run_stop = 0
        self._fetched = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        start = self._position
        if start != self._run_stop:
            self._run_start = self._fetched = start
        if start + len(target) > self._fetched:
            self._fetched = start + len(target) + min(start - self._run_start, _MOST_READ_AHEAD)
            if self._fetched > start + len(target):
                self._file.prefetch(lambda: ([start], [self._fetched]))
        data = self._file.read(start, len(target))
        target[: len(data)] = data
        self._position = self._run_stop = start + len(data)
        return len(data)
