"""The viewer's page in a real browser."""

import io
import re
import shutil
import time
from contextlib import ExitStack

import numpy as np
import planting
import pytest
from helpers import CAMERA, frame_numbers, numbered_frames, viewer_command, write_lerobot
from PIL import Image

import uniframe_data as ud

from ..checks.test_checks import joined, sound_episode
from .test_viewer import HTML, record_spoilt

api = pytest.importorskip("playwright.sync_api")
expect = api.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens the page of a Batch, or that which `uniframe view` serves with these arguments."""
    with ExitStack() as stack:
        errors = []

        def visit(source, *arguments, width=1400, **options):
            if isinstance(source, ud.Batch):
                url = stack.enter_context(ud.Viewer(source, **options)).url
            else:
                url = stack.enter_context(viewer_command(source, *arguments))
            page = stack.enter_context(browser.new_page(viewport={"width": width, "height": 800}))
            origin = url.partition("?")[0]
            page.on("request", lambda request: origin in request.url or errors.append(request.url))
            page.on("pageerror", errors.append)
            page.goto(url)
            return page

        yield visit
        assert not errors


def wait_for_step(page, episode, step):
    page.wait_for_selector(f"#cameras[data-shown='{episode}/{step}']", state="attached")


def shown_frames(page):
    """The numbers of the frames, as the browser has decoded them."""
    script = """async (image) => {
        await image.decode();
        const canvas = Object.assign(document.createElement("canvas"), { width: 96, height: 48 });
        canvas.getContext("2d").drawImage(image, 0, 0, 96, 48);
        return [...canvas.getContext("2d").getImageData(0, 0, 96, 48).data];
    }"""
    return [int(frame_numbers(np.reshape(image.evaluate(script), (48, 96, 4)))) for image in page.locator("img").all()]


def listed(page):
    return [int(re.match(r"Episode (\d+)", text)[1]) for text in page.locator("#episodes li").all_inner_texts()]


def lines(page, number=0):
    return page.locator(".graph").nth(number).evaluate("graph => graph.data.map(({ x, y, name }) => ({ x, y, name }))")


@pytest.fixture
def spoilt(tmp_path):
    record_spoilt(tmp_path / "spoilt")
    return tmp_path / "spoilt"


def test_stepping_findings_and_the_address(visit, spoilt):
    page = visit(ud.open_dataset(spoilt), title="spoilt")
    wait_for_step(page, 0, 0)
    for key in ("ArrowRight", "Shift+ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    wait_for_step(page, 0, 11)
    assert shown_frames(page) == [11, 111]
    for selector in ("#heading", "#episodes", "#keys", "#graphs h3 >> nth=0", "#metadata", ".legend"):
        expect(page.locator(selector)).to_contain_text(HTML)
    assert page.title() == "spoilt" and page.locator("a").count() == 0

    page.keyboard.press("ArrowDown")
    page.get_by_role("button", name="right: black").click()
    wait_for_step(page, 1, 5)
    page.reload()
    wait_for_step(page, 1, 5)

    page.wait_for_selector(".graph[data-shown]")
    box = page.locator(".nsewdrag").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] * 30 / 39, box["y"] + 5)
    wait_for_step(page, 1, 30)


def test_five_faults_stand_out_among_thirty_episodes(visit):
    rng = np.random.default_rng(0)
    episodes = [sound_episode(rng) for _ in range(30)]
    faults = {3: planting.jump, 8: planting.frozen_camera, 14: planting.short_episode, 21: planting.not_finite}
    for number, plant in (faults | {27: planting.time_gap}).items():
        plant(episodes[number], rng)
    page = visit(joined(episodes))
    expect(page.locator("#checked")).to_have_text("Findings in 5 of 30 episodes")
    page.select_option("#sort", "findings")
    expect(page.locator("#episodes li").first).to_contain_text("frozen camera")
    assert sorted(listed(page)[:2]) == [8, 21] and sorted(listed(page)[:5]) == [3, 8, 14, 21, 27]
    page.get_by_role("button", name="warning: jump (1)").click()
    expect(page.locator("#episodes li")).to_have_count(1)
    assert listed(page) == [3]


def test_sorting_searching_and_going_to_reach_every_episode(visit):
    lengths = np.full(16_000, 3)
    lengths[12_345] = 2
    tasks = np.full(16_000, "pick", object)
    tasks[14_000] = "a long and rare task, " * 6 + "with a Needle at its end"
    page = visit(ud.from_arrays({"n": np.arange(lengths.sum()), "task": tasks.repeat(lengths)}, lengths))
    page.select_option("#sort", "shortest")
    expect(page.locator("#episodes li").first).to_contain_text("Episode 12345")
    page.fill("#go-to", "15000")
    page.keyboard.press("Enter")
    expect(page.locator("#heading")).to_contain_text("Episode 15000")
    expect(page.locator("#episode-15000")).to_be_visible()
    # New findings arrive just as the user types, while the list is still at a far page.
    search = """async () => {
        const { tell } = await import("./state.js");
        Object.assign(document.getElementById("search"), { value: "needle at" }).dispatchEvent(new Event("input"));
        tell("checks");
    }"""
    page.evaluate(search)
    expect(page.locator("#episodes li")).to_have_count(1)
    assert page.locator("#episodes .quiet").evaluate("text => text.scrollWidth <= text.clientWidth")
    assert listed(page) == [14_000]


def test_a_damaged_video_marks_its_episode_and_numbers_are_the_sources(visit, tmp_path):
    write_lerobot(tmp_path, "v2.1", [10] * 5)
    video = tmp_path / f"videos/chunk-000/{CAMERA}/episode_000002.mp4"
    video.write_bytes(video.read_bytes()[:900])
    page = visit(tmp_path, "--episodes", "1:5", "--episode", "3")
    wait_for_step(page, 3, 0)
    assert shown_frames(page) == [30]
    expect(page.locator("#episode-2")).to_contain_text("unreadable")
    assert listed(page) == [1, 2, 3, 4]
    page.click("#episode-2")
    expect(page.locator("#findings")).to_contain_text(video.name)
    expect(page.locator("img")).to_be_hidden()


def test_a_read_error_takes_the_pictures_place(visit):
    def fail(rows):
        if 5 in frame_numbers(rows["camera"]):
            raise ud.CorruptDataError("is damaged here", "film.mp4")
        return rows

    page = visit(ud.from_arrays({"camera": numbered_frames(5, 1)}).map(fail))
    wait_for_step(page, 0, 0)
    expect(page.locator("#summary")).to_contain_text("1 episode ·")
    page.keyboard.press("End")
    expect(page.locator(".screen")).to_contain_text("is damaged here")
    expect(page.locator("img")).to_be_hidden()


def test_nothing_is_hidden_unsaid(visit):
    rows = {"state": np.tile(np.arange(100.0), (5, 1))} | {f"key{number}": np.zeros(5) for number in range(14)}
    page = visit(ud.from_arrays(rows))
    expect(page.locator("#plotted")).to_have_text("12 of 15 keys plotted")
    page.get_by_text("16 of 100 dimensions shown").click()
    page.get_by_label("99", exact=True).check()
    expect(page.locator(".legend")).to_contain_text("99")
    assert lines(page)[-1]["y"] == [99] * 5
    page.click("#plotted")
    page.get_by_label("key13").check()
    expect(page.locator("#graphs h3", has_text="key13")).to_be_visible()


def test_every_spike_of_a_long_episode_shows_and_plots_zoom(visit):
    reward = np.zeros(200_000)
    reward[[77_777, -1]] = -3, 5
    page = visit(ud.from_arrays({"reward": reward}))
    page.wait_for_selector(".graph[data-shown='0/0/200000']")
    (line,) = lines(page)
    assert len(line["x"]) < 10_000 and {(77_777, -3), (199_999, 5)} < set(zip(line["x"], line["y"], strict=True))
    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.35, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.45, box["y"] + 50, steps=4)
    page.mouse.up()
    page.wait_for_selector(".graph[data-shown]:not([data-shown='0/0/200000'])")
    (line,) = lines(page)
    assert 65_000 < line["x"][0] < line["x"][-1] < 95_000 and min(line["y"]) == -3


def test_float_pictures_and_depth(visit):
    depth = np.broadcast_to(np.arange(400, 1360, 10, np.uint16)[:, None], (3, 48, 96, 1)).copy()
    depth[:, :8] = 65535
    page = visit(ud.from_arrays({"img": numbered_frames(3, 7).astype(np.float32), "depth": depth}))
    wait_for_step(page, 0, 0)
    assert shown_frames(page)[0] == 7
    image = page.locator("img").last
    colours = np.asarray(Image.open(io.BytesIO(image.screenshot())).convert("RGB"), int)
    middle = colours[len(colours) // 2]
    assert np.abs(middle[len(middle) // 4] - middle[-len(middle) // 4]).max() > 80
    expect(page.locator(".scale")).to_contain_text(re.compile(r"4\d\d.*13\d\d"))
    image.hover()
    expect(page.locator(".pixel").last).to_contain_text(re.compile(r"x 47, y 2.: 870|x 48, y 2.: 880"))


def test_a_slow_machine_skips_frames_and_space_works_anywhere(visit):
    def slowly(rows):
        time.sleep(0.2)
        return rows

    source = ud.from_arrays({"camera": numbered_frames(120)}).map(slowly)
    source.metadata = {"fps": 30}
    page = visit(source)
    wait_for_step(page, 0, 0)
    frames = []
    page.on("request", lambda request: "/frame/" in request.url and frames.append(request.url))
    page.select_option("#speed", "4")
    page.click("#episode-0")
    page.keyboard.press("Space")
    wait_for_step(page, 0, 119)
    assert len(frames) < 20
    page.select_option("#speed", "0.25")
    for text in ("Pause", "Play"):
        page.keyboard.press("Space")
        expect(page.locator("#play")).to_have_text(text)


def test_space_plays_an_episode_that_is_still_on_its_way(visit):
    page = visit(ud.from_arrays({"n": np.arange(90_000)}, episode_lengths=[89_990, 10]))
    wait_for_step(page, 0, 0)
    page.click("#play")
    held = []
    page.route("**/api/episode/1", lambda route: held.append(route))
    page.click("#episode-1")
    expect(page.locator("#play")).to_have_text("Play")
    while not held:
        page.wait_for_timeout(10)
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Pause")
    held[0].continue_()
    wait_for_step(page, 1, 9)


def test_camera_and_plots_are_in_view_together_in_a_narrow_window(visit, spoilt):
    page = visit(ud.open_dataset(spoilt), width=800)
    page.wait_for_selector(".graph[data-shown]")
    for selector in ("img", ".graph"):
        expect(page.locator(selector).first).to_be_in_viewport(ratio=0.95)


def test_marks_are_applied_as_one_commit(visit, tmp_path):
    rows = write_lerobot(tmp_path / "source", "v3.0", [10, 10, 10])
    ud.convert_dataset(tmp_path / "source", tmp_path / "own", link=True)
    page = visit(tmp_path / "own", "--edit")
    wait_for_step(page, 0, 0)
    assert "token" not in page.url
    page.check("#drop")
    page.click("#episode-2")
    wait_for_step(page, 2, 0)
    for step, button in ((2, "#trim-start"), (6, "#trim-stop")):
        page.fill("#step", str(step))
        page.click(button)
    page.fill("#task", "")
    page.keyboard.type("stack the cups")
    assert len(ud.open_dataset(tmp_path / "own")) == 30
    page.click("#apply")
    expect(page.locator("#summary")).to_contain_text("2 episodes · 15 steps · 30 fps · revision 1")
    after = ud.open_dataset(tmp_path / "own")[:]
    assert frame_numbers(after[CAMERA]).tolist() == [*range(10, 20), *range(22, 27)]
    assert after["task"].tolist() == [*rows["task"][10:20], *["stack the cups"] * 5]
