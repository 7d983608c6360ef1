"""A lock file by which a process shows that something is in use. It ends with the process, however that ends."""

import errno
import os
import socket
import sys
import weakref
from pathlib import Path
from typing import NamedTuple

_BUSY = {errno.EAGAIN, errno.EWOULDBLOCK, errno.EACCES, errno.EDEADLK}
_LOCKED_BYTE = 1 << 20  # Windows keeps others from reading a locked byte, so it lies far past the text.
_held_here: "weakref.WeakSet[Claim]" = weakref.WeakSet()


class Owner(NamedTuple):
    """The process that a lock file names."""

    process: int
    host: str

    @property
    def is_on_this_host(self) -> bool:
        return self.host == socket.gethostname()


def owner_of(path: Path) -> Owner | None:
    """The process that took the claim last and has not released it. It may have been killed since."""
    process, _, host = path.read_text("utf-8", "replace").strip().partition(" ")
    return Owner(int(process), host) if process.isdecimal() and host else None


class Claim:
    """An exclusive hold on the lock file `path`, which also ends when this object is collected.

    It is the system's file lock. On a file system without locks, the owner that the file names decides.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._close: weakref.finalize[..., Claim] | None = None

    def acquire(self) -> bool:
        """Takes the claim without waiting, and returns whether it was free."""
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            is_free = _lock(descriptor)
            if is_free is None:
                is_free = not self._has_live_owner()
            if is_free:
                os.ftruncate(descriptor, 0)
                os.write(descriptor, f"{os.getpid()} {socket.gethostname()}\n".encode())
        except BaseException:
            os.close(descriptor)
            raise
        if not is_free:
            os.close(descriptor)
            return False
        self._close = weakref.finalize(self, _release, descriptor, os.getpid())
        self._close.atexit = False  # Other exit handlers may still be writing.
        _held_here.add(self)
        return True

    def _has_live_owner(self) -> bool:
        owner = owner_of(self.path)
        if owner is None:
            return False
        if not owner.is_on_this_host:
            return True
        if owner.process == os.getpid():  # A restarted container gives out the same numbers again.
            return any(os.path.realpath(claim.path) == os.path.realpath(self.path) for claim in list(_held_here))
        return _may_be_running(owner.process)

    def release(self) -> None:
        """Ends the claim, if it is held."""
        _held_here.discard(self)
        if self._close is not None:
            self._close()


def _lock(descriptor: int) -> bool | None:
    """Whether the system's lock was free and is taken, or None where there are no locks."""
    try:
        _set_lock(descriptor, True)
    except ImportError:
        return None
    except OSError as error:
        return False if error.errno in _BUSY else None
    return True


def _set_lock(descriptor: int, is_locked: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_locked else msvcrt.LK_UNLCK, 1)
        os.lseek(descriptor, 0, os.SEEK_SET)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN)


def _release(descriptor: int, owner: int) -> None:
    try:
        if os.getpid() == owner:
            os.ftruncate(descriptor, 0)
            _set_lock(descriptor, False)  # Closing is not enough while a forked child has the file open.
    except (ImportError, OSError):
        pass
    finally:
        os.close(descriptor)


def _may_be_running(process: int) -> bool:
    if os.name != "posix":  # On Windows, `os.kill` cannot ask without striking.
        return True
    try:
        os.kill(process, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
