"""Serves the page on the loopback interface. Every address is in one fixed table, and none names a file."""

import json
import re
import secrets
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl

from ..common import UniframeError
from ._content import Session

_SCRIPTS = ("app", "api", "editing", "episodes", "findings", "player", "plots", "state")
_ASSETS = {"/": ("index.html", "text/html"), "/style.css": ("style.css", "text/css")}
_ASSETS |= {f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS}
_PLAIN_TEXT = "text/plain; charset=utf-8"
_NUMBERED = re.compile(r"/api/([a-z]+)((?:/\d{1,12})*)", re.ASCII)
# How many numbers each question of the PageContent takes.
_QUESTIONS = {"keys": [0], "episode": [1], "findings": [1], "frame": [3], "pixel": [5], "plot": range(5, 1000)}
_LONGEST_EDIT = 16 << 20
_HEADERS = {
    # The plotting library sets styles inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob: data:",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


Response = tuple[int, bytes, str]  # The status, the body and its media type.


def _json(answer: Any) -> Response:
    return 200, json.dumps(answer).encode(), "application/json"


def _refusal(status: int, cause: object) -> Response:
    return status, str(cause).encode(errors="replace"), _PLAIN_TEXT


class _Handler(BaseHTTPRequestHandler):
    """Answers one request, with a file of the page or with what the session says."""

    session: Session
    token: str

    def _get(self) -> Response:
        path, _, query = self.path.partition("?")
        content = self.session.content
        if path in _ASSETS:
            name, kind = _ASSETS[path]
            return 200, (files(__package__) / "page" / name).read_bytes(), f"{kind}; charset=utf-8"
        if path == "/plotly.js":
            script = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
            return 200, script, "text/javascript; charset=utf-8"
        if path == "/api/dataset":
            return _json(self.session.dataset())
        if path == "/api/checks":
            return _json(content.listing.summary())
        if path == "/api/episodes":
            asked = dict(parse_qsl(query))
            around = int(asked["around"]) if "around" in asked else None
            choice = asked.get("sort", "number"), asked.get("search", ""), asked.get("kind", "")
            return _json(content.listing.page(*choice, int(asked.get("offset", 0)), around))
        match = _NUMBERED.fullmatch(path)
        if not match or match[2].count("/") not in _QUESTIONS.get(match[1], ()):
            raise IndexError("there is no such page")
        answer = getattr(content, match[1])(*map(int, match[2].split("/")[1:]))
        return (200, answer, "image/jpeg") if match[1] == "frame" else _json(answer)

    def _post(self) -> Response:
        """Only the page itself has this origin, and only whoever was given its address has the token."""
        if self.path != "/api/edit" or not self.session.may_edit:
            return _refusal(403, "this viewer changes nothing; start it with --edit")
        is_own_page = self.headers.get("Origin") == f"http://{self.headers['Host']}"
        if not is_own_page or not secrets.compare_digest(self.headers.get("X-Token", "").encode(), self.token.encode()):
            return _refusal(403, "only the viewer's own page may edit; open the address that the viewer printed")
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= _LONGEST_EDIT:
                raise ValueError(f"an edit has up to {_LONGEST_EDIT} bytes")
            self.session.edit(json.loads(self.rfile.read(length)))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            return _refusal(400, error)
        return _json(None)

    def _response(self) -> Response:
        # Another site can point a name of its own at this machine, but the browser then sends that name.
        if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", self.headers.get("Host", "")):
            return _refusal(403, "open the page at 127.0.0.1 or localhost")
        try:
            return self._post() if self.command == "POST" else self._get()
        except (UniframeError, IndexError, ValueError) as error:
            return _refusal(404 if isinstance(error, IndexError) else 500, error)

    def do_GET(self) -> None:
        status, body, kind = self._response()
        with suppress(ConnectionError):  # The page has moved on.
            self.send_response(status)
            for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        """Scrubbing makes hundreds of requests."""


def server_for(session: Session, port: int, token: str) -> ThreadingHTTPServer:
    """A server that listens, but answers only once it is told to serve."""
    handler = type("Handler", (_Handler,), {"session": session, "token": token})
    return ThreadingHTTPServer(("127.0.0.1", port), handler)
