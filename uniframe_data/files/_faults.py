"""Tells a fault of a disk or a server from a fact about the data, and keeps it from being taken for one."""

import errno
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from ..common import ReadError, UniframeError

# These say what is at a path, or that a library asked for an offset that damaged data gave it.
_FACTS = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, errno.EOVERFLOW}


@dataclass(eq=False)
class _Watch:
    """The first fault that a thread has met, or that any thread has met below a path."""

    root: str
    thread: int
    caller: FrameType  # The frame that holds the block.
    fault: UniframeError | None = None

    def is_running(self) -> bool:
        """An interrupt at the very end of a block can leave its watch behind, which must then have no effect."""
        frame = sys._current_frames().get(self.thread)  # noqa: SLF001 (Python documents it.)
        while frame is not None and frame is not self.caller:
            frame = frame.f_back
        return frame is not None

    def covers(self, path: object) -> bool:
        text = str(path).replace("\\", "/")
        return self.thread == threading.get_ident() or f"{text}/".startswith(self.root)


_watches: set[_Watch] = set()


def note_fault(error: UniframeError, path: object) -> None:
    """Tells each `hiding_no_fault` block that the path concerns."""
    for watch in _watches.copy():
        if watch.fault is None and watch.covers(path):
            watch.fault = error


def raise_earlier_fault(path: object) -> None:
    """Spares a block that is bound to fail from waiting for each of its other files too."""
    for watch in _watches.copy():
        if watch.fault is not None and watch.covers(path) and watch.is_running():
            raise watch.fault


def read_error(reason: str, path: object) -> ReadError:
    """The error to raise for a fault."""
    error = ReadError(f"cannot be read: {reason}", path)
    note_fault(error, path)
    return error


def raise_if_fault(error: BaseException, path: object) -> None:
    """Raises a ReadError if `error` is one, or is the system's report of a fault, such as EIO, ESTALE or EACCES."""
    if isinstance(error, ReadError):
        raise error
    if not isinstance(error, OSError) or isinstance(error, UniframeError):
        return
    if error.errno in errno.errorcode and error.errno not in _FACTS:
        raise read_error(error.strerror or str(error), path) from error


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns the system's faults into ReadErrors, and leaves all other errors as they are."""
    try:
        yield
    except OSError as error:
        raise_if_fault(error, path)
        raise


@contextmanager
def hiding_no_fault(root: object) -> Iterator[None]:
    """Ends with the first ReadError that was raised inside, whatever caught it and whatever was concluded from it.

    Opening a dataset tolerates missing and damaged files in many places, and so do the libraries that it calls.
    """
    caller = sys._getframe(2)  # noqa: SLF001 (Python documents it.)
    watch = _Watch(str(root).replace("\\", "/").rstrip("/") + "/", threading.get_ident(), caller)
    try:
        _watches.add(watch)
        yield
    except Exception as error:
        if watch.fault is None or error is watch.fault:
            raise
    finally:
        _watches.discard(watch)
    if watch.fault is not None:
        raise watch.fault
