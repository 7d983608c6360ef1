"""The parts of a remote file that have been fetched, in a sparse file in the cache directory.

After the content comes one byte for each block, which is set once the block is on disk. So processes can share a mirror
without a lock, and a crash leaves no block half there.
"""

import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..common import Lock, Rows, WriteError, locked, ranges, run_starts
from ._atomic import sync
from ._cache import cache_path
from ._faults import note_fault
from ._source import PooledFile

BLOCK_BYTES = 64 << 10
_BLOCKS_PER_REQUEST = 256  # 16 MB.
_REQUESTS_AT_ONCE = 256
_BYTES_AT_ONCE = 128 << 20
_DEFAULT_LIMIT = 20 << 30
_TRIM_SECONDS = 10
_trimmed_at = -float("inf")


def _trim(keep: Path) -> None:
    """Removes the mirrors that were filled longest ago. One that is open stays readable."""
    global _trimmed_at
    if time.monotonic() - _trimmed_at < _TRIM_SECONDS:
        return
    _trimmed_at = time.monotonic()
    found = []
    for path in keep.parent.glob("*.mirror"):
        with suppress(OSError):
            status = path.stat()
            # Windows counts no blocks, and its files are not sparse.
            used = status.st_blocks * 512 if hasattr(status, "st_blocks") else status.st_size
            found.append((status.st_mtime, used, path))
    excess = sum(size for _, size, _ in found) - float(os.environ.get("UNIFRAME_REMOTE_CACHE_BYTES") or _DEFAULT_LIMIT)
    for _, size, path in sorted(found):
        if excess > 0 and path != keep:
            with suppress(OSError):
                path.unlink()
            excess -= size


class Mirror:
    """The local copy of one version of a remote file. `mapped` has the right bytes only in ranges that were filled."""

    def __init__(self, identity: object, size: int) -> None:
        self._path = cache_path("remote", identity, ".mirror")
        self._size = size
        blocks = -(-size // BLOCK_BYTES)
        with self._writing():
            self._file = PooledFile(self._path, "r+", opener=_open_or_create)
            if os.fstat(self._file.fileno()).st_size != size + blocks:  # Windows cannot resize a mapped file.
                self._file.truncate(size + blocks)
            self.mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self._is_there = np.frombuffer(self.mapped, bool, blocks, size)
        self._view: mmap.mmap | None = None
        self._lock = Lock()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full cache says nothing about the data, so no format may take it for a damaged file."""
        try:
            yield
        except OSError as error:
            fault = WriteError.of(error, self._path)
            note_fault(fault, self._path)
            raise fault from error

    def view(self, size: int) -> mmap.mmap:
        """A map of the first `size` bytes alone."""
        view = self._view
        if view is None or len(view) != size:
            view = self._view = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        return view

    def _lacking(self, starts: Any, stops: Any) -> Rows:
        starts = np.clip(starts, 0, self._size)
        stops = np.clip(stops, 0, self._size)
        firsts = starts[starts < stops] // BLOCK_BYTES
        ends = -(-stops[starts < stops] // BLOCK_BYTES)
        blocks = ranges(firsts.astype(np.int64), (ends - firsts).astype(np.int64))
        return np.unique(blocks[~self._is_there[blocks]])

    def fill(self, starts: Any, stops: Any, fetch: Callable[[list[int], list[int]], list[bytes]]) -> None:
        """Fetches what is lacking of these ranges. Neighbouring blocks come in one request."""
        blocks = self._lacking(starts, stops)
        while len(blocks):
            now = blocks[: _BYTES_AT_ONCE // BLOCK_BYTES]
            runs = np.split(now, run_starts(now)[1:])
            runs = [
                run[at : at + _BLOCKS_PER_REQUEST] for run in runs for at in range(0, len(run), _BLOCKS_PER_REQUEST)
            ]
            runs = runs[:_REQUESTS_AT_ONCE]
            starts = [int(run[0]) * BLOCK_BYTES for run in runs]
            pieces = fetch(starts, [min(int(run[-1] + 1) * BLOCK_BYTES, self._size) for run in runs])
            self._write(list(zip(starts, pieces, strict=True)))
            self._mark([(int(run[0]), len(run)) for run in runs])
            blocks = blocks[sum(map(len, runs)) :]

    @locked
    def fill_whole(self, chunks: Iterable[bytes]) -> None:
        """Takes the whole file, in chunks of whole blocks. None of it counts unless they end without an error."""
        if self._is_there.all():
            return
        start = 0
        for chunk in chunks:
            data = memoryview(chunk)
            offsets = self._lacking([start], [start + len(data)]) * BLOCK_BYTES
            self._write([(offset, data[offset - start :][:BLOCK_BYTES]) for offset in offsets.tolist()])
            start += len(data)
        self._mark([(0, len(self._is_there))])

    def _mark(self, runs: list[tuple[int, int]]) -> None:
        """Records runs of blocks, each a first block and a count, once they are on disk."""
        with self._writing():
            sync(self._file.fileno())
        self._write([(self._size + first, b"\1" * count) for first, count in runs])
        _trim(self._path)

    @locked
    def _write(self, pieces: Sequence[tuple[int, Any]]) -> None:
        with self._writing():
            for offset, data in pieces:
                self._file.seek(offset)
                left = memoryview(data)
                while left:
                    left = left[self._file.write(left) :]


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)
