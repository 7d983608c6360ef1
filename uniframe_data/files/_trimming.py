"""Holds what has been fetched from remote stores to the size that the user allows."""

import os
import time
from contextlib import suppress

from ._cache import cache_directory
from ._pool import HANDLES

KIND = "remote"
_DEFAULT_LIMIT = 20 << 30
_CHECKS_PER_LIMIT = 32
_CHECK_SECONDS = 10  # Other processes fill the cache too.


def _limit() -> float:
    return float(os.environ.get("UNIFRAME_REMOTE_CACHE_BYTES") or _DEFAULT_LIMIT)


def _remove_oldest(limit: float) -> None:
    found = []
    with os.scandir(cache_directory(KIND)) as entries:
        for entry in entries:
            with suppress(OSError):
                status = entry.stat()
                # Windows counts no blocks, and its files are not sparse.
                used = status.st_blocks * 512 if hasattr(status, "st_blocks") else status.st_size
                if entry.name.endswith((".mirror", ".arrow")):
                    found.append((status.st_mtime, used, entry.path))
    excess = sum(size for _, size, _ in found) - limit
    for _, size, path in sorted(found):
        if excess <= 0:
            return
        HANDLES.take(path)  # The space is free once the reads that are using the file have ended.
        with suppress(OSError):
            os.unlink(path)
        excess -= size


class _Budget:
    """Counts what this process adds, so that it need not look at the whole cache for each request."""

    def __init__(self) -> None:
        self._added = 0
        self._due = -float("inf")

    def make_room(self, size: int) -> None:
        """Call it before adding `size` bytes. Any file may go, also one that is being read or is beyond the limit."""
        limit = _limit()
        self._added += size
        began = time.monotonic()
        if self._added > limit / _CHECKS_PER_LIMIT or began > self._due:
            self._added = 0
            self._due = float("inf")  # Other threads need not look too.
            try:
                _remove_oldest(limit - size)
            finally:
                self._due = began + max(_CHECK_SECONDS, 100 * (time.monotonic() - began))


make_room = _Budget().make_room
