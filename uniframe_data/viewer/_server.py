"""Serves the page on the loopback interface. Every address is in one fixed table, and none names a file."""

import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

from ..common import UniframeError
from ._content import PageContent

_ASSETS = {
    "/": ("index.html", "text/html"),
    "/app.js": ("app.js", "text/javascript"),
    "/style.css": ("style.css", "text/css"),
}
_PLAIN_TEXT = "text/plain; charset=utf-8"
_NUMBERED = re.compile(r"/api/(page|episode|checks|frame)((?:/\d{1,12})+)", re.ASCII)
_HEADERS = {
    # The plotting library sets styles inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob: data:",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class _Handler(BaseHTTPRequestHandler):
    """Answers one request, with a file of the page or with what `content` says."""

    content: PageContent

    def _answer(self, path: str) -> tuple[bytes, str]:
        if path in _ASSETS:
            return (files(__package__) / "page" / _ASSETS[path][0]).read_bytes(), f"{_ASSETS[path][1]}; charset=utf-8"
        if path == "/plotly.js":
            return (files("plotly") / "package_data" / "plotly.min.js").read_bytes(), "text/javascript; charset=utf-8"
        if path == "/api/dataset":
            return json.dumps(self.content.dataset()).encode(), "application/json"
        match = _NUMBERED.fullmatch(path)
        if not match or match[2].count("/") != (3 if match[1] == "frame" else 1):
            raise IndexError("there is no such page")
        answer = getattr(self.content, match[1])(*map(int, match[2][1:].split("/")))
        return (answer, "image/jpeg") if match[1] == "frame" else (json.dumps(answer).encode(), "application/json")

    def _response(self) -> tuple[int, bytes, str]:
        """The status, the body and its media type."""
        # Another site can point a name of its own at this machine, but the browser then sends that name.
        if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", self.headers.get("Host", "")):
            return 403, b"open the page at 127.0.0.1 or localhost", _PLAIN_TEXT
        try:
            return 200, *self._answer(self.path.partition("?")[0])
        except (UniframeError, IndexError, ValueError) as error:
            return 404 if isinstance(error, IndexError) else 500, str(error).encode(), _PLAIN_TEXT

    def do_GET(self) -> None:
        status, body, kind = self._response()
        with suppress(ConnectionError):  # The page has moved on.
            self.send_response(status)
            for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrubbing makes hundreds of requests."""


def server_for(content: PageContent, port: int) -> ThreadingHTTPServer:
    """A server that listens, but answers only once it is told to serve."""
    handler = type("Handler", (_Handler,), {"content": content})
    return ThreadingHTTPServer(("127.0.0.1", port), handler)
