"""The checks find what was planted, and leave sound episodes alone."""

import json
import warnings

import numpy as np
import planting
import pytest
from helpers import CAMERA, edit_json, numbered_frames, objects, write_lerobot

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.cli import main


def sound_episode(rng):
    """Smooth motion, a gripper that never moves, and two live cameras."""
    length = int(rng.integers(60, 80))
    times = np.arange(length) / 20
    state = np.sin(times[:, None] * rng.uniform(1, 2, 4) + rng.uniform(0, 6, 4))
    state[:, 3] = 1
    frames = numbered_frames(length, int(rng.integers(4000)), (16, 96))
    cameras = {"camera": frames, "other_camera": frames[:, ::-1]}
    return {"state": state, "action": state + 0.1, "timestamp": times, "task": objects(["fold"] * length), **cameras}


def joined(episodes):
    rows = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    return ud.from_arrays(rows, [len(episode["state"]) for episode in episodes])


def is_found(findings, kind, episode, steps):
    return any(f.kind == kind and f.episode == episode and set(f.steps) & set(steps) for f in findings)


@pytest.mark.parametrize("plant", planting.OF_NUMBERS + planting.OF_CAMERAS)
def test_only_the_spoilt_episode_has_findings(plant):
    rng = np.random.default_rng(0)
    episodes = [sound_episode(rng) for _ in range(12)]
    steps = plant(episodes[7], rng)
    findings = ud.check_dataset(joined(episodes))
    assert is_found(findings, plant.__name__, 7, steps) and {finding.episode for finding in findings} == {7}


def test_a_finding_has_its_key_and_exact_steps():
    rng = np.random.default_rng(0)
    episodes = [sound_episode(rng) for _ in range(6)]
    rows = episodes[1]
    rows["camera"] = rows["camera"].copy()
    rows["camera"][10:30] = rows["camera"][10]
    rows["other_camera"][5:7] = 0
    rows["state"][3, 0] = np.nan
    rows["timestamp"][20:] += 0.15
    episodes.append(episodes[2])
    findings = ud.check_dataset(joined(episodes))
    assert {(f.episode, f.kind, f.key, f.steps, f.severity) for f in findings} == {
        (1, "frozen_camera", "camera", range(10, 30), "error"),
        (1, "black_camera", "other_camera", range(5, 7), "error"),
        (1, "not_finite", "state", range(3, 4), "error"),
        (1, "time_gap", "timestamp", range(20, 21), "warning"),
        (6, "duplicate_episode", None, range(len(episodes[2]["state"])), "error"),
    }
    lenient = ud.check_dataset(joined(episodes), thresholds={"time_gap": 5, "least_steps": 21})
    assert {finding.kind for finding in lenient} == {"black_camera", "not_finite", "duplicate_episode"}


def test_nanoseconds_since_1970_are_checked_exactly():
    times = 1_790_000_000_000_000_000 + 100 * np.arange(50)
    times[20:] += 100
    (finding,) = ud.check_dataset(ud.from_arrays({"time_ns": times}))
    assert (finding.kind, finding.steps) == ("time_gap", range(20, 21))


def frozen_steps(frames):
    return [finding.steps for finding in ud.check_dataset(ud.from_arrays({"camera": frames}))]


def test_a_freeze_is_found_through_the_flicker_of_keyframes():
    frames = numbered_frames(40) // 2
    frames[10:30] = frames[10]
    frames[14:21] += 3
    frames[21:28] += 1
    assert frozen_steps(frames) == [range(10, 30)]


def test_a_live_camera_on_a_still_scene_is_not_frozen():
    noise = np.random.default_rng(0).integers(0, 6, (40, 48, 96, 3), np.uint8)
    frames = numbered_frames(1) // 2 + 20 + noise
    assert frozen_steps(frames) == []
    assert frozen_steps(frames.repeat(2, axis=0)) == []


def test_depth_with_invalid_pixels_is_neither_black_nor_frozen():
    depth = 400 + numbered_frames(30)[..., :1].astype(np.uint16)
    depth[:, :8] = 65535
    assert frozen_steps(depth) == []


def through_video(frames, **options):
    video = ud.VideoStorage.create(ui.infer_space(frames, batched=True), fps=30, **options)
    video.append(frames)
    return ud.StorageBatch(video)[:]


@pytest.mark.parametrize("options", [{}, {"crf": 28}, {"codec": "av1"}], ids=str)
def test_a_freeze_in_real_footage_is_found_after_lossy_coding(real_data, options):
    frames = ud.open_dataset(real_data / "video/decord/flipping_a_pancake.mkv")[:70]["video"]
    frames[40:60] = frames[40]
    decoded = through_video(frames, **options)
    assert (decoded[40:60] != decoded[40]).any(), "the coding must not repeat the frame exactly"
    (steps,) = frozen_steps(decoded)
    assert 40 <= steps.start <= 43 and 57 <= steps.stop <= 60  # The frames next to the motion are still settling.


@pytest.fixture(scope="module")
def real_episodes(real_data):
    with warnings.catch_warnings(action="ignore", category=ud.DataWarning):
        return [planting.episodes_of(ud.open_dataset(real_data / name), *keys) for name, keys in planting.REAL.items()]


@pytest.mark.parametrize("plant", planting.OF_NUMBERS)
def test_faults_in_the_numbers_of_real_datasets(real_episodes, plant):
    rng = np.random.default_rng(0)
    found = []
    for sound in real_episodes * 8:
        episodes = [{key: values.copy() for key, values in rows.items() if "camera" not in key} for rows in sound]
        number = int(rng.integers(len(episodes)))
        steps = plant(episodes[number], rng)
        found.append(is_found(ud.check_dataset(joined(episodes)), plant.__name__, number, steps))
    assert np.mean(found) >= 0.95, found


@pytest.mark.parametrize("plant", planting.OF_CAMERAS)
def test_faults_in_the_cameras_of_real_datasets_after_lossy_coding(real_episodes, plant):
    rng = np.random.default_rng(0)
    found = []
    for sound in [*real_episodes[0], *real_episodes[1]] * 2:
        first = rng.integers(len(sound["state"]) - 60)
        rows = {key: values[first : first + 60].copy() for key, values in sound.items()}
        steps = plant(rows, rng)
        rows["camera"] = through_video(rows["camera"], crf=int(rng.integers(20, 31)))
        found.append(is_found(ud.check_dataset(joined([rows])), plant.__name__, 0, steps))
    assert np.mean(found) >= 0.95, found


def test_untouched_robot_data_has_no_error(real_data):
    for name in planting.REAL:
        with warnings.catch_warnings(action="ignore", category=ud.DataWarning):
            findings = ud.check_dataset(real_data / name)
        assert [finding for finding in findings if finding.severity == "error"] == [], name


def test_a_damaged_video_costs_its_episode_under_its_own_number(tmp_path):
    write_lerobot(tmp_path, "v2.1", [20, 20, 20, 20])
    video = tmp_path / f"videos/chunk-000/{CAMERA}/episode_000002.mp4"
    video.write_bytes(video.read_bytes()[:900])
    for options in ({}, {"episodes": [1, 2, 3]}, {"missing": "skip"}):
        (finding,) = ud.check_dataset(tmp_path, **options)
        assert (finding.kind, finding.episode) == ("unreadable", 2) and video.name in finding.message


def test_stored_statistics_are_compared_with_the_rows(tmp_path):
    write_lerobot(tmp_path / "source", "v3.0", [20, 20], camera=False)
    ud.convert_dataset(tmp_path / "source", tmp_path / "data", to="lerobot")
    assert ud.check_dataset(tmp_path / "data") == []
    edit_json(tmp_path / "data/meta/stats.json", lambda stats: stats["action"].update(mean=[39, 50]))
    (finding,) = ud.check_dataset(tmp_path / "data")
    assert (finding.kind, finding.episode, finding.key) == ("stale_stats", None, "action")
    assert "dimension 1 is 50, but that of the rows is 40" in finding.message


def test_the_findings_of_the_command_feed_an_edit(tmp_path, capsys):
    rng = np.random.default_rng(0)
    episodes = [sound_episode(rng) for _ in range(8)]
    lengths = [len(episode["state"]) for episode in episodes]
    planting.not_finite(episodes[2], rng)
    episodes[5] = {key: values[np.r_[[0] * 15, : lengths[5]]] for key, values in episodes[5].items()}
    episodes[5]["timestamp"] = np.arange(lengths[5] + 15) / 20
    data = str(tmp_path / "data")
    ud.convert_dataset(joined(episodes), data)

    assert main(["check", data]) == 1
    assert "1 error, 1 note; 2 of 8 episodes affected" in capsys.readouterr().out
    assert main(["check", data, "--json"]) == 1
    (tmp_path / "findings.json").write_text(capsys.readouterr().out)
    assert [each["episode"] for each in json.loads((tmp_path / "findings.json").read_text())] == [2, 5]
    edit = ["edit", data, "--findings", str(tmp_path / "findings.json"), "--severity", "note"]
    assert main(edit) == 0 and main(["check", data]) == 0
    assert ud.open_dataset(data).episodes.lengths.tolist() == lengths[:2] + lengths[3:]
    assert main(edit) == 1 and "check it again" in capsys.readouterr().err


def test_a_task_that_cannot_be_read_is_not_called_missing():
    class Damaged(ud.Storage):
        space = ui.TextSpace()

        def __len__(self):
            return 6

        def read(self, rows):
            if (rows >= 3).any():
                raise ud.CorruptDataError("is damaged", "tasks.bin")
            return objects(["fold"] * len(rows))

    findings = ud.check_dataset(ud.StorageBatch(ud.DictStorage({"task": Damaged()}), [3, 3]))
    assert {(finding.kind, finding.episode) for finding in findings} == {("unreadable", 1)}
