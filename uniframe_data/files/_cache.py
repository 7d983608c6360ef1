"""The user's cache directory, for what is derived from data that must not be written to."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from pathlib import Path


@functools.cache
def scratch_directory(kind: str | None = None) -> Path:
    """A directory that ends with the process: in the cache if it has a kind, since the system's may lie in memory."""
    directory, owner = tempfile.mkdtemp(prefix="uniframe-", dir=kind and cache_directory(kind)), os.getpid()
    atexit.register(lambda: shutil.rmtree(directory, ignore_errors=True) if os.getpid() == owner else None)
    return Path(directory)


def cache_directory(kind: str) -> Path:
    """UNIFRAME_CACHE, or uniframe in the user's cache; a temporary directory where that is read-only."""
    base = os.environ.get("UNIFRAME_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "uniframe"
    try:
        directory = Path(base).expanduser().absolute() / kind
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    except (OSError, RuntimeError):
        pass
    return scratch_directory()


def cache_path(kind: str, identity: object, suffix: str) -> Path:
    """Where to keep something that follows from `identity`, whose repr must change whenever its content does."""
    return cache_directory(kind) / (hashlib.sha256(repr(identity).encode()).hexdigest()[:32] + suffix)
