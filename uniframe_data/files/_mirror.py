"""The parts of a remote file that have been fetched, in a sparse file in the cache directory.

After the content comes one byte for each block, which is set once the block is on disk. So processes can share a mirror
without a lock, and a crash leaves no block half there.
"""

import mmap
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._rows import ranges, run_starts
from .._threads import Lock
from ._cache import cache_path
from ._folder import writing

BLOCK_BYTES = 64 << 10
_BLOCKS_PER_REQUEST, _REQUESTS_AT_ONCE = 256, 256  # Up to 16 MB each.
_BYTES_AT_ONCE = 128 << 20
_DEFAULT_LIMIT, _TRIM_SECONDS = 20 << 30, 10
_trimmed_at = -float("inf")


def _trim(keep: Path) -> None:
    """Removes the mirrors that were filled longest ago. One that is open stays readable."""
    global _trimmed_at
    if time.monotonic() - _trimmed_at < _TRIM_SECONDS:
        return
    _trimmed_at, found = time.monotonic(), []
    for path in keep.parent.glob("*.mirror"):
        with suppress(OSError):
            found.append(((status := path.stat()).st_mtime, getattr(status, "st_blocks", 0) * 512, path))
    excess = sum(size for _, size, _ in found) - float(os.environ.get("UNIFRAME_REMOTE_CACHE_BYTES") or _DEFAULT_LIMIT)
    for _, size, path in sorted(found):
        if excess > 0 and path != keep:
            with suppress(OSError):
                path.unlink()
            excess -= size


class Mirror:
    def __init__(self, identity: object, size: int) -> None:
        self._path, self._size, blocks = cache_path("remote", identity, ".mirror"), size, -(-size // BLOCK_BYTES)
        with writing(self._path):
            self._path.touch()
            self._file = open(self._path, "r+b", buffering=0)  # noqa: SIM115
            self._file.truncate(size + blocks)
            self.mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self._is_there = np.frombuffer(self.mapped, bool, blocks, size)
        self._view: mmap.mmap | None = None
        self._lock = Lock()

    def view(self, size: int) -> mmap.mmap:
        """A map of the first `size` bytes alone."""
        if (view := self._view) is None or len(view) != size:
            view = self._view = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        return view

    def fill(self, starts: Any, stops: Any, fetch: Callable[[list[int], list[int]], list[bytes]]) -> None:
        """Fetches what is lacking of these ranges. Neighbouring blocks come in one request."""
        starts, stops = np.clip(starts, 0, self._size), np.clip(stops, 0, self._size)
        firsts, ends = starts[starts < stops] // BLOCK_BYTES, -(-stops[starts < stops] // BLOCK_BYTES)
        blocks = ranges(firsts.astype(np.int64), (ends - firsts).astype(np.int64))
        blocks = np.unique(blocks[~self._is_there[blocks]])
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
            with writing(self._path):
                os.fsync(self._file.fileno())
            self._write([(self._size + int(run[0]), b"\1" * len(run)) for run in runs])
            blocks = blocks[sum(map(len, runs)) :]
            _trim(self._path)

    def _write(self, pieces: list[tuple[int, bytes]]) -> None:
        with self._lock, writing(self._path):
            for offset, data in pieces:
                self._file.seek(offset)
                left = memoryview(data)
                while left:
                    left = left[self._file.write(left) :]

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
