"""Temporary folders. Those of a killed job are removed by the next job that makes one in the same place."""

import os
import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

from ..common import uninterrupted
from ._claim import Claim, owner_of

SCRATCH_PREFIX = "uniframe-scratch-"
_LOCK = "owner.lock"
_DOUBT_SECONDS = 30 * 24 * 3600


class _Area:
    """A claimed directory for all the scratch of one process in one place, so that it takes one open file."""

    def __init__(self, parent: Path) -> None:
        remove_abandoned(parent)
        self.path = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
        claim = Claim(self.path / _LOCK)
        weakref.finalize(self, _remove_area, claim, os.getpid())
        claim.acquire()


_areas: "weakref.WeakValueDictionary[tuple[int, Path], _Area]" = weakref.WeakValueDictionary()


class Scratch:
    """A new, empty folder `path` somewhere below `parent`, by default the system's temporary directory.

    It is removed by `remove`, when this object is collected, or when the process ends. It may be renamed to keep it.
    """

    def __init__(self, parent: Path | None = None) -> None:
        uninterrupted(lambda: self._make(Path(parent or tempfile.gettempdir()).absolute()))

    def _make(self, parent: Path) -> None:
        key = (os.getpid(), parent)
        area = _areas.get(key)
        if area is None or not area.path.is_dir():
            area = _Area(parent)
            _areas[key] = area
        self.path = area.path / os.urandom(6).hex()
        self._remove = weakref.finalize(self, _remove_folder, self.path, area, os.getpid())
        self.path.mkdir()

    def remove(self) -> None:
        uninterrupted(self._remove)

    def __getstate__(self) -> dict[str, Path]:
        """A copy names the folder, and does not own it."""
        return {"path": self.path}


def _remove_folder(path: Path, area: _Area, owner: int) -> None:
    """`area` is an argument only so that it lives as long as its folders."""
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def _remove_area(claim: Claim, owner: int) -> None:
    if os.getpid() != owner:
        return
    area = claim.path.parent
    with suppress(OSError):
        for folder in area.iterdir():
            if folder.name != _LOCK:
                shutil.rmtree(folder, ignore_errors=True)
    # The lock file goes last, so that a removal that is cut short is taken up again. Windows needs it closed.
    claim.release()
    shutil.rmtree(area, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    """Removes the scratch that killed jobs left directly in `parent`."""
    with suppress(OSError):
        for area in list(parent.glob(f"{SCRATCH_PREFIX}*")):
            claim = Claim(area / _LOCK)
            with suppress(OSError):
                if not area.is_symlink() and _lock_tells(claim.path) and claim.acquire():
                    _remove_area(claim, os.getpid())


def _lock_tells(lock: Path) -> bool:
    """Whether a free lock means that its job is dead. It may be starting, or on a host whose locks are not shared."""
    owner = owner_of(lock)
    if owner is not None and owner.is_on_this_host:
        return True
    return time.time() - lock.stat().st_mtime > _DOUBT_SECONDS
