"""Files on a web server. A directory is the links on its index page.

fsspec supplies the session and its options. Its own requests are not used, since they report any fault as a missing
file, and do not notice a server that ignores a range.
"""

import asyncio
import hashlib
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from ..common import MissingFileError, Rows, UniframeError, changed, need
from ._fsspec import FsspecStore, run_in_loop
from ._mirror import Mirror
from ._ranged import RangedFile
from ._remote import UNASKED, Entry
from ._retry import http_status
from ._source import SourceFile

_CHUNK_BYTES = 8 << 20
_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 60
_REFUSED = (401, 403)


class _RangesIgnored(UniframeError):
    """The server began to send a whole file."""


class _Links(HTMLParser):
    """Collects the targets of a page's links."""

    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.targets += [value for name, value in attrs if name == "href" and value]


def _entries_on_page(page: str, url: str) -> dict[str, Entry]:
    """The links that lead one level down from the page."""
    links = _Links()
    links.feed(page)
    here = urlsplit(url)
    folder = unquote(here.path).rstrip("/")
    entries = {}
    for target in links.targets:
        with suppress(ValueError):
            link = urlsplit(urljoin(url, target))
            parent, name = posixpath.split(unquote(link.path).rstrip("/"))
            if link.netloc == here.netloc and parent.rstrip("/") == folder and name not in ("", ".", ".."):
                entries[name] = Entry() if link.path.endswith("/") else UNASKED
    return entries


def _time_in(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text or "").timestamp()
    except ValueError:
        return None


def _size_in(headers: Mapping[str, str]) -> int | None:
    length = headers.get("Content-Length", "")
    is_plain = headers.get("Content-Encoding", "identity") == "identity"
    return int(length) if is_plain and length.isdecimal() else None


class HttpStore(FsspecStore):
    """Names are decoded paths. The URL's query goes with every request."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._parts = urlsplit(url)
        self._asked: dict[str, Entry | None] = {}
        self._newer: set[str] = set()  # The files that were modified after the dataset was opened.
        self._opened_at: float | None = None  # By the server's clock.
        super().__init__(url, options)

    def _prefix_and_root(self) -> tuple[str, str]:
        need("aiohttp", "s3")
        self._connect()
        host = self._parts.netloc.rpartition("@")[2]  # Messages show no password.
        return f"{self._parts.scheme}://{host}", unquote(self._parts.path).rstrip("/")

    def _make_client(self) -> tuple[Any, str]:
        options = {**self._options}
        options |= options.pop(self._parts.scheme, {})
        return need("fsspec", "s3").filesystem(self._parts.scheme, **options), ""

    def _url_of(self, name: str) -> str:
        if name == self.root and not self._parts.path.endswith("/"):
            return self._url  # To the letter, since it may be signed.
        return self._parts._replace(path=quote(name), fragment="").geturl()

    async def _send(self, filesystem: Any, method: str, name: str, headers: Mapping[str, str] = {}) -> Any:
        """A response whose body is still to be read."""
        options = {"allow_redirects": True, **filesystem.kwargs}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        if "timeout" not in options and "timeout" not in filesystem.client_kwargs:
            aiohttp = need("aiohttp", "s3")
            options["timeout"] = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS)
        session = await filesystem.set_session()
        response = await session.request(method, filesystem.encode_url(self._url_of(name)), **options)
        response.raise_for_status()
        return response

    async def _describe(self, filesystem: Any, name: str) -> Any:
        """A closed response with the file's headers. Some servers refuse HEAD, or give no size for it."""
        try:
            async with await self._send(filesystem, "HEAD", name) as response:
                if _size_in(response.headers) is not None:
                    return response
        except Exception as error:
            status = http_status(error)
            if status not in (400, *_REFUSED, 405, 501) and not (status == 404 and name == self.root):
                raise
        async with await self._send(filesystem, "GET", name) as response:
            return response

    def _ask(self, name: str) -> Entry | None:
        async def describe(filesystem: Any) -> Any:
            try:
                return await self._describe(filesystem, name)
            except Exception as error:
                # A signed URL opens one file, and the server refuses to say what lies around it.
                if http_status(error) in _REFUSED and name != self.root and not self._is_inside(name):
                    return None
                raise

        try:
            response = self._request(name, lambda filesystem: run_in_loop(filesystem, describe, filesystem))
        except MissingFileError:
            # Some servers show a directory only under its name with a slash.
            return self._ask(f"{name}/") if name == self.root else None
        if response is None:
            return None
        self._note_times(name, response.headers)
        if response.content_type == "text/html" and (response.url.path.endswith("/") or name == self.root):
            return Entry()
        size = _size_in(response.headers)
        if size is None:
            raise UniframeError("the server does not say how large it is; download it", self.prefix + name)
        return Entry(size, response.headers.get("ETag") or response.headers.get("Last-Modified", ""))

    def _note_times(self, name: str, headers: Mapping[str, str]) -> None:
        now = _time_in(headers.get("Date"))
        modified = _time_in(headers.get("Last-Modified"))
        if self._opened_at is None:
            self._opened_at = now
        elif now is not None and modified is not None and self._opened_at < modified <= now:
            self._newer.add(name)

    def _list(self, directory: str) -> dict[str, Entry]:
        async def read_page(filesystem: Any) -> dict[str, Entry]:
            async with await self._send(filesystem, "GET", f"{directory}/") as response:
                return _entries_on_page(await response.text(errors="replace"), str(response.url))

        return self._request(directory, lambda filesystem: run_in_loop(filesystem, read_page, filesystem))

    def entry(self, name: str) -> Entry | None:
        entry = super().entry(name)
        if entry is None and self._is_inside(name) and posixpath.basename(name).startswith("."):
            return self._ask_once(name)  # Index pages often leave out hidden files.
        return entry

    def _ask_once(self, name: str) -> Entry | None:
        if name not in self._asked:
            self._asked[name] = self._ask(name)
        return self._asked[name]

    def file(self, name: str, size: int, version: str) -> SourceFile:
        if size == UNASKED.size:
            entry = self._ask_once(name)
            if entry is None or entry.size is None:
                raise MissingFileError("the file is missing", self.prefix + name)
            if name in self._newer:
                raise changed(self.prefix + name)
            self.check_pinned(name, entry)
            size = entry.size
            version = entry.version
        return super().file(name, size, version)

    def _origin(self, version: str) -> str:
        """A time in whole seconds is no version until that second is over. The query may choose the file."""
        modified = _time_in(version)
        if not version or (modified is not None and modified + 1 >= (self._opened_at or 0)):
            return self._this_time
        return hashlib.sha256(self._parts.query.encode()).hexdigest()[:16]

    async def _range(self, filesystem: Any, file: RangedFile, start: int, stop: int) -> bytes:
        async with await self._send(filesystem, "GET", file.name, {"Range": f"bytes={start}-{stop - 1}"}) as response:
            sent = response.headers.get("Content-Range")
            is_whole_file = response.status != 206 and sent is None
            if is_whole_file and stop - start < file.whole_size:
                raise _RangesIgnored("the server ignores ranges", file.path)
            if sent is not None and not sent.startswith(f"bytes {start}-"):
                raise EOFError(f"the server sent {sent!r} for bytes {start}-{stop - 1}")
            return await response.read()

    def _ranges(self, filesystem: Any, file: RangedFile, starts: list[int], stops: list[int]) -> list[Any]:
        async def all_ranges() -> list[Any]:
            requests = [self._range(filesystem, file, start, stop) for start, stop in zip(starts, stops, strict=True)]
            return await asyncio.gather(*requests, return_exceptions=True)

        return run_in_loop(filesystem, all_ranges)

    def fill(self, file: RangedFile, mirror: Mirror, blocks: Rows) -> None:
        try:
            super().fill(file, mirror, blocks)
        except _RangesIgnored:
            self._request(file.name, lambda filesystem: mirror.fill_whole(self._whole(filesystem, file)))

    def _whole(self, filesystem: Any, file: RangedFile) -> Iterator[bytes]:
        """The file's bytes in order. It ends without an error only if they were all of the version that was opened."""
        self._check_version(file)
        response = run_in_loop(filesystem, self._send, filesystem, "GET", file.name)
        try:
            for start in range(0, file.whole_size, _CHUNK_BYTES):
                yield run_in_loop(filesystem, response.content.readexactly, min(_CHUNK_BYTES, file.whole_size - start))
        finally:
            filesystem.loop.call_soon_threadsafe(response.close)
        self._check_version(file)

    def _check_version(self, file: RangedFile) -> None:
        now = self._ask(file.name)
        if now is None:
            raise MissingFileError("the file has been removed since it was opened", file.path)
        if now != Entry(file.whole_size, file.version):
            raise changed(file.path)

    def _known(self) -> Iterator[tuple[str, Entry]]:
        return ((name, entry) for name, entry in list(self._asked.items()) if entry is not None)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_asked": {}}
