import http.client
import json
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import decode_in_order, frame_numbers, numbered_frames, objects, write_lerobot

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.cli import main

HTML = '<img src=x onerror="document.title=1"><a href="/x">task</a>'


def record_spoilt(path):
    """The first episode is sound."""
    state = np.random.default_rng(0).normal(size=(40, 2))
    rows = {
        "left": numbered_frames(40),
        "right": numbered_frames(40, 100),
        HTML: state,
        "timestamp": np.arange(40) / 10,
    }
    space = ui.DictSpace(
        {**ui.infer_space(rows, batched=True), HTML: ui.BoxSpace(shape=2, dtype=float, names=["a", HTML])}
    )
    with ud.DatasetWriter(path, 10, space, {"left": "video", "right": "video"}) as writer:
        writer.add_episode(rows, {"task": HTML})
        rows["left"][10:30], rows["right"][5:7], state[3, 0], state[:, 1] = rows["left"][10], 0, np.nan, 1
        rows["timestamp"][20:] += 0.3
        writer.add_episode(rows, {"task": "second"})


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    path = tmp_path_factory.mktemp("spoilt")
    record_spoilt(path)
    return path


def test_nothing_else_is_served(spoilt):
    pytest.importorskip("plotly")
    with ud.Viewer(ud.open_dataset(spoilt)) as viewer:

        def status(path, **headers):
            connection = http.client.HTTPConnection(viewer.url.split("/")[2])
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status

        assert viewer.url.startswith("http://127.0.0.1:") and status("/api/frame/1/39/1") == 200
        paths = [
            "/../_server.py",
            "/%2e%2e/_server.py",
            f"/{spoilt}/uniframe.json",
            "/uniframe.json",
            "/api/frame/0/40/0",
            "/api/frame/0/0/2",
            "/api/episode/2",
        ]
        assert {status(path) for path in paths} == {404} and status("/", Host="example.com") == 403


def test_only_the_page_itself_may_edit(spoilt, tmp_path):
    pytest.importorskip("plotly")
    path = shutil.copytree(spoilt, tmp_path / "copy")
    body = json.dumps({"revision": 0, "drop": [1], "trim": {}, "task": {}})

    def status(viewer, **changes):
        address = urlsplit(viewer.url)
        headers = {"Origin": f"http://{address.netloc}", "X-Token": address.query.removeprefix("token=")} | changes
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("POST", "/api/edit", body, {name: value for name, value in headers.items() if value})
        return connection.getresponse().status

    with ud.Viewer(ud.open_dataset(path)) as viewer:
        assert status(viewer) == 403
    with ud.Viewer(ud.open_dataset(path), edit=True) as viewer:
        for changes in ({"Origin": None}, {"Origin": "http://localhost:1"}, {"X-Token": None}, {"X-Token": "guess"}):
            assert status(viewer, **changes) == 403
        assert len(ud.open_dataset(path).episodes) == 2
        assert status(viewer) == 200 and status(viewer) == 400  # The second is about a revision that has passed.
    assert len(ud.open_dataset(path).episodes) == 1


def test_a_film_of_float_pictures(tmp_path):
    ud.convert_dataset(ud.from_arrays({"img": numbered_frames(9).astype(np.float32)}), tmp_path / "data", fps=10)
    assert main(["view", str(tmp_path / "data"), "--out", str(tmp_path / "a.mp4")]) == 0
    assert frame_numbers(decode_in_order(tmp_path / "a.mp4")).tolist() == list(range(9))


def test_an_error_names_the_flag_to_type(tmp_path, capsys):
    write_lerobot(tmp_path, "v2.1")
    next(tmp_path.rglob("episode_000001.parquet")).unlink()
    assert main(["info", str(tmp_path)]) == 1
    message = capsys.readouterr().err
    assert "--missing skip" in message and "missing=" not in message


def test_the_film(spoilt, tmp_path, capsys):
    command = ["view", str(spoilt), "--episode", "0", "--out", str(tmp_path / "a.mp4")]
    assert main(command) == 0
    left, right = np.split(decode_in_order(tmp_path / "a.mp4"), 2, 2)
    assert frame_numbers(left).tolist() == (frame_numbers(right) - 100).tolist() == list(range(40))
    assert main(command) == 1 and "is there already" in capsys.readouterr().err


def test_text_and_the_notebook_table():
    batch = ud.from_arrays({HTML: objects("ab"), "x": np.zeros((2, 3))})
    assert "2 steps in 1 episode" in repr(batch) and "float64 [3]" in repr(batch)
    assert "&lt;img" in batch._repr_html_() and "<img" not in batch._repr_html_()
