"""Any store that fsspec reaches, such as S3."""

import os
import posixpath
import secrets
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from ..common import MissingFileError, Rows, UniframeError, changed, need
from ._faults import read_error
from ._mirror import Mirror
from ._ranged import RangedFile
from ._remote import Entry, RemotePath, Store
from ._retry import http_status, retrying
from ._source import SourceFile

T = TypeVar("T")

# What the stores call a file's version, best first.
_VERSIONS = ("ETag", "etag", "generation", "sha", "mtime", "LastModified", "last_modified", "modify", "created")
_RANGE_NOT_SATISFIABLE = 416


def _version_in(info: Mapping[str, Any]) -> str:
    for name in _VERSIONS:
        value = info.get(name)
        if value:
            return str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
    return ""


def run_in_loop(filesystem: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a coroutine, which runs in the file system's own thread."""
    return need("fsspec.asyn", "s3").sync(filesystem.loop, function, *arguments)


class FsspecStore(Store):
    """Lists, describes and fetches through an fsspec file system, and asks again after a fault."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        super().__init__("")
        self._url = url
        self._options = options
        self._client: Any = None  # The process that made it, the file system, and the root in it.
        self._this_time = secrets.token_hex(8)
        self._above: dict[str, Entry | None] = {}
        self.prefix, self.root = self._prefix_and_root()

    def _prefix_and_root(self) -> tuple[str, str]:
        try:
            self._connect()  # A wrong protocol or option is raised as it is.
        except OSError:
            retrying(self._connect, self._url.rpartition("@")[2])
        root = self._connect()[1].rstrip("/")
        protocol, _, rest = self._url.partition("://")
        if "://" in root:
            return "", root
        if root.startswith("/") and not rest.startswith("/") and rest.rstrip("/") == root[1:]:
            return f"{protocol}:/", root
        return f"{protocol}://", root

    def root_path(self) -> RemotePath:
        return RemotePath(self, self.root)

    def _make_client(self) -> tuple[Any, str]:
        if self._url.startswith(("gs://", "gcs://")):
            need("gcsfs", "gcs")
        return need("fsspec", "s3").core.url_to_fs(self._url, **self._options)

    def _connect(self) -> tuple[Any, str]:
        if self._client is None or self._client[0] != os.getpid():  # A client does not survive a fork.
            self._client = os.getpid(), *self._make_client()
        return self._client[1:]

    def _request(self, name: str, ask: Callable[[Any], T], progress: Callable[[], int] = lambda: 0) -> T:
        """The result of `ask(filesystem)`."""

        def attempt() -> T:
            filesystem = self._connect()[0]
            filesystem.invalidate_cache()
            return ask(filesystem)

        return retrying(attempt, self.prefix + name, progress)

    def _entry_of(self, info: Mapping[str, Any]) -> Entry:
        if info["type"] == "directory":
            return Entry()
        if info.get("size") is None:
            raise UniframeError("the server does not say how large it is; download it", self.prefix + info["name"])
        return Entry(int(info["size"]), _version_in(info))

    def _list(self, directory: str) -> dict[str, Entry]:
        infos = self._request(directory, lambda filesystem: filesystem.ls(directory, detail=True))
        listed = {info["name"].rstrip("/"): info for info in infos}
        return {posixpath.basename(name): self._entry_of(info) for name, info in listed.items() if name != directory}

    def _ask(self, name: str) -> Entry | None:
        """What the store has under this name now."""
        try:
            return self._entry_of(self._request(name, lambda filesystem: filesystem.info(name)))
        except MissingFileError:
            return None

    def _is_inside(self, name: str) -> bool:
        return name.startswith(f"{self.root}/") or not self.root

    def entry(self, name: str) -> Entry | None:
        if self._is_inside(name):
            return super().entry(name)
        if name not in self._above:  # What lies around the dataset may be huge, or may not be listed at all.
            self._above[name] = self._ask(name)
        return self._above[name]

    def _origin(self, version: str) -> str:
        """What has no version is not trusted to be the same next time."""
        host = self._url.partition("://")[2].partition("/")[0].rpartition("@")[2]
        return host if version else self._this_time

    def file(self, name: str, size: int, version: str) -> SourceFile:
        return RangedFile(self.prefix + name, size, None, None, version, name, size, self._origin(version), self)

    def fill(self, file: RangedFile, mirror: Mirror, blocks: Rows) -> None:
        mirror.fill(blocks, lambda starts, stops: self.fetch(file, starts, stops))

    def _ranges(self, filesystem: Any, file: RangedFile, starts: list[int], stops: list[int]) -> list[Any]:
        """The bytes of each range, or the exception that asking for it gave."""
        return filesystem.cat_ranges([file.name] * len(starts), starts, stops, on_error="return")

    def fetch(self, file: RangedFile, starts: list[int], stops: list[int]) -> list[bytes]:
        """The bytes of these ranges. Only those that fail are asked for again."""
        pieces: dict[int, bytes] = {}

        def fetch_the_rest(filesystem: Any) -> None:
            lacking = [number for number in range(len(starts)) if number not in pieces]
            answers = self._ranges(filesystem, file, [starts[at] for at in lacking], [stops[at] for at in lacking])
            fault: Exception | None = None
            for number, answer in zip(lacking, answers, strict=True):
                wanted = stops[number] - starts[number]
                if isinstance(answer, Exception):
                    fault = fault or answer
                elif len(answer) == wanted:
                    pieces[number] = answer
                elif len(answer) == file.whole_size:  # The store ignores ranges.
                    pieces[number] = answer[starts[number] : stops[number]]
                else:
                    self._check_version(file)
                    fault = fault or EOFError(f"the server sent {len(answer)} bytes for a range of {wanted}")
            if fault is not None:
                if http_status(fault) == _RANGE_NOT_SATISFIABLE:
                    self._check_version(file)
                raise fault

        try:
            self._request(file.name, fetch_the_rest, lambda: len(pieces))
        except MissingFileError:
            self._check_version(file)
            raise read_error("the server lists it, but does not send it", file.path) from None
        self._check_version(file)
        return [pieces[number] for number in range(len(starts))]

    def _check_version(self, file: RangedFile) -> None:
        opened = Entry(file.whole_size, file.version)
        now = self._ask(file.name)
        if now is None:
            raise MissingFileError("the file has been removed since it was opened", file.path)
        if now != opened and self._is_inside(file.name):  # Some stores spell a version differently in a listing.
            parent, base = posixpath.split(file.name)
            now = self._list(parent).get(base)
        if now != opened:
            raise changed(file.path)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_client": None}
