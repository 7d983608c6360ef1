"""Writes that are durable, and that a reader sees whole or not at all."""

import errno
import glob
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

# How SMB, FUSE, NFS and Windows say that they offer no sync. Any other error means that data was lost.
_REFUSALS = {
    errno.EACCES,
    errno.EBADF,
    errno.EINVAL,
    errno.EISDIR,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.ENOTTY,
    errno.EOPNOTSUPP,
    errno.EPERM,
}
_REPLACE_PAUSES = (0.01, 0.05, 0.2, 0.5)


def sync(descriptor: int) -> None:
    """Makes an open file or directory as durable as its file system can. All syncing goes through here."""
    if _sync_through_drive_cache(descriptor):
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise


def _sync_through_drive_cache(descriptor: int) -> bool:
    """On macOS, `fsync` leaves the data in the drive's cache. Returns whether the stronger call could be made."""
    try:
        import fcntl
    except ImportError:
        return False
    command = getattr(fcntl, "F_FULLFSYNC", None)
    if command is None:
        return False
    try:
        fcntl.fcntl(descriptor, command)
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        return False
    return True


def sync_directory(directory: Path) -> None:
    """Makes the directory's entries durable, unless it cannot be opened, as on Windows."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        return
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path`, durably, when the block ends without an error."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            sync(file.fileno())
        _replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_directory(path.parent)


def _replace(source: Path, target: Path) -> None:
    for pause in _REPLACE_PAUSES:
        try:
            os.replace(source, target)
        except PermissionError:  # Windows and SMB refuse for as long as a reader has the target open.
            time.sleep(pause)
        else:
            return
    os.replace(source, target)


def remove_unfinished(path: Path) -> None:
    """Removes what a process that was killed inside `replacing(path)` left. The caller is the only writer of `path`."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
        leftover.unlink(missing_ok=True)
