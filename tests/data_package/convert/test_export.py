"""The export to LeRobot, read with pyarrow and PyAV. scripts/check_lerobot_export.py reads it with LeRobot itself."""

import json

import foreign
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import (
    CAMERA,
    assert_same,
    decode_image,
    decode_in_order,
    frame_numbers,
    numbered_frames,
    objects,
    write_lerobot,
)

import uniframe_data as ud
from uniframe_data.cli import main


def test_video_is_copied_and_rows_are_renumbered(tmp_path):
    write_lerobot(tmp_path / "a")
    assert main(["convert", str(tmp_path / "a"), str(tmp_path / "b"), "--to", "lerobot", "--episodes", "2,1"]) == 0
    source, table = (
        ud.open_dataset(tmp_path / "a", episodes=[2, 1])[:],
        pq.read_table(tmp_path / "b/data/chunk-000/file-000.parquet"),
    )
    assert table["index"].to_pylist() == list(range(14)) and table["episode_index"].to_pylist() == [0] * 9 + [1] * 5
    assert table["action"].to_pylist() == source["action"].tolist()
    assert_same(decode_in_order(next((tmp_path / "b").rglob("*.mp4"))), source[CAMERA])
    assert_same(
        ud.open_dataset(tmp_path / "b").select(CAMERA, "task")[:], {key: source[key] for key in (CAMERA, "task")}
    )
    stats = json.loads((tmp_path / "b/meta/stats.json").read_text())
    np.testing.assert_allclose(stats[CAMERA]["mean"], source[CAMERA].mean((0, 1, 2))[:, None, None] / 255)
    assert json.loads(pq.read_schema(tmp_path / "b/meta/tasks.parquet").metadata[b"pandas"])["index_columns"] == [
        "task"
    ]


def test_raw_cameras_stay_exact_unless_video_is_asked_for(tmp_path):
    (tmp_path / "a").mkdir()
    path, rows, _ = foreign.rollouts(tmp_path / "a")
    with pytest.warns(ud.DataWarning, match="no frame rate"):
        ud.convert_dataset(path, tmp_path / "b", to="lerobot")
    assert_same(ud.open_dataset(tmp_path / "b").select(*rows)[:], rows)
    pictures = pq.read_table(tmp_path / "b/data/chunk-000/file-000.parquet")["wrist_images"]
    assert_same(decode_image(pictures[3]["bytes"].as_py()), rows["wrist_images"][3])
    reports = ud.convert_dataset(path, tmp_path / "c", to="lerobot", fps=20, storage={"wrist_images": "video"})
    assert [report.key for report in reports if report.psnr] == ["wrist_images"]
    assert frame_numbers(ud.open_dataset(tmp_path / "c")[:]["wrist_images"]).tolist() == list(range(50, 64))


def test_native_video_is_copied_with_a_word_on_its_speed(tmp_path):
    with ud.DatasetWriter(tmp_path / "a", fps=30, storage={"cam": "video"}) as writer:
        for first in (0, 20):
            writer.add_episode(
                {"cam": numbered_frames(20, first), "obs": {"x": np.ones((20, 2, 2))}}, {"task": f"t{first}"}
            )
    with pytest.warns(ud.DataWarning, match="seek slowly"):
        ud.convert_dataset(tmp_path / "a", tmp_path / "b", to="lerobot")
    rows = ud.open_dataset(tmp_path / "b")[::-1]
    assert_same(rows["cam"], ud.open_dataset(tmp_path / "a")[::-1]["cam"])
    assert rows["task"][[0, -1]].tolist() == ["t20", "t0"] and rows["obs.x"].shape == (40, 2, 2)


def test_a_refusal_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"'points'.*LeRobot cannot hold"):
        ud.convert_dataset(
            ud.from_arrays({"points": objects([np.ones(1), np.ones(2)])}), tmp_path / "b", to="lerobot", fps=1
        )
    assert not list(tmp_path.iterdir())
