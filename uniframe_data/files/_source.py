"""Files that are read in place."""

import io
import mmap
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeAlias, cast

from ..common import CorruptDataError, MissingFileError, UniframeError, changed
from ._faults import raise_if_fault, reading
from ._local import LocalPath
from ._pool import HANDLES

PathLike: TypeAlias = str | os.PathLike[str]
# Gives the starts and the stops of the bytes that will be read. Only a remote file has a reason to call it.
Needed: TypeAlias = Callable[[], tuple[Any, Any]]

_POINTERS = {b"version https://git-lfs": "Git LFS", b"/annex/objects/": "git-annex"}
_MAX_POINTER_BYTES = 1024
_URL_START = re.compile(r"[a-zA-Z][\w+.:-]+://|(zip|tar|simplecache|filecache|blockcache)::")
# A map keeps a descriptor of its own, unless Python is new enough to be told that it need not.
_MAP_OPTIONS: dict[str, Any] = {"trackfd": False} if sys.version_info >= (3, 13) and os.name == "posix" else {}


class StorePath(ABC):
    """A path that the operating system does not know, such as one on S3 or in an archive."""

    @abstractmethod
    def file(self) -> "SourceFile":
        """The file at this path, as it is now."""

    @abstractmethod
    def iterdir(self) -> Iterator[Any]:
        """The paths in this directory."""


class ChangeCheck(Protocol):
    """What tells an append to a file from an overwrite, as a `Snapshot` does."""

    def check(self, path: str, status: os.stat_result) -> None:
        """Raises unless a file with this status still has its old content."""

    def __hash__(self) -> int: ...


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL_START.match(path) is not None


def is_remote(path: object) -> bool:
    return isinstance(path, StorePath)


def absolute(path: PathLike) -> Path:
    """A path that survives a change of directory. Links stay, since a file's neighbours are those of its link."""
    if isinstance(path, StorePath):
        return cast(Path, path)
    if is_url(path):
        raise ValueError(f"{path} is a URL, but this needs a local path; only datasets are read from remote stores")
    kind = LocalPath if isinstance(path, LocalPath) else Path
    return kind(path).expanduser().absolute()


class PooledFile(io.FileIO):
    """A file that closes without a warning when it is collected, as a pooled handle does by design."""

    __del__ = io.FileIO.close  # Not a Python function, in which a KeyboardInterrupt would be lost.


class _CheckedFile(PooledFile):
    """An open file that gives no bytes once its content has changed."""

    source: "SourceFile"

    def _checked(self, read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            result = read(*arguments)
            self.source.check_status(os.fstat(self.fileno()))
        except OSError as error:
            raise_if_fault(error, self.source.path)
            raise
        return result

    def read(self, size: int | None = -1) -> bytes:
        return self._checked(super().read, size)

    def readinto(self, buffer: Any) -> int:
        return self._checked(super().readinto, buffer)


class _Handle:
    """A pooled descriptor, and the memory map that is made from it on demand."""

    def __init__(self, path: str) -> None:
        self.file = _open(path)
        self.descriptor = self.file.fileno()
        self.mapped: mmap.mmap | None = None
        self.checked: tuple[int, int] | None = None  # The time and size with which the file last passed its check.


def _open(path: str, kind: type[PooledFile] = PooledFile) -> Any:
    try:
        return kind(path)
    except (FileNotFoundError, NotADirectoryError):
        cause = "the link's target is missing" if os.path.islink(path) else "the file is missing"
        raise MissingFileError(cause, path) from None
    except OSError as error:
        if not os.path.isdir(path):  # Windows denies access to a directory.
            raise_if_fault(error, path)
        raise UniframeError(f"cannot be read: {error.strerror}", path) from None


def _check_is_no_pointer(head: bytes, path: str) -> None:
    for start, tool in _POINTERS.items():
        if head.startswith(start):
            remedy = "git lfs pull" if tool == "Git LFS" else "git annex get"
            raise MissingFileError(f"is a {tool} pointer, not the file itself; fetch it with `{remedy}`", path)


def read_whole(path: PathLike, snapshot: ChangeCheck | None = None) -> bytes:
    """All of the file at an absolute path, for a reader of many small ones. It opens a local file only once."""
    if isinstance(path, StorePath):
        return path.file().read()
    name = os.fspath(path)
    with reading(name), _open(name) as file:
        before = os.fstat(file.fileno())
        data: bytes = file.readall()
        after = os.fstat(file.fileno())
    if len(data) < _MAX_POINTER_BYTES:
        _check_is_no_pointer(data, name)
    if (after.st_mtime_ns, after.st_size) != (before.st_mtime_ns, len(data)):
        raise changed(name)
    if snapshot is not None:
        snapshot.check(name, after)
    return data


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file as it was when first seen. It holds no handle, so it pickles, and is a key for what is derived from it.

    Offsets worked out earlier would give wrong rows in a file that has changed, so each read checks that it has not.
    An append-only file has no `modified` time, and only has to keep its first `size` bytes. Its `snapshot`, if it has
    one, tells an append from an overwrite.
    """

    is_remote: ClassVar[bool] = False

    path: str
    size: int
    modified: int | None
    inode: int | None = None  # Tells an append-only file from another that has taken its path.
    snapshot: ChangeCheck | None = field(default=None, kw_only=True, repr=False)

    @staticmethod
    def at(path: PathLike) -> "SourceFile":
        """The file at `path`, or an error that says why its content is not there."""
        if isinstance(path, StorePath):
            return path.file()
        name = str(absolute(path))
        with reading(name), _open(name) as file:
            status = os.fstat(file.fileno())
            head = file.read(64) if status.st_size < _MAX_POINTER_BYTES else b""
        _check_is_no_pointer(head, name)
        return SourceFile(name, status.st_size, status.st_mtime_ns)

    def first(self, size: int) -> "SourceFile":
        """The same file, of which only this many bytes count."""
        return replace(self, size=size)

    def on_disk(self) -> str | None:
        """A local path with all the content, for libraries that open files themselves. Use it inside `unchanged`."""
        self.open().close()
        return self.path

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Surrounds a library's own reading of the path. A change, or a fault of the disk, is raised as what it is."""
        try:
            with reading(self.path):
                yield
        except Exception:
            self.open().close()
            raise
        self.open().close()

    def open(self) -> io.RawIOBase:
        """A handle, each of whose reads checks the file."""
        file: _CheckedFile = _open(self.path, _CheckedFile)
        file.source = self
        with reading(self.path):
            self.check_status(os.fstat(file.fileno()))
        return file

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        with reading(self.path), io.BufferedReader(_open(self.path)) as file:
            self.check_status(os.fstat(file.fileno()))
            file.seek(start)
            data = file.read(self.size - start if count is None else count)
            self.check_status(os.fstat(file.fileno()))
        return data

    def read_often(self, start: int, count: int) -> bytes:
        """`read` through a pooled handle, for a file from which many small ranges are read."""
        if not hasattr(os, "pread"):
            return self.read(start, count)
        handle = self._handle()
        try:
            data = os.pread(handle.descriptor, count, start)
        except OSError as error:
            self._drop_handle(error)
            raise
        self._check_handle(handle)
        return data

    def prefetch(self, needed: Needed) -> None:
        """Says what is about to be read, so that a remote file can fetch it in few requests."""

    def map(self, needed: Needed | None = None) -> mmap.mmap | bytes:
        """The file's bytes, memory-mapped and read-only. With `needed`, only those ranges may be touched.

        A map shows whatever is written to the file later, and touching a page that the file has lost kills the
        process. So ask for it in each read, keep no view of it, and call `check` after a long use.
        """
        if self.size == 0:
            return b""
        handle = self._handle()
        self._check_handle(handle)
        if handle.mapped is None:
            with reading(self.path):
                handle.mapped = mmap.mmap(handle.descriptor, self.size, access=mmap.ACCESS_READ, **_MAP_OPTIONS)
        return handle.mapped

    def check(self) -> None:
        """Raises if the bytes that `map` gave may have changed since. It costs one system call."""
        self._check_handle(self._handle())

    def check_status(self, status: os.stat_result) -> None:
        """Raises unless this is the status of the file as it was first seen."""
        if status.st_size < self.size:
            cause = f"is cut short: it has {status.st_size} bytes of {self.size}, and has changed since it was opened"
            raise CorruptDataError(cause, self.path)
        if self.snapshot is not None:
            self.snapshot.check(self.path, status)
        elif self.modified not in (None, status.st_mtime_ns) or self.inode not in (None, status.st_ino):
            raise changed(self.path)

    def _handle(self) -> _Handle:
        # A plain tuple, since it hashes several times faster than a dataclass.
        key = self.path, self.size, self.modified, self.inode, self.snapshot
        return HANDLES.get(key, self._open_handle)

    def _open_handle(self) -> _Handle:
        return _Handle(self.path)

    def _check_handle(self, handle: _Handle) -> None:
        try:
            status = os.fstat(handle.descriptor)
            version = status.st_mtime_ns, status.st_size
            if version != handle.checked:
                self.check_status(status)
                handle.checked = version
        except (OSError, UniframeError) as error:
            self._drop_handle(error)
            raise

    def _drop_handle(self, error: Exception) -> None:
        """After an error the next read opens the path again, since a handle may be stale or of the wrong file."""
        HANDLES.take((self.path, self.size, self.modified, self.inode, self.snapshot))
        raise_if_fault(error, self.path)
