"""In one process beside the real LeRobot, our windows equal its windows."""

import json
import os
import shutil
import warnings

import av
import numpy as np
import pytest
from helpers import CAMERA, write_lerobot

import uniframe_data as ud

from .test_lerobot_pairing import set_columns, set_video

# Two builds of FFmpeg round colours differently. This is the mean difference, in levels.
COLOUR_TOLERANCE = 1.5


@pytest.fixture(scope="module")
def lerobot_dataset(tmp_path_factory):
    """LeRobot's class. It would try to download whatever it finds missing, so it is kept offline."""
    pytest.importorskip("lerobot")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("datasets.config.HF_HUB_OFFLINE", True)
        patch.setattr("datasets.config.HF_DATASETS_CACHE", os.fspath(tmp_path_factory.mktemp("datasets")))
        from lerobot.datasets.lerobot_dataset import LeRobotDataset

        yield LeRobotDataset


def assert_same_windows(lerobot_dataset, root, offsets, ours=None):
    """At the ends of the episodes, where windows are padded, and at some rows between."""
    with warnings.catch_warnings(action="ignore", category=ud.DataWarning):
        ours = ud.open_dataset(ours or root)
    deltas = {key: [offset / ours.metadata["fps"] for offset in steps] for key, steps in offsets.items()}
    theirs = lerobot_dataset("local/set", root, delta_timestamps=deltas, video_backend="pyav")
    windows = ud.SliceStackBatch(ours, offsets)
    starts = ours.episodes.starts
    rows = np.concatenate([starts, starts + ours.episodes.lengths - 1, np.linspace(1, len(ours) - 2, 4).astype(int)])
    for row in rows.tolist():
        window = windows[row]
        item = theirs[row]
        assert window["task"] == item["task"]
        for key in offsets:
            assert window["is_pad"][key].tolist() == item[f"{key}_is_pad"].tolist(), (row, key)
            if window[key].ndim == 4:
                difference = np.abs(item[key].numpy().transpose(0, 2, 3, 1) * 255 - window[key])
                assert difference.mean((1, 2, 3)).max() < COLOUR_TOLERANCE, (row, key)
            else:
                np.testing.assert_array_equal(window[key].astype(np.float32), item[key].numpy(), f"{key} {row}")
    return theirs


def test_an_export_of_real_data(lerobot_dataset, real_data, tmp_path):
    source = real_data / "lerobot/dobot_cr5_grasp_v21"
    ud.convert_dataset(source, tmp_path, to="lerobot", episodes=[2, 3])
    (camera,) = ud.open_dataset(source, keys="observation.images.*").keys()
    assert_same_windows(lerobot_dataset, tmp_path, {camera: [-1, 0], "action": range(-2, 8)})


def test_real_v3_data(lerobot_dataset, real_data, tmp_path):
    """This dataset comes without its video, which LeRobot insists on if it is declared."""
    source = real_data / "lerobot/reachy2_apple_v30_no_video"
    root = shutil.copytree(source, tmp_path / "set", copy_function=shutil.copyfile)
    info = json.loads((root / "meta/info.json").read_text())
    info["features"] = {key: feature for key, feature in info["features"].items() if feature["dtype"] != "video"}
    (root / "meta/info.json").write_text(json.dumps(info))
    assert_same_windows(lerobot_dataset, root, {"observation.state": [-3, 0], "action": range(16)}, source)


def test_a_video_faster_than_its_table(lerobot_dataset, tmp_path):
    write_lerobot(tmp_path / "source", "v3.0", [4, 3], fps=10)
    event = {"role": "user", "content": "stop", "style": "interjection", "camera": None, "tool_calls": None}
    set_columns(tmp_path / "source", language_events=[[], [event], *[[]] * 5])
    ud.convert_dataset(tmp_path / "source", tmp_path / "set", to="lerobot", storage={CAMERA: "video"})
    with av.open(next((tmp_path / "set").rglob("*.mp4"))) as video:
        count = video.streams.video[0].frames  # A copied episode also has the frames since the keyframe before it.
    set_video(tmp_path / "set", 3 * count, 30)
    theirs = assert_same_windows(lerobot_dataset, tmp_path / "set", {CAMERA: [-1, 0, 2], "action": [0, 1]})
    assert theirs[1]["language_events"][0]["content"] == "stop"
