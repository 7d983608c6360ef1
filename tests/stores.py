"""Stores whose faults a test chooses: an fsspec file system and a web server, both over local files."""

import os
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
from foreign import FORMATS
from fsspec.implementations.local import LocalFileSystem
from helpers import numbered_frames, write_lerobot

import uniframe_data as ud


def write_native(folder):
    storage = {"png": "image", "video": "video", "zstd": "compressed", "h5": "hdf5"}
    with ud.DatasetWriter(folder / "native", storage=storage) as writer:
        for first in (0, 4):
            writer.add_episode(dict.fromkeys([*storage, "raw"], numbered_frames(4, first)))
    return folder / "native"


def write_replay(folder):
    buffer = ud.ReplayBuffer(20)
    buffer.extend(obs=numbered_frames(8), terminated=[False, False, False, True] * 2)
    buffer.save(folder / "replay")
    return folder / "replay"


def _lerobot(version):
    def write(folder):
        write_lerobot(folder / "robot", version)
        return folder / "robot"

    return write


# Each takes a folder, and returns the path to open.
WRITERS = {name: lambda folder, write=write: write(folder)[0] for name, write in FORMATS.items()}
WRITERS |= {"native": write_native, "replay": write_replay}
WRITERS |= {"lerobot-2": _lerobot("v2.1"), "lerobot-3": _lerobot("v3.0")}


def everything(dataset):
    """All that a user could get from a dataset, in a form that `assert_same` compares."""
    metadata = [repr(dataset.episodes.metadata(number)) for number in range(len(dataset.episodes))]
    return {"rows": dataset[:], "lengths": dataset.episodes.lengths, "metadata": "\n".join(metadata)}


class FlakyFileSystem(fsspec.AbstractFileSystem):
    """flaky:///path is that local path. `on_request(kind, path)` is called first, and may raise."""

    protocol = "flaky"
    root_marker = "/"
    cachable = False
    on_request = None

    def ls(self, path, detail=True, **options):
        FlakyFileSystem.on_request("ls", path)
        return LocalFileSystem().ls(path, detail=True)

    def info(self, path, **options):
        FlakyFileSystem.on_request("info", path)
        return LocalFileSystem().info(path)

    def cat_file(self, path, start=None, end=None, **options):
        FlakyFileSystem.on_request("read", path)
        return LocalFileSystem().cat_file(path, start, end)


fsspec.register_implementation("flaky", FlakyFileSystem, clobber=True)


class _Handler(SimpleHTTPRequestHandler):
    """Python's own file server, with ranges and faults added."""

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.root)

    def do_HEAD(self):
        if not self.answer_with(self.server.fault_for(self)):
            super().do_HEAD()

    def do_GET(self):
        fault = self.server.fault_for(self)
        if self.answer_with(fault):
            return
        if "Range" not in self.headers or not self.server.has_ranges:
            super().do_GET()
            return
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        first = 0 if fault == "other range" else first
        with open(self.translate_path(self.path), "rb") as file:
            file.seek(first)
            body = file.read(last + 1 - first)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/*")
        self.send_header("Content-Length", len(body) // 2 if fault == "short" else len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("short", "cut") else body)

    def answer_with(self, fault):
        if isinstance(fault, int):
            self.send_response(fault)
            self.send_header("Retry-After", self.server.retry_after)
            self.send_header("Content-Length", 0)
            self.end_headers()
        elif fault == "silence":
            self.rfile.read(1)  # Until the client gives up.
        return isinstance(fault, int) or fault in ("reset", "silence")

    def end_headers(self):
        path = self.translate_path(self.path)
        if self.server.has_etags and os.path.isfile(path):
            self.send_header("ETag", f'"{os.stat(path).st_mtime_ns}"')
        super().end_headers()

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """A client that has seen enough hangs up."""


@contextmanager
def web_server(root, has_ranges=True, has_etags=True):
    """Serves a folder at `server.url`. `server.fault_for(request)` may give a status, or one of the handler's words."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.root = root
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.has_ranges = has_ranges
        server.has_etags = has_etags
        server.retry_after = "0"
        server.fault_for = lambda request: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
