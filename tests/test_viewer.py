import http.client
import io
import re
import shutil

import numpy as np
import pytest
from helpers import decode_in_order, frame_numbers, numbered_frames, objects
from PIL import Image

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.cli import main
from uniframe_data.viewer._checks import check_episode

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


def test_what_spoils_training_is_found(spoilt):
    dataset = ud.open_dataset(spoilt)
    assert check_episode(dataset.episode(0)) == []
    assert {(key, text) for key, text, _ in check_episode(dataset.episode(1))} == {
        ("left", "frozen at steps 10 to 29"),
        ("right", "black at steps 5 to 6"),
        (HTML, "NaN or infinite at step 3"),
        (HTML, f"constant in this episode: {HTML}"),
        ("timestamp", "a gap of up to 4.0 periods before step 20"),
    }


def frozen_steps(frames):
    return [text for _, text, _ in check_episode(ud.from_arrays({"camera": frames}))]


def test_a_freeze_is_found_through_the_flicker_of_keyframes():
    frames = numbered_frames(40) // 2
    frames[10:30] = frames[10]
    frames[14:21] += 3
    frames[21:28] += 1
    assert frozen_steps(frames) == ["frozen at steps 10 to 29"]


def test_a_live_camera_on_a_still_scene_is_not_frozen():
    noise = np.random.default_rng(0).integers(0, 6, (40, 48, 96, 3), np.uint8)
    frames = numbered_frames(1) // 2 + 20 + noise
    assert frozen_steps(frames) == []
    assert frozen_steps(frames.repeat(2, axis=0)) == []


@pytest.mark.parametrize("options", [{}, {"crf": 28}, {"codec": "av1"}], ids=str)
def test_a_freeze_in_real_footage_is_found_after_lossy_coding(real_data, options):
    frames = ud.open_dataset(real_data / "video/decord/flipping_a_pancake.mkv")[:70]["video"]
    frames[40:60] = frames[40]
    video = ud.VideoStorage.create(ui.infer_space(frames, batched=True), fps=30, **options)
    video.append(frames)
    decoded = ud.StorageBatch(video)[:]
    assert (decoded[40:60] != decoded[40]).any(), "the coding must not repeat the frame exactly"
    (finding,) = frozen_steps(decoded)
    first, last = map(int, re.fullmatch(r"frozen at steps (\d+) to (\d+)", finding).groups())
    assert 40 <= first <= 43 and 56 <= last <= 59  # The frames next to the motion are still settling.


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


def test_the_page_in_chromium(spoilt):
    api = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with ud.Viewer(ud.open_dataset(spoilt), title="spoilt") as viewer, api.sync_playwright() as playwright:
        page, requests, errors = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(viewer.url)
        page.wait_for_selector("[data-shown='0/0']")
        start = page.locator(".cursor").bounding_box()["x"]
        for key in ("ArrowRight", "Shift+ArrowRight", "ArrowRight", "ArrowLeft"):
            page.keyboard.press(key)
        page.wait_for_selector("[data-shown='0/11']")
        shown = [
            Image.open(io.BytesIO(image.screenshot())).convert("RGB").resize((96, 48))
            for image in page.locator("img").all()
        ]
        assert (
            frame_numbers(np.stack(shown)).tolist() == [11, 111] and page.locator(".cursor").bounding_box()["x"] > start
        )
        for selector in ("#heading", "#episodes", "#keys", "#plots h3", "#metadata", ".legend"):
            assert HTML in page.locator(selector).text_content()
        assert page.title() == "spoilt" and page.locator("a").count() == 0
        page.keyboard.press("ArrowDown")
        page.get_by_role("button", name="right: black").click()
        page.wait_for_selector("[data-shown='1/5']")
        assert not errors and all(url.removeprefix("blob:").startswith(viewer.url) for url in requests)


def test_the_film(spoilt, tmp_path, capsys):
    command = ["view", str(spoilt), "--episode", "0", "--out", str(tmp_path / "a.mp4")]
    assert main(command) == 0
    left, right = np.split(decode_in_order(tmp_path / "a.mp4"), 2, 2)
    assert frame_numbers(left).tolist() == (frame_numbers(right) - 100).tolist() == list(range(40))
    assert main(command) == 1 and "is there already" in capsys.readouterr().err


def test_text_and_the_notebook_table():
    batch = ud.from_arrays({HTML: objects("ab"), "x": np.zeros((2, 3))})
    assert "2 steps in 1 episodes" in repr(batch) and "float64 [3]" in repr(batch)
    assert "&lt;img" in batch._repr_html_() and "<img" not in batch._repr_html_()
