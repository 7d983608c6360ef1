"""S3, whose ranges are fetched through signed URLs.

botocore takes milliseconds of Python for each request, which is more than decoding the frames that it brings. So a
file's URL is signed once, and its ranges are plain HTTP. Whatever goes wrong there is asked again through s3fs, which
knows about regions, credentials and errors.
"""

import asyncio
import os
import time
import weakref
from typing import Any

from ..common import need
from ._fsspec import FsspecStore, run_in_loop
from ._pool import Pool
from ._ranged import RangedFile

_CONNECTIONS = 128
_SIGNED_SECONDS = 3600
_MOST_URLS = 1 << 14
_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 60
_MOST_FAILURES = 3  # In a row. Signed URLs are then left alone for a while.
_REST_SECONDS = 300
# Any other option may be about proxies, certificates, encryption or payment, which only s3fs would respect.
_PLAIN_OPTIONS = {"anon", "key", "secret", "token", "username", "password", "profile", "endpoint_url", "client_kwargs"}
_PLAIN_CLIENT_OPTIONS = {"region_name", "endpoint_url"}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def _is_plain(options: dict[str, Any]) -> bool:
    return set(options) <= _PLAIN_OPTIONS and set(options.get("client_kwargs") or ()) <= _PLAIN_CLIENT_OPTIONS


def _close(loop: Any, session: Any, owner: int) -> None:
    """It does not wait, since the garbage collector may call it from the loop's own thread."""
    if os.getpid() == owner:
        connector = session.connector
        session.detach()
        if loop.is_running():
            asyncio.run_coroutine_threadsafe(_close_connector(connector), loop)


async def _close_connector(connector: Any) -> None:
    await connector.close()


class _SignedUrls:
    """The connections and the signed URLs of one process. Its coroutines run in the file system's thread."""

    def __init__(self, filesystem: Any) -> None:
        self.filesystem = filesystem
        self.usable_from = 0.0
        self._failures = 0
        self._urls = Pool(_MOST_URLS)
        self._session: Any = None

    def _open_session(self) -> Any:
        aiohttp = need("aiohttp", "s3")
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            # It looks the environment up for each request, in a thread.
            trust_env=any(name.lower() in _PROXY_VARIABLES for name in os.environ),
        )
        weakref.finalize(self, _close, self.filesystem.loop, session, os.getpid())
        return session

    def url_of(self, name: str) -> Any:
        def sign() -> Any:
            return need("yarl", "s3").URL(self.filesystem.url(name, expires=_SIGNED_SECONDS), encoded=True)

        return self._urls.get((name, 2 * time.time() // _SIGNED_SECONDS), sign)

    def note(self, has_failed: bool) -> None:
        self._failures = self._failures + 1 if has_failed else 0
        if has_failed:
            self._urls = Pool(_MOST_URLS)  # The credentials that signed them may have run out.
        if self._failures >= _MOST_FAILURES:
            self.usable_from = time.monotonic() + _REST_SECONDS

    async def ranges(self, url: Any, version: str, starts: list[int], stops: list[int]) -> list[Any]:
        self._session = self._session or self._open_session()
        requests = (self._range(url, version, start, stop) for start, stop in zip(starts, stops, strict=True))
        return await asyncio.gather(*requests, return_exceptions=True)

    async def _range(self, url: Any, version: str, start: int, stop: int) -> bytes | None:
        """None unless the answer is just that range of just that version."""
        wanted = f"{start}-{stop - 1}"
        async with self._session.get(url, headers={"Range": f"bytes={wanted}"}, allow_redirects=False) as response:
            is_range = response.headers.get("Content-Range", "").startswith(f"bytes {wanted}/")
            if response.status != 206 or not is_range or response.headers.get("ETag", "").strip('"') != version:
                return None
            content: bytes = await response.read()
        return content if len(content) == stop - start else None


class S3Store(FsspecStore):
    """Keeps many requests in flight, and needs none to learn that a file is still the version that was opened."""

    _signed: _SignedUrls | None = None

    def _make_client(self) -> tuple[Any, str]:
        need("s3fs", "s3")
        config = {"max_pool_connections": _CONNECTIONS, "signature_version": "s3v4"}
        options = {"use_listings_cache": False, **self._options}
        options["config_kwargs"] = config | (options.get("config_kwargs") or {})
        return need("fsspec", "s3").core.url_to_fs(self._url, **options)

    def _signed_urls(self) -> _SignedUrls | None:
        filesystem = self._connect()[0]
        if self._signed is None or self._signed.filesystem is not filesystem:
            self._signed = _SignedUrls(filesystem)
        return self._signed if _is_plain(self._options) and time.monotonic() > self._signed.usable_from else None

    def fetch(self, file: RangedFile, starts: list[int], stops: list[int]) -> list[bytes]:
        signed = self._signed_urls()
        if signed is None or not file.version:
            return super().fetch(file, starts, stops)
        try:
            pieces = run_in_loop(
                signed.filesystem, signed.ranges, signed.url_of(file.name), file.version, starts, stops
            )
        except Exception:
            pieces = [None] * len(starts)
        failed = [number for number, piece in enumerate(pieces) if not isinstance(piece, bytes)]
        if failed:
            again = super().fetch(file, [starts[at] for at in failed], [stops[at] for at in failed])
            for number, piece in zip(failed, again, strict=True):
                pieces[number] = piece
        signed.note(has_failed=len(failed) == len(starts))
        return pieces

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_signed": None}
