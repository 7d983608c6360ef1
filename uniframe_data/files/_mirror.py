"""The parts of a remote file that have been fetched, in a sparse file in the cache directory.

After the content comes a checksum for each block that is there. So processes can share a mirror without a lock, and a
block that a crash left half written is fetched again.
"""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import deflate
import numpy as np

from ..common import Lock, Rows, WriteError, locked, ranges
from ._faults import note_fault
from ._source import PooledFile

BLOCK_BYTES = 16 << 10
_MARK = np.dtype("<u4")
_WIDEST_GAP = 2  # Blocks that nobody asked for, but that cost less than another request.
_BLOCKS_PER_REQUEST = 512  # 8 MB.
_REQUESTS_AT_ONCE = 256
_BLOCKS_AT_ONCE = 8192


def _mark_of(block: Any) -> int:
    return deflate.crc32(block) or 1


def _requests_for(blocks: Rows) -> list[tuple[int, int]]:
    """The first block of each request, and the one after its last."""
    breaks = np.flatnonzero(np.diff(blocks) > _WIDEST_GAP + 1)
    firsts = blocks[np.append(0, breaks + 1)].tolist()
    ends = (blocks[np.append(breaks, -1)] + 1).tolist()
    return [
        (start, min(start + _BLOCKS_PER_REQUEST, end))
        for first, end in zip(firsts, ends, strict=True)
        for start in range(first, end, _BLOCKS_PER_REQUEST)
    ]


class Mirror:
    """The local copy of one version of a remote file. `mapped` has the right bytes only in ranges that were filled."""

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self._size = size
        blocks = -(-size // BLOCK_BYTES)
        whole_size = size + blocks * _MARK.itemsize
        with self._writing():
            self._file = PooledFile(path, "r+", opener=_open_or_create)
            if os.fstat(self._file.fileno()).st_size != whole_size:  # Windows cannot resize a mapped file.
                self._file.truncate(whole_size)
            self.mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        if hasattr(mmap, "MADV_RANDOM"):  # Reading ahead would fill the system's cache with the file's holes.
            self.mapped.madvise(mmap.MADV_RANDOM)
        self._marks = np.frombuffer(self.mapped, _MARK, blocks, size)
        self._is_there = np.zeros(blocks, bool)  # As far as this process has checked.
        self._view: mmap.mmap | None = None
        self._lock = Lock()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full cache says nothing about the data, so no format may take it for a damaged file."""
        try:
            yield
        except OSError as error:
            fault = WriteError.of(error, self.path)
            note_fault(fault, self.path)
            raise fault from error

    @property
    def is_removed(self) -> bool:
        return os.fstat(self._file.fileno()).st_nlink == 0

    def view(self, size: int) -> mmap.mmap:
        """A map of the first `size` bytes alone."""
        view = self._view
        if view is None or len(view) != size:
            view = self._view = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        return view

    def has(self, start: int, stop: int) -> bool:
        """A quick test for one range. If it is false, `lacking` may still find the blocks there."""
        return b"\0" not in self._is_there[start // BLOCK_BYTES : -(-stop // BLOCK_BYTES)].tobytes()

    def lacking(self, starts: Any, stops: Any) -> Rows:
        """The blocks of these ranges that are not there."""
        starts = np.maximum(starts, 0)
        stops = np.minimum(stops, self._size)
        is_some = starts < stops
        firsts = (starts[is_some] // BLOCK_BYTES).astype(np.int64)
        blocks = ranges(firsts, (-(-stops[is_some] // BLOCK_BYTES)).astype(np.int64) - firsts)
        blocks = np.unique(blocks[~self._is_there[blocks]])
        for block in blocks[self._marks[blocks] != 0].tolist():
            content = self.mapped[block * BLOCK_BYTES : min((block + 1) * BLOCK_BYTES, self._size)]
            if _mark_of(content) == self._marks[block]:
                self._is_there[block] = True
        return blocks[~self._is_there[blocks]]

    def fill(self, blocks: Rows, fetch: Callable[[list[int], list[int]], list[bytes]]) -> None:
        """Fetches these blocks. Those that lie near each other come in one request."""
        while len(blocks):
            requests = _requests_for(blocks[:_BLOCKS_AT_ONCE])[:_REQUESTS_AT_ONCE]
            starts = [first * BLOCK_BYTES for first, _ in requests]
            pieces = fetch(starts, [min(end * BLOCK_BYTES, self._size) for _, end in requests])
            self._write(list(zip(starts, pieces, strict=True)))
            self._mark([(first, _marks_of(piece)) for (first, _), piece in zip(requests, pieces, strict=True)])
            blocks = blocks[blocks >= requests[-1][1]]

    @locked
    def fill_whole(self, chunks: Iterable[bytes]) -> None:
        """Takes the whole file, in chunks of whole blocks. None of it counts unless they end without an error."""
        if self._is_there.all():
            return
        start = 0
        marks = []
        for chunk in chunks:
            data = memoryview(chunk)
            offsets = (self.lacking([start], [start + len(data)]) * BLOCK_BYTES).tolist()
            self._write([(offset, data[offset - start :][:BLOCK_BYTES]) for offset in offsets])
            marks += _marks_of(chunk)
            start += len(data)
        self._mark([(0, marks)])

    def _mark(self, runs: list[tuple[int, list[int]]]) -> None:
        """Records runs of blocks, each a first block and the checksums from there on."""
        self._write([(self._size + first * _MARK.itemsize, np.array(marks, _MARK).tobytes()) for first, marks in runs])
        for first, marks in runs:
            self._is_there[first : first + len(marks)] = True

    @locked
    def _write(self, pieces: Sequence[tuple[int, Any]]) -> None:
        with self._writing():
            for offset, data in pieces:
                self._file.seek(offset)
                left = memoryview(data)
                while left:
                    left = left[self._file.write(left) :]


def _marks_of(content: bytes) -> list[int]:
    view = memoryview(content)
    return [_mark_of(view[start : start + BLOCK_BYTES]) for start in range(0, len(view), BLOCK_BYTES)]


def _open_or_create(path: str, flags: int) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, flags | os.O_CREAT, 0o666)
