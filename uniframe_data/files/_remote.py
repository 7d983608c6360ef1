"""Paths in a remote store, which behave enough like local ones for a format not to tell them apart."""

import functools
import hashlib
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..common import MissingFileError, changed
from ._source import SourceFile, StorePath


class Entry(NamedTuple):
    """`version` changes whenever the content does. A directory has no size."""

    size: int | None = None
    version: str = ""


UNASKED = Entry(-1)  # A file in a listing that gives neither sizes nor versions.


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=6).digest())


class Store(ABC):
    """Names are joined by "/". Each directory is listed once."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._listings: dict[str, dict[str, Entry]] = {}
        # A copy in another process lists the directories again. It gets a digest of each file's name and version.
        self._pinned: dict[int, int] = {}

    @abstractmethod
    def _list(self, directory: str) -> dict[str, Entry]: ...

    @abstractmethod
    def file(self, name: str, size: int, version: str) -> SourceFile: ...

    def listing(self, directory: str) -> dict[str, Entry]:
        if directory not in self._listings:
            self._listings[directory] = self._list(directory)
        return self._listings[directory]

    def entry(self, name: str) -> Entry | None:
        parent, base = posixpath.split(name)
        if not base:
            return Entry()
        return self.listing(parent).get(base) if self.entry(parent) == Entry() else None

    def _known(self) -> Iterator[tuple[str, Entry]]:
        """The files whose versions this process has seen."""
        for directory, listing in list(self._listings.items()):
            for base, entry in listing.items():
                if entry.version:
                    yield posixpath.join(directory, base), entry

    def check_pinned(self, name: str, entry: Entry) -> None:
        """Raises if the process that opened the dataset saw another version of this file."""
        pinned = self._pinned.get(_digest(name)) if self._pinned and entry != UNASKED else None
        if pinned is not None and pinned != _digest(entry):
            raise changed(self.prefix + name)

    def __getstate__(self) -> dict[str, Any]:
        pinned = {_digest(name): _digest(entry) for name, entry in self._known()}
        return {**vars(self), "_listings": {}, "_pinned": pinned | self._pinned}


@functools.total_ordering
class RemotePath(StorePath):
    """A name in a Store, with the part of Path's interface that formats use."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name

    def joinpath(self, *names: str) -> "RemotePath":
        return RemotePath(self._store, "/".join(filter(None, [self._name, *(name.strip("/") for name in names)])))

    __truediv__ = joinpath

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self._store, posixpath.dirname(self._name))

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(self._name.split("/")) if self._name else ()

    @property
    def name(self) -> str:
        return posixpath.basename(self._name)

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    def exists(self) -> bool:
        return self._store.entry(self._name) is not None

    def is_dir(self) -> bool:
        return self._store.entry(self._name) == Entry()

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def is_symlink(self) -> bool:
        return False

    def iterdir(self) -> Iterator["RemotePath"]:
        return (self / name for name in self._store.listing(self._name))

    def file(self) -> SourceFile:
        entry = self._store.entry(self._name)
        if entry is None or entry.size is None:
            raise MissingFileError("the file is missing", self)
        self._store.check_pinned(self._name, entry)
        return self._store.file(self._name, entry.size, entry.version)

    def __str__(self) -> str:
        return self._store.prefix + self._name

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and str(self) == str(other)

    def __lt__(self, other: "RemotePath") -> bool:
        return str(self) < str(other)

    def __hash__(self) -> int:
        return hash(str(self))
