"""Any store that fsspec reaches, such as S3. Only the ranges that are read are fetched."""

import io
import mmap
import os
import posixpath
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .._errors import CorruptDataError, MissingFileError, UniframeError
from .._extras import need
from .._threads import NO_COLLECTION
from ._faults import read_error
from ._mirror import Mirror
from ._pool import HANDLES
from ._remote import Entry, RemotePath, Store
from ._source import Needed, SourceFile

_VERSIONS = ("ETag", "etag", "generation", "sha", "CRC", "mtime", "LastModified", "last_modified", "created")
_MOST_READ_AHEAD = 16 << 20


class FsspecStore(Store):
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self._client: Any = None  # The process that made it, the file system, and the root in it.
        self._unversioned = secrets.token_hex(8)  # What has no version is not trusted to be the same next time.
        self._above: dict[str, Entry | None] = {}
        self.root = self._connect()[1].rstrip("/")
        super().__init__("" if "://" in self.root else f"{url.partition('://')[0]}://")

    def _connect(self) -> tuple[Any, str]:
        if self._client is None or self._client[0] != os.getpid():  # A client does not survive a fork.
            if self._url.startswith("s3://"):
                need("s3fs", "s3")
            self._client = os.getpid(), *need("fsspec", "s3").core.url_to_fs(self._url, **self._options)
        return self._client[1:]

    @contextmanager
    def _asking(self, name: str) -> Iterator[Any]:
        filesystem = self._connect()[0]
        try:
            filesystem.invalidate_cache()
            with NO_COLLECTION:
                yield filesystem
        except UniframeError:
            raise
        except FileNotFoundError:
            raise MissingFileError("the file is missing", self.prefix + name) from None
        except Exception as error:
            raise read_error(f"{type(error).__name__}: {error}", self.prefix + name) from error

    def _entry_of(self, info: Mapping[str, Any]) -> Entry:
        if info["type"] == "directory":
            return Entry()
        if info.get("size") is None:
            raise UniframeError("the server does not say how large it is; download it", self.prefix + info["name"])
        version = next((str(info[name]).strip('"') for name in _VERSIONS if info.get(name)), self._unversioned)
        return Entry(int(info["size"]), version)

    def _list(self, directory: str) -> dict[str, Entry]:
        with self._asking(directory) as filesystem:
            listed = {info["name"].rstrip("/"): info for info in filesystem.ls(directory, detail=True)}
        return {posixpath.basename(name): self._entry_of(info) for name, info in listed.items() if name != directory}

    def _ask(self, name: str) -> Entry | None:
        try:
            with self._asking(name) as filesystem:
                return self._entry_of(filesystem.info(name))
        except MissingFileError:
            return None

    def entry(self, name: str) -> Entry | None:
        if name.startswith(f"{self.root}/") or not self.root:
            return super().entry(name)
        if name not in self._above:  # What lies around the dataset may be huge, or may not be listed at all.
            self._above[name] = self._ask(name)
        return self._above[name]

    def file(self, name: str, size: int, version: str) -> SourceFile:
        return RangedFile(self.prefix + name, size, None, None, version, name, size, self)

    def fetch(self, file: "RangedFile", starts: list[int], stops: list[int]) -> list[bytes]:
        with self._asking(file.name) as filesystem:
            pieces = filesystem.cat_ranges([file.name] * len(starts), starts, stops, on_error="raise")
            for piece in pieces:
                if isinstance(piece, Exception):  # Some file systems return their errors anyway.
                    raise piece
        if self._ask(file.name) != Entry(file.whole_size, file.version):
            raise CorruptDataError("has changed since it was opened; open the dataset again", file.path)
        if [len(piece) for piece in pieces] != [stop - start for start, stop in zip(starts, stops, strict=True)]:
            raise CorruptDataError("the server did not send the ranges that were asked for; download it", file.path)
        return pieces

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_client": None}


@dataclass(frozen=True, slots=True)
class RangedFile(SourceFile):
    version: str = ""
    name: str = ""
    whole_size: int = 0
    store: Any = field(default=None, compare=False, repr=False)

    def _mirror(self, starts: Any, stops: Any) -> Mirror:
        identity = self.path, self.whole_size, self.version
        mirror = HANDLES.get(identity, lambda: Mirror(identity, self.whole_size))
        mirror.fill(starts, stops, lambda starts, stops: self.store.fetch(self, starts, stops))
        return mirror

    def on_disk(self) -> None:
        return None

    def check(self) -> None:
        """Each fetch checks the version, and what has been fetched does not change."""

    def open(self) -> io.RawIOBase:
        return _Reader(self)

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        stop = self.size if count is None else min(start + count, self.size)
        return self._mirror([start], [stop]).mapped[start:stop] if start < stop else b""

    def read_often(self, start: int, count: int) -> bytes:
        return self.read(start, count)

    def prefetch(self, needed: Needed) -> None:
        self.map(needed)

    def map(self, needed: Needed | None = None) -> mmap.mmap | bytes:
        if not self.size:
            return b""
        return self._mirror(*(([0], [self.size]) if needed is None else needed())).view(self.size)


class _Reader(io.RawIOBase):
    """Reads ahead by as much as has been read in one run."""

    def __init__(self, file: RangedFile) -> None:
        self._file = file
        self._position = self._run_start = self._run_stop = self._fetched = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        if start != self._run_stop:
            self._run_start = self._fetched = start
        if start + len(target) > self._fetched:
            self._fetched = start + len(target) + min(start - self._run_start, _MOST_READ_AHEAD)
            self._file.prefetch(lambda: ([start], [self._fetched]))
        data = self._file.read(start, len(target))
        target[: len(data)] = data
        self._position = self._run_stop = start + len(data)
        return len(data)


def fsspec_path(url: str, options: dict[str, Any]) -> RemotePath:
    store = FsspecStore(url, options)
    return RemotePath(store, store.root)
