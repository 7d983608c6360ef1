"""S3 against SeaweedFS, and the Hub against a small server. Both listen on the loopback interface only."""

import hashlib
import http.client
import importlib.util
import json
import multiprocessing
import pickle
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlparse

import h5py
import numpy as np
import pyarrow as pa
import pytest
from foreign import FORMATS, LENGTHS
from helpers import (
    CAMERA,
    assert_same,
    decode_in_order,
    frame_numbers,
    numbered_frames,
    viewed_frame,
    viewer_command,
    write_lerobot,
    write_table,
    write_video,
)
from stores import WRITERS, FlakyFileSystem, web_server

import uniframe_data as ud
from uniframe_data.files import HANDLES, _retry
from uniframe_data.files._s3 import S3Store


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The options of a client, and a function that uploads a folder."""
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not installed")
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": "test-secret"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    command = [
        "weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        f"-s3.config={folder}/s3.json",
    ]
    command += [*(f"-{name}={port}" for name, port in zip(names, ports, strict=True)), "-master.volumeSizeLimitMB=256"]
    usage = subprocess.run(["weed", "server", "-h"], capture_output=True, text=True).stderr
    command += [flag for flag in ("-master.telemetry=false", "-s3.port.iceberg=0") if flag.partition("=")[0] in usage]
    options = {
        "key": "test",
        "secret": "test-secret",
        "endpoint_url": f"http://127.0.0.1:{ports[0]}",
        "client_kwargs": {"region_name": "us-east-1"},
    }
    with open(folder / "log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if server.poll() is not None or not probe.connect_ex(("127.0.0.1", ports[0])):
                        break
                time.sleep(0.1)
            assert server.poll() is None, (folder / "log").read_text()
            (client := s3fs.S3FileSystem(**options)).mkdir("bucket")

            def upload(root):
                client.pipe(
                    {
                        f"bucket/{root.name}/{p.relative_to(root)}": p.read_bytes()
                        for p in root.rglob("*")
                        if p.is_file()
                    }
                )
                return f"s3://bucket/{root.name}"

            yield options, upload
        finally:
            server.kill()


@pytest.fixture
def fetched(monkeypatch):
    """The name and the size of each range that is asked for."""
    log, fetch = [], S3Store.fetch

    def noting(store, file, starts, stops):
        log.extend((file.name, stop - start) for start, stop in zip(starts, stops, strict=True))
        return fetch(store, file, starts, stops)

    monkeypatch.setattr(S3Store, "fetch", noting)
    return log


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_on_s3(s3, tmp_path, name):
    (options, upload), (path, rows, _) = s3, FORMATS[name](tmp_path)
    url = upload(tmp_path) + ("" if path == tmp_path else f"/{path.name}")
    dataset = pickle.loads(pickle.dumps(ud.open_dataset(url, storage_options=options)))
    assert_same(dataset[:], rows)
    assert dataset.episodes.lengths.tolist() == LENGTHS and isinstance(dataset.episodes.metadata(0), dict)


def noise(count):
    return np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)


def read_row(dataset, row):
    return dataset[row]


def test_only_the_ranges_that_are_read_are_fetched_and_only_once(s3, tmp_path, fetched):
    storage = {"png": "image", "video": "video", "zstd": "compressed", "h5": "hdf5"}
    with ud.DatasetWriter(tmp_path, storage=storage) as writer:
        writer.add_episode(dict.fromkeys([*storage, "raw"], noise(600)))
    options, url, local = s3[0], s3[1](tmp_path), ud.open_dataset(tmp_path)
    dataset = ud.open_dataset(url, storage_options=options)
    assert_same(dataset[[500, 3]], local[[500, 3]])
    assert sum(size for _, size in fetched) < sum(path.stat().st_size for path in tmp_path.rglob("*")) / 15
    fetched.clear()
    assert_same(ud.open_dataset(url, storage_options=options)[3], local[3])
    assert not fetched
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(read_row, (dataset, 250)).get(60), local[250])
    assert ud.verify_dataset(url, storage_options=options) == []


def test_lerobot_on_s3_and_a_file_that_changes(s3, tmp_path, fetched):
    write_lerobot(tmp_path / "robot")
    dataset = ud.open_dataset(s3[1](tmp_path / "robot"), episodes=[1], storage_options=s3[0])
    assert frame_numbers(dataset[:][CAMERA]).tolist() == [7, 8, 9, 10, 11]
    assert not [name for name, _ in fetched if "episode_000000" in name]
    for first in (0, 1):
        with h5py.File(tmp_path / "robot/x.h5", "w") as file:
            file["data/demo_0/actions"] = noise(400) + first
        url = s3[1](tmp_path / "robot")
        dataset = dataset if first else ud.open_dataset(f"{url}/x.h5", storage_options=s3[0])
    with pytest.raises(ud.CorruptDataError, match=r"x\.h5.*changed"):
        dataset[200]
    with pytest.raises(ud.MissingFileError, match="s3://bucket/nothing"):
        ud.open_dataset("s3://bucket/nothing", storage_options=s3[0])
    with pytest.raises(ValueError, match="is a URL"):
        ud.DatasetWriter("s3://bucket/new")


def test_the_viewer_on_s3(s3, tmp_path):
    pytest.importorskip("plotly")
    write_lerobot(tmp_path / "viewed", "v3.0")
    with viewer_command(s3[1](tmp_path / "viewed"), "--option", f"storage_options={json.dumps(s3[0])}") as url:
        assert frame_numbers(viewed_frame(url, 2, 3)) == 15


def test_block_shuffling_reads_large_ranges(s3, tmp_path, fetched):
    with ud.DatasetWriter(tmp_path) as writer:
        writer.add_episode({"cam": numbered_frames(4000)})
    dataset = ud.open_dataset(s3[1](tmp_path), storage_options=s3[0])
    fetched.clear()
    rows = next(iter(ud.Loader(dataset, 64, "blocks", pool_bytes=48 << 20, workers=0)))
    assert len(set(frame_numbers(rows["cam"]).tolist())) == 64 and np.median([size for _, size in fetched]) > 400_000


class Hub(BaseHTTPRequestHandler):
    """The server has `commits`, a folder for each; `branches`; `downloads`; and `fault_for(path)`."""

    def do_GET(self):
        parts, hub = unquote(urlparse(self.path).path).strip("/").split("/"), self.server
        status = hub.fault_for(self.path)
        if status:
            return self.answer(status, b"{}", {})
        is_api = parts[0] == "api"
        _, _, name, action, revision, *path = parts[is_api:]
        commit, headers = hub.branches.get(revision, revision), {}
        if name != "robot" or commit not in hub.commits:
            return self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound" if name == "robot" else "RepoNotFound"})
        root = hub.commits[commit]
        if action == "revision":
            body = json.dumps({"id": "lab/robot", "sha": commit}).encode()
        elif action == "tree":
            files = [file for file in root.rglob("*") if file.is_file()]
            body = json.dumps(
                [
                    {"type": "file", "path": str(f.relative_to(root)), "size": f.stat().st_size, "oid": "0"}
                    for f in files
                ]
            ).encode()
        else:
            body = root.joinpath(*path).read_bytes()
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
            if "Range" in self.headers:
                first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
                return self.answer(206, body[first : last + 1], headers)
            hub.downloads += [path[-1]] * (self.command == "GET")
        self.answer(200, body, headers)

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


def test_the_hub(tmp_path):
    pytest.importorskip("huggingface_hub")
    rows, _ = write_lerobot(tmp_path / "new"), write_lerobot(tmp_path / "old", lengths=[4])
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.commits, hub.downloads = {"a" * 40: tmp_path / "new", "b" * 40: tmp_path / "old"}, []
        hub.branches = {"main": "a" * 40, "v1": "b" * 40}
        hub.fault_for = lambda path: None
        threading.Thread(target=hub.serve_forever, args=(0.05,), daemon=True).start()
        options = {
            "endpoint": f"http://127.0.0.1:{hub.server_port}",
            "token": "hf_test",
            "cache_dir": tmp_path / "cache",
        }

        def opened(name="robot", **more):
            return ud.open_dataset(f"hf://datasets/lab/{name}", storage_options=options, **more)

        assert_same(opened(episodes=[1], keys="action")[:]["action"], rows["action"][7:12])
        assert [name for name in hub.downloads if name.startswith("episode_")] == ["episode_000001.parquet"]
        assert frame_numbers(pickle.loads(pickle.dumps(opened(episodes=[1])))[0][CAMERA]) == 7
        ud.convert_dataset(opened(episodes=[0]), tmp_path / "linked", link=True)
        assert frame_numbers(ud.open_dataset(tmp_path / "linked")[:][CAMERA]).tolist() == list(range(7))
        assert len(opened(revision="v1")) == len(opened("robot@v1")) == 4
        with pytest.raises(ud.MissingFileError, match="no revision 'v9'"):
            opened(revision="v9")
        if importlib.util.find_spec("plotly"):
            option = f"storage_options={json.dumps(options, default=str)}"
            with viewer_command("hf://datasets/lab/robot", "--episodes", "1", "--option", option) as url:
                assert frame_numbers(viewed_frame(url, 1, 3)) == 10
        hub.shutdown()
    assert frame_numbers(opened(episodes=[1])[4][CAMERA]) == 11
    with pytest.raises(ud.MissingFileError, match="cannot be reached"):
        opened("other")


@pytest.fixture
def pauses(monkeypatch, tmp_path):
    """The pauses between attempts, which are noted and not waited for."""
    noted = []
    monkeypatch.setattr(_retry, "pause", noted.append)
    monkeypatch.setenv("UNIFRAME_CACHE", str(tmp_path / "our-cache"))
    return noted


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class HubWithCdn(Hub):
    """Sends each file's reader on to the server `cdn`, with a signature that is good while it is `signature`."""

    def do_GET(self):
        if "/resolve/" not in self.path:
            return super().do_GET()
        name = unquote(self.path).split("/", 6)[6]
        self.server.resolved.append(name)
        size = (self.server.commits["a" * 40] / name).stat().st_size
        place = f"{self.server.cdn.url}/{name}?{self.server.signature}"
        self.answer(
            302, b"", {"Location": place, "X-Repo-Commit": "a" * 40, "X-Linked-Etag": "e", "X-Linked-Size": size}
        )

    do_HEAD = do_GET


@pytest.mark.parametrize("handler", [Hub, HubWithCdn])
def test_the_hub_streams_ranges(tmp_path, pauses, handler):
    pytest.importorskip("huggingface_hub")
    frames = noise(400)
    with ud.DatasetWriter(tmp_path / "robot") as writer:
        writer.add_episode({"cam": frames})
    with serving(handler) as hub, web_server(tmp_path / "robot") as cdn:
        vars(hub).update(commits={"a" * 40: tmp_path / "robot"}, branches={"main": "a" * 40}, downloads=[], resolved=[])
        vars(hub).update(cdn=cdn, signature="one", fault_for=lambda path: None)
        tokens = []
        cdn.fault_for = lambda request: (
            tokens.append(request.headers["Authorization"]) or (None if request.path.endswith(hub.signature) else 403)
        )
        options = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "token": "hf_test", "cache_dir": tmp_path / "hf"}
        dataset = ud.open_dataset("hf://datasets/lab/robot", storage_options=options, stream=True)
        assert_same(dataset[[300, 5, 150]]["cam"], frames[[300, 5, 150]])
        assert len(hub.resolved) == len(set(hub.resolved))
        hub.signature = "two"
        assert_same(dataset[77]["cam"], frames[77])
        assert_same(pickle.loads(pickle.dumps(dataset))[399]["cam"], frames[399])
        chained = ud.open_dataset("simplecache::hf://datasets/lab/robot", storage_options={"hf": options}, stream=True)
        assert_same(chained[5]["cam"], frames[5])
    assert not hub.downloads and not any(tokens) and cached_bytes(tmp_path / "our-cache") < frames.nbytes / 8


def cached_bytes(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("status", [429, 500])
@pytest.mark.parametrize("step", ["/revision/", "/tree/", "info.json", "episodes.jsonl", "1.parquet", "1.mp4"])
def test_a_failing_hub_gives_no_older_revision_and_skips_nothing(tmp_path, pauses, monkeypatch, step, status):
    client = pytest.importorskip("huggingface_hub.utils._http")
    monkeypatch.setattr(client, "time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
    rows = write_lerobot(tmp_path / "new")
    write_lerobot(tmp_path / "old", lengths=[4])
    with serving(Hub) as hub:
        hub.commits = {"a" * 40: tmp_path / "new", "b" * 40: tmp_path / "old"}
        hub.branches = {"main": "b" * 40}
        hub.downloads = []
        hub.fault_for = lambda path: None
        options = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "token": "hf_test", "cache_dir": tmp_path / "hf"}

        def read():
            return ud.open_dataset("hf://datasets/lab/robot", storage_options=options, missing="skip")[:]

        assert len(read()["action"]) == 4
        hub.branches["main"] = "a" * 40
        hub.fault_for = lambda path: status if step in path else None
        with pytest.raises(ud.ReadError, match=f"7 attempts.*{status}"):
            read()
        hub.fault_for = lambda path: None
        assert_same(read()["action"], rows["action"])


def test_a_hub_that_times_out_is_not_offline_unless_the_user_says_so(tmp_path, pauses, monkeypatch):
    client = pytest.importorskip("huggingface_hub")
    rows = write_lerobot(tmp_path / "robot")

    def time_out(*arguments, **options):
        raise TimeoutError("timed out")

    with serving(Hub) as hub:
        hub.commits = {"a" * 40: tmp_path / "robot"}
        hub.branches = {"main": "a" * 40}
        hub.downloads = []
        hub.fault_for = lambda path: None
        options = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "token": "hf_test", "cache_dir": tmp_path / "hf"}
        ud.open_dataset("hf://datasets/lab/robot", storage_options=options)[:]
    monkeypatch.setattr(socket.socket, "connect", time_out)
    with pytest.raises(ud.ReadError, match="7 attempts"):
        ud.open_dataset("hf://datasets/lab/robot", storage_options=options)
    monkeypatch.setattr(client.constants, "HF_HUB_OFFLINE", True)
    assert_same(ud.open_dataset("hf://datasets/lab/robot", storage_options=options)[:]["action"], rows["action"])


@pytest.fixture
def served(tmp_path):
    """A web server, a dataset on it whose frames have not been fetched, and the frames."""
    frames = noise(64)
    with ud.DatasetWriter(tmp_path / "site" / "data") as writer:
        writer.add_episode({"cam": frames})
    with web_server(tmp_path / "site") as server:
        yield server, ud.open_dataset(f"{server.url}/data", storage_options={"timeout": 0.3}), frames


@pytest.mark.parametrize("fault", [408, 429, 500, 502, 503, "reset", "short", "cut", "other range"])
def test_a_lasting_fault_is_raised_after_growing_pauses(pauses, served, fault):
    server, dataset, frames = served
    assert_same(dataset[0]["cam"], frames[0])
    server.fault_for = lambda request: fault
    with pytest.raises(ud.ReadError, match="7 attempts failed") as caught:
        dataset[40]
    assert not isinstance(caught.value, FileNotFoundError)
    longest = [0.25, 0.5, 1, 2, 4, 8]
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, longest, strict=True))
    server.fault_for = lambda request: None
    assert_same(dataset[:]["cam"], frames)


def test_silence_and_retry_after_are_waited_out_but_a_refusal_is_not(pauses, served):
    server, dataset, frames = served
    assert_same(dataset[0]["cam"], frames[0])
    faults = iter(["silence", 429])
    server.retry_after = "17"
    server.fault_for = lambda request: next(faults, None)
    assert_same(dataset[20]["cam"], frames[20])
    assert len(pauses) == 2 and pauses[1] == 17
    server.fault_for = lambda request: 403
    with pytest.raises(ud.ReadError, match="403"):
        dataset[40]
    assert len(pauses) == 2


class FailingProxy(BaseHTTPRequestHandler):
    """Passes requests on to the server's `target`, but answers 503 where `fails(request)`."""

    def do_GET(self):
        if self.server.fails(self):
            self.send_response(503)
            self.send_header("Content-Length", 0)
            self.end_headers()
            return
        with closing(http.client.HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, headers=dict(self.headers))
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize("step", ["list-type", "info.json", "1.parquet", "1.mp4"])
def test_a_failing_s3_skips_nothing(s3, tmp_path, pauses, monkeypatch, step):
    options, upload = s3
    rows = write_lerobot(tmp_path / "robot")
    url = upload(tmp_path) + "/robot"
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr(_retry, "_PAUSES", (0.25,))
    with serving(FailingProxy) as proxy:
        proxy.target = urlparse(options["endpoint_url"]).netloc
        proxy.fails = lambda request: step in request.path
        address = f"http://127.0.0.1:{proxy.server_port}"
        options = options | {"endpoint_url": address, "config_kwargs": {"retries": {"max_attempts": 0}}}
        with pytest.raises(ud.ReadError, match=r"2 attempts.*503"):
            ud.open_dataset(url, storage_options=options, missing="skip")[:]
        proxy.fails = lambda request: False
        assert_same(ud.open_dataset(url, storage_options=options, missing="skip")[:]["action"], rows["action"])


def test_ranges_of_s3_are_one_plain_request_each_and_neighbours_share_one(s3, tmp_path, pauses):
    options, upload = s3
    frames = noise(600)
    with ud.DatasetWriter(tmp_path / "data") as writer:
        writer.add_episode({"cam": frames})
    with serving(FailingProxy) as proxy:
        requests = []
        proxy.target = urlparse(options["endpoint_url"]).netloc
        proxy.fails = lambda request: requests.append((request.command, "Signature=" in request.path))
        options = options | {"endpoint_url": f"http://127.0.0.1:{proxy.server_port}"}
        dataset = ud.open_dataset(upload(tmp_path / "data"), storage_options=options)
        dataset[0]
        requests.clear()
        assert_same(dataset[[100, 102, 300, 500]]["cam"], frames[[100, 102, 300, 500]])
        assert requests == [("GET", True)] * 3
        proxy.fails = lambda request: "Signature=" in request.path
        assert_same(dataset[::7]["cam"], frames[::7])


def test_a_frame_of_a_large_video_and_a_row_of_a_large_table_cost_little_of_them(s3, tmp_path, fetched):
    path = write_video(tmp_path / "a.mp4", noise(900), options={"g": "2", "crf": "5", "preset": "ultrafast"})
    values = np.random.default_rng(0).random(500_000)
    write_table(tmp_path / "a.parquet", pa.table({"x": values}), row_group_size=5000)
    url = s3[1](tmp_path)
    assert_same(ud.open_dataset(f"{url}/a.mp4", storage_options=s3[0])[701]["video"], decode_in_order(path)[701])
    assert sum(size for _, size in fetched) < path.stat().st_size / 6
    fetched.clear()
    with web_server(tmp_path) as server:
        sizes = []
        server.fault_for = lambda request: sizes.append(request.headers["Range"])
        table = ud.StorageBatch(ud.ArrowStorage.open(f"{server.url}/a.parquet"))
        assert_same(table[[400_123, 9_999, 10_000]]["x"], values[[400_123, 9_999, 10_000]])
        spans = [span.removeprefix("bytes=").split("-") for span in sizes if span]
        assert sum(int(last) - int(first) for first, last in spans) < values.nbytes / 6
        assert_same(table[:]["x"], values)


def test_the_cache_keeps_to_a_limit_that_one_file_exceeds(served, pauses, tmp_path, monkeypatch):
    _, dataset, frames = served
    monkeypatch.setenv("UNIFRAME_REMOTE_CACHE_BYTES", str(200_000))
    for row in [*range(64), *range(64)]:
        assert_same(dataset[row]["cam"], frames[row])
        assert cached_bytes(tmp_path / "our-cache") < 250_000


def test_a_block_that_a_crash_left_half_written_is_fetched_again(pauses, served, tmp_path):
    _, dataset, frames = served
    dataset[:]
    mirror = max((tmp_path / "our-cache").rglob("*.mirror"), key=lambda path: path.stat().st_size)
    with open(mirror, "r+b") as file:
        file.seek(100_000)
        file.write(bytes(4096))
    HANDLES.take(str(mirror))
    assert_same(dataset[:]["cam"], frames)


@pytest.mark.parametrize("name", ["images", "video", "lerobot-2", "lerobot-3"])
def test_small_files_are_asked_for_at_once(tmp_path, pauses, monkeypatch, name):
    """The first request for an episode's file is answered only when one for another has come."""
    (tmp_path / "data").mkdir()
    path = WRITERS[name](tmp_path / "data")
    waiting = set()
    has_company = threading.Event()

    def on_request(kind, file):
        if kind == "read" and file.endswith((".png", ".jpg", ".mp4")) and is_armed:
            waiting.add(file)
            if len(waiting) > 1:
                has_company.set()
            assert has_company.wait(20)

    monkeypatch.setenv("UNIFRAME_THREADS", "1")
    monkeypatch.setattr(FlakyFileSystem, "on_request", on_request)
    is_armed = name != "images"  # Of pictures, opening reads only the first.
    dataset = ud.open_dataset(f"flaky://{path}")
    is_armed = True
    assert_same(dataset[:], ud.open_dataset(path)[:])
    assert has_company.is_set()
