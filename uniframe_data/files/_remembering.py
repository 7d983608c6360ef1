"""Keeps on disk what took long to find out about local files, for as long as they and the code stay as they are."""

import functools
import hashlib
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import uniframe_interface

from ._atomic import replacing
from ._cache import cache_path
from ._stamp import stamp

_WRITABLE_BY_OTHERS = 0o022


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


@functools.cache
def _code() -> str:
    """Changes with any edit of uniframe, and with any package that is installed or removed."""
    packages = Path(__file__).parents[1], Path(uniframe_interface.__file__).parent
    sources = [source for package in packages for source in sorted(package.rglob("*.py"))]
    places = [Path(place) for place in sys.path if place.endswith("-packages") and os.path.isdir(place)]
    return _digest([sys.version, *((str(path), path.stat().st_mtime_ns) for path in sources + places)])


def _path_for(root: Path, choices: object) -> Path:
    return cache_path("opened", (str(root), pickle.dumps(choices), sys.prefix), ".pickle")


def _is_only_ours(status: os.stat_result) -> bool:
    """A pickle can run code, and the cache may be shared. So only a file that no other user can have written counts."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS)


def recall(root: Path, opened_at: int, choices: object) -> Any:
    """What `remember` was given for these files and choices, or None."""
    # Whatever is wrong with it, it can be found out again.
    with suppress(Exception), open(_path_for(root, choices), "rb") as file:
        if _is_only_ours(os.fstat(file.fileno())) and file.readline().decode().strip() == _code():
            files = stamp(root, opened_at, None)
            if files is not None and file.readline().decode().strip() == _digest(files):
                return pickle.load(file)
    return None


def remember(root: Path, opened_at: int, choices: object, value: object) -> None:
    """It keeps nothing if a file has changed since `opened_at`, or if that cannot be done."""
    files = stamp(root, opened_at, None)
    if files is not None:
        with suppress(Exception), replacing(_path_for(root, choices)) as file:
            os.chmod(file.name, 0o600)
            file.write(f"{_code()}\n{_digest(files)}\n".encode())
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
