"""The directories that storages write to. Files only grow; how much of each one counts is recorded elsewhere."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..common import CorruptDataError, MissingFileError, PathTakenError, WriteError
from ._atomic import sync, sync_directory
from ._faults import raise_if_fault
from ._listing import inside
from ._scratch import Scratch
from ._snapshot import Snapshot
from ._source import Needed, SourceFile, StorePath

_BLOCK_BYTES = 8 << 20


class Extent(NamedTuple):
    """A range of bytes of a file, which is named from the root."""

    name: str
    start: int
    stop: int
    checksum: int


def crc32(data: Any, value: int = 0) -> int:
    import deflate

    return deflate.crc32(data, value)


def file_checksum(file: SourceFile, start: int, stop: int, block_bytes: int = _BLOCK_BYTES) -> int:
    """The CRC-32 of a range of a file, which is read a block at a time."""
    value = 0
    for offset in range(start, stop, block_bytes):
        value = crc32(file.read(offset, min(block_bytes, stop - offset)), value)
    return value


def as_bytes(data: Any) -> Any:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8) if isinstance(data, np.ndarray) else data


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, WriteError | PathTakenError):
            raise
        raise WriteError.of(error, path) from error


@dataclass
class Access:
    """What all the folders of one storage or dataset share."""

    root: Path
    read_only: bool = False
    in_dataset: bool = False  # Then rows are never overwritten, and `extents` collects what each episode added.
    partial: bool = False  # Files may be cut short; the rows that they lack will not be read.
    is_edited: bool = False  # Then a key that was added later has fewer rows than the others.
    allow_pickle: bool = False
    hwaccel: str | None = None
    snapshot: Snapshot | None = None  # Set for a dataset that is open to read.
    extents: list[Extent] = field(default_factory=list)
    unsynced: set[Path] = field(default_factory=set)


class Folder:
    """The directory of one storage, at `prefix` below the root of its dataset."""

    def __init__(self, access: Access, prefix: str = "", scratch: Scratch | None = None) -> None:
        self.access = access
        self.prefix = prefix
        self.path = access.root / prefix
        self._scratch = scratch  # It is removed once no folder refers to it.

    @staticmethod
    def temporary(parent: Path | None = None) -> "Folder":
        """A folder that is removed when it is no longer used, or by a later job if this one is killed."""
        scratch = Scratch(parent)
        return Folder(Access(scratch.path), scratch=scratch)

    def sub(self, name: str) -> "Folder":
        inside(self.path, name, self.access.root)
        child = copy.copy(self)
        child.prefix = f"{self.prefix}{name}/"
        child.path = self.path / name
        return child

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """A file to write to, which is made if need be. Nothing stays open, so any number of keys can be written."""
        with writing(self.path / name), self._open(name) as file:
            yield file

    def _open(self, name: str) -> BinaryIO:
        path = self.path / name
        if self.access.read_only:
            raise TypeError(f"{self.access.root} is open read-only")
        self.access.unsynced.add(path)
        try:
            return open(path, "r+b")
        except FileNotFoundError:
            self.access.unsynced.update(path.parents[: len(path.parts) - len(self.access.root.parts)])
            path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, "w+b")

    def write(self, name: str, *pieces: tuple[int, Any]) -> None:
        """Writes bytes at offsets."""
        with self.open(name) as file:
            for offset, data in pieces:
                file.seek(offset)
                file.write(as_bytes(data))
            # An interrupt can keep the file from being closed here, and a late flush would overwrite newer rows.
            file.flush()

    def append(self, name: str, size: int, data: Any, header: bytes = b"") -> int:
        """Writes after the `size` bytes that count, and then the header, if any. Returns the new size."""
        data = as_bytes(data)
        self.write(name, (size, data), (0, header))
        if self.access.in_dataset and len(data):
            start = size
            checksum = 0
            extents = self.access.extents
            # An extent that ends where this one starts is extended instead.
            for position in range(len(extents) - 1, max(len(extents) - 3, -1), -1):
                if extents[position].name == self.prefix + name and extents[position].stop == size:
                    _, start, _, checksum = extents.pop(position)
                    break
            self.note_extent(name, start, size + len(data), crc32(data, checksum))
        return size + len(data)

    def put(self, name: str, data: Any) -> None:
        """Writes a whole file."""
        with self.open(name) as file:
            file.truncate()
        self.append(name, 0, data)

    def link(self, name: str, source: str) -> bool:
        """Makes a file a hard link, if the disk allows it. Nothing may ever be written to that file."""
        path = self.path / name
        with writing(path):
            self.access.unsynced.update(path.parents[: len(path.parts) - len(self.access.root.parts)])
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(os.path.realpath(source), path)
        except OSError:
            return False
        return True

    def is_linked(self, name: str) -> bool:
        """Whether the file has another name too, perhaps in another dataset."""
        with writing(self.path / name):
            return os.stat(self.path / name).st_nlink > 1

    def note_extent(self, name: str, start: int, stop: int, checksum: int) -> None:
        """Notes bytes that the episode being committed depends on."""
        if self.access.in_dataset:
            self.access.extents.append(Extent(self.prefix + name, start, stop, checksum))

    def checksum(self, name: str, start: int, stop: int) -> int:
        return file_checksum(self.source(name, stop), start, stop)

    def source(self, name: str, size: int) -> SourceFile:
        """The first `size` bytes of a file, which must be there."""
        path = self.path / name
        status = None
        try:
            if isinstance(path, StorePath):
                file = path.file()
            else:
                status = os.stat(path)
                file = SourceFile(str(path), status.st_size, None, status.st_ino, snapshot=self.access.snapshot)
        except OSError as error:
            raise_if_fault(error, path)
            if self.access.partial:
                return SourceFile(str(path), 0, None)
            raise MissingFileError("the file is missing", path) from None
        if file.snapshot is not None and status is not None:
            file.snapshot.check(file.path, status)
        if file.size < size and not self.access.partial:
            SourceFile.at(path)  # It may be a pointer.
            raise CorruptDataError(f"is cut short: it has {file.size} bytes of {size}", path)
        return file if file.size <= size else file.first(size)

    def mapper(self, name: str, size: int) -> Any:
        """A function that gives the first `size` bytes as a buffer. It pickles."""
        return self.source(name, size).map

    def sync(self) -> None:
        """Makes everything that was written durable."""
        for path in sorted(self.access.unsynced, reverse=True):
            with writing(path):
                if path.is_dir():
                    sync_directory(path)
                elif path.exists():
                    with open(path, "r+b") as file:
                        sync(file.fileno())
            self.access.unsynced.discard(path)

    def tidy(self, sizes: Mapping[str, int]) -> None:
        """Removes what an interrupted write left: bytes past these sizes, and numbered files that are not listed."""
        for parent, _, names in os.walk(self.path):
            for path in (Path(parent, name) for name in names):
                size = sizes.get(path.relative_to(self.path).as_posix())
                with writing(path):
                    if size is None and path.name.partition(".")[0].isdecimal():
                        path.unlink()
                    elif size is not None and path.stat().st_size > size:
                        os.truncate(path, size)


class MemoryFolder(Folder):
    """Files as arrays of bytes."""

    def __init__(self) -> None:
        super().__init__(Access(Path("<memory>")))
        self._files: dict[str, np.ndarray] = {}
        self._sizes: dict[str, int] = {}

    def sub(self, name: str) -> Folder:
        child = MemoryFolder()
        child.access = self.access
        return child

    def write(self, name: str, *pieces: tuple[int, Any]) -> None:
        for offset, data in pieces:
            data = np.frombuffer(as_bytes(data), np.uint8)
            content = self._files.get(name, data[:0].copy())
            size = self._sizes.get(name, 0)
            end = offset + len(data)
            if end > len(content):
                larger = np.empty(max(end, len(content) * 3 // 2), np.uint8)
                larger[:size] = content[:size]
                content = larger
            content[offset:end] = data
            self._files[name] = content
            self._sizes[name] = max(size, end)

    def put(self, name: str, data: Any) -> None:
        self._sizes[name] = 0
        self.write(name, (0, data))

    def mapper(self, name: str, size: int) -> Any:
        return _MemoryMapper(self._files, name, size)

    def is_linked(self, name: str) -> bool:
        return False

    def tidy(self, sizes: Mapping[str, int]) -> None:
        """Nothing outlives the process that could be tidied."""


class _MemoryMapper(NamedTuple):
    """What `SourceFile.map` is for a file on disk."""

    files: dict[str, np.ndarray]
    name: str
    size: int

    def __call__(self, needed: Needed | None = None) -> Any:
        return self.files[self.name].data[: self.size]
