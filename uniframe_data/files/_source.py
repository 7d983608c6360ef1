"""Files that are read in place."""

import io
import mmap
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

from .._errors import CorruptDataError, MissingFileError, UniframeError
from ._pool import HANDLES
from ._remote import RemotePath

PathLike: TypeAlias = str | os.PathLike[str]
# Gives the starts and the stops of the bytes that will be read. Only a remote file has a reason to call it.
Needed: TypeAlias = Callable[[], tuple[Any, Any]]

_POINTERS = {b"version https://git-lfs": "Git LFS", b"/annex/objects/": "git-annex"}
_MAX_POINTER_BYTES = 1024


def is_url(path: object) -> bool:
    return isinstance(path, str) and re.match(r"[a-zA-Z][\w+.:-]+://", path) is not None


def absolute(path: PathLike) -> Path:
    """A path that survives a change of directory. Links stay, since a file's neighbours are those of its link."""
    if isinstance(path, RemotePath):
        return cast(Path, path)
    if is_url(path):
        raise ValueError(f"{path} is a URL, but this needs a local path; only datasets are read from remote stores")
    return Path(path).expanduser().absolute()


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts demo_2 before demo_10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", str(name)))]


def children(directory: Path, hidden: tuple[str, ...] = ()) -> list[tuple[str, bool]]:
    """The names in natural order, and whether each is a directory. Of hidden names, only those in `hidden`."""
    if isinstance(directory, RemotePath):
        entries = [(entry.name, entry.is_dir()) for entry in directory.iterdir()]
    else:
        try:
            with os.scandir(directory) as scan:
                entries = [(entry.name, entry.is_dir()) for entry in scan]
        except OSError as error:
            raise UniframeError(f"cannot be listed: {error.strerror}", directory) from None
    shown = (entry for entry in entries if entry[0] in hidden or not entry[0].startswith((".", "__MACOSX")))
    return sorted(shown, key=lambda entry: natural_order(entry[0]))


def files_below(directory: Path, *suffixes: str, hidden: tuple[str, ...] = ()) -> Iterator[Path]:
    """The files with one of these suffixes, in natural order and without hidden ones."""
    seen: set[object] = set()

    def visit(folder: Path) -> Iterator[Path]:
        if (real := folder if isinstance(folder, RemotePath) else os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        for name, is_directory in children(folder, hidden):
            if is_directory:
                yield from visit(folder / name)
            elif not suffixes or name.lower().endswith(suffixes):
                yield folder / name

    return visit(directory) if directory.is_dir() else iter(())


def walk(directory: Path, *suffixes: str) -> list[Path]:
    return list(files_below(directory, *suffixes))


def is_there(path: Path) -> bool:
    """A link whose target is missing counts: it is a file that has not been downloaded."""
    return path.exists() or path.is_symlink()


def inside(root: Path, relative: str, named_by: Path) -> Path:
    """`root / relative`, for a path from a dataset's own metadata, which must not leave the dataset."""
    parts = relative.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or ":" in parts[0][:2] or "\0" in relative:
        raise CorruptDataError(f"the path {relative!r} leaves the dataset's directory", named_by)
    return root.joinpath(*parts)


class _File(io.FileIO):
    def __del__(self) -> None:
        self.close()  # A pooled handle ends this way by design, so there is nothing to warn of.


def _open(path: str) -> io.FileIO:
    try:
        return _File(path)
    except FileNotFoundError:
        cause = "the link's target is missing" if os.path.islink(path) else "the file is missing"
        raise MissingFileError(cause, path) from None
    except OSError as error:
        raise UniframeError(f"cannot be read: {error.strerror}", path) from None


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file as it was when first seen. It holds no handle, so it pickles, and is a key for what is derived from it.

    Offsets worked out earlier would give wrong rows in a file that has changed, so that is an error. An append-only
    file has no `modified` time, and only has to keep its first `size` bytes.
    """

    path: str
    size: int
    modified: int | None
    inode: int | None = None  # Tells an append-only file from another that has taken its path.

    @staticmethod
    def at(path: PathLike) -> "SourceFile":
        """The file at `path`, or an error that says why its content is not there."""
        if isinstance(path, RemotePath):
            return path.file()
        name = str(absolute(path))
        with _open(name) as file:
            status = os.fstat(file.fileno())
            head = file.read(64) if status.st_size < _MAX_POINTER_BYTES else b""
        for start, tool in _POINTERS.items():
            if head.startswith(start):
                remedy = "git lfs pull" if tool == "Git LFS" else "git annex get"
                raise MissingFileError(f"is a {tool} pointer, not the file itself; fetch it with `{remedy}`", name)
        return SourceFile(name, status.st_size, status.st_mtime_ns)

    def first(self, size: int) -> "SourceFile":
        """The same file, of which only this many bytes count."""
        return replace(self, size=size)

    def on_disk(self) -> str | None:
        """A local path with all the content, for libraries that open files themselves."""
        self.open().close()
        return self.path

    def open(self) -> io.RawIOBase:
        return self._checked(_open(self.path))

    def _checked(self, file: io.FileIO) -> io.FileIO:
        status = os.fstat(file.fileno())
        replaced = self.modified not in (None, status.st_mtime_ns) or self.inode not in (None, status.st_ino)
        if replaced or status.st_size < self.size:
            raise self._changed(status.st_size)
        return file

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        with io.BufferedReader(self.open()) as file:
            file.seek(start)
            return file.read(self.size - start if count is None else count)

    def read_often(self, start: int, count: int) -> bytes:
        """`read` through a pooled handle, for a file from which many small ranges are read."""
        if not hasattr(os, "pread"):
            return self.read(start, count)
        file = self._checked(HANDLES.get((self, "descriptor"), lambda: _open(self.path)))
        return os.pread(file.fileno(), count, start)

    def prefetch(self, needed: Needed) -> None:
        """Says what is about to be read, so that a remote file can fetch it in few requests."""

    def map(self, needed: Needed | None = None) -> mmap.mmap | bytes:
        """The file's bytes, memory-mapped and read-only. With `needed`, only those ranges may be touched."""
        if self.size == 0:
            return b""
        mapped = HANDLES.get(self, self._map)
        if mapped.size() < self.size:  # Touching the lost pages would kill the process.
            raise self._changed(mapped.size())
        return mapped

    def _map(self) -> mmap.mmap:
        with self.open() as file:
            return mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_READ)

    def _changed(self, size: int) -> CorruptDataError:
        if size < self.size:
            return CorruptDataError(f"is cut short: it has {size} bytes of {self.size}", self.path)
        return CorruptDataError("has changed since it was opened; open the dataset again", self.path)
