"""The user's cache directory, for what is derived from data that must not be written to."""

import functools
import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from ._scratch import Scratch, remove_abandoned

_ABANDONED_SECONDS = 600  # A file that is being written has been touched more recently.


@functools.cache
def _scratch(parent: Path | None, process: int) -> Scratch:
    return Scratch(parent)


def scratch_directory(kind: str | None = None) -> Path:
    """A directory that ends with the process: in the cache if it has a kind, since the system's may lie in memory."""
    return _scratch(None if kind is None else cache_directory(kind), os.getpid()).path


@functools.cache
def _sweep(directory: Path) -> None:
    """Removes what killed jobs left: their scratch, and the files that they had not finished writing."""
    remove_abandoned(directory)
    for leftover in directory.glob(".*.tmp"):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                leftover.unlink()


def cache_directory(kind: str) -> Path:
    """UNIFRAME_CACHE, or uniframe in the user's cache; a temporary directory where that is read-only."""
    base = os.environ.get("UNIFRAME_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "uniframe"
    with suppress(OSError, RuntimeError):
        directory = Path(base).expanduser().absolute() / kind
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            _sweep(directory)
            return directory
    return scratch_directory()


def cache_path(kind: str, identity: object, suffix: str) -> Path:
    """Where to keep something that follows from `identity`, whose repr must change whenever its content does."""
    return cache_directory(kind) / (hashlib.sha256(repr(identity).encode()).hexdigest()[:32] + suffix)
