"""A read-only stand-in for S3 over a folder, which answers each request after a delay: FOLDER SECONDS.

It shares the cores with what is being timed, so it does as little as it can, and checks no signature. It prints its
port. A request for /sent gives the bytes of files that it has sent so far.
"""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import formatdate
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.parse import parse_qs, unquote
from xml.sax.saxutils import escape

Answer = tuple[str, dict[str, object], bytes]
MISSING: Answer = "404 Not Found", {}, b"<Error><Code>NoSuchKey</Code></Error>"


def _etag(status: os.stat_result) -> str:
    return f'"{status.st_mtime_ns:x}"'


def _listing(bucket: Path, query: dict[str, list[str]]) -> Answer:
    prefix = query.get("prefix", [""])[0]
    folder = bucket / prefix.rpartition("/")[0]
    paths = (folder.glob("*") if query.get("delimiter") else folder.rglob("*")) if folder.is_dir() else ()
    entries = []
    for path in sorted(paths):
        key = escape(str(path.relative_to(bucket)))
        if key.startswith(prefix) and path.is_file():
            facts = f"<Size>{path.stat().st_size}</Size><ETag>{_etag(path.stat())}</ETag>"
            entries.append(
                f"<Contents><Key>{key}</Key>{facts}<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            )
        elif key.startswith(prefix) and query.get("delimiter"):
            entries.append(f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>")
    entries.sort(key=lambda entry: entry.startswith("<Common"))
    head = f"<IsTruncated>false</IsTruncated><KeyCount>{len(entries)}</KeyCount>"
    return "200 OK", {}, f"<ListBucketResult>{head}{''.join(entries)}</ListBucketResult>".encode()


class _Connection(asyncio.Protocol):
    sent = 0

    def __init__(self, root: str, delay: float) -> None:
        self._root = root
        self._delay = delay
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        *requests, self._received = (self._received + data).split(b"\r\n\r\n")
        for request in requests:
            asyncio.get_running_loop().call_later(self._delay, self._respond, request.decode())

    def _respond(self, request: str) -> None:
        method, target, _ = request.split(" ", 2)
        wanted = request.lower().partition("\nrange: bytes=")[2].partition("\r")[0]
        status, headers, body = self._answer(method, target, wanted)
        lines = "".join(f"{name}: {value}\r\n" for name, value in ({"Content-Length": len(body)} | headers).items())
        if not self._transport.is_closing():
            self._transport.write(f"HTTP/1.1 {status}\r\n{lines}\r\n".encode() + body * (method == "GET"))

    def _answer(self, method: str, target: str, wanted: str) -> Answer:
        name, _, query = target.partition("?")
        path = self._root + unquote(name)
        if name == "/sent":
            return "200 OK", {}, str(_Connection.sent).encode()
        if ".." in path.split("/"):
            return MISSING
        if "list-type" in query:
            return _listing(Path(path), parse_qs(query))
        if not os.path.isfile(path):
            return MISSING
        status = os.stat(path)
        size = status.st_size
        headers: dict[str, object] = {"ETag": _etag(status), "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
        if method == "HEAD":
            return "200 OK", headers | {"Content-Length": size}, b""
        first, _, last = (wanted or "0-").partition("-")
        start, stop = (int(first), min(int(last or size) + 1, size)) if first else (max(0, size - int(last)), size)
        with open(path, "rb", buffering=0) as file:
            body = os.pread(file.fileno(), stop - start, start)
        _Connection.sent += len(body)
        if not wanted:
            return "200 OK", headers, body
        return "206 Partial Content", headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}, body


async def _serve(root: str, delay: float) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(root, delay), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[str]:
    """The address of a server whose buckets are the folders in `folder`."""
    with Popen([sys.executable, __file__, folder, str(delay)], stdout=PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], float(sys.argv[2])))
