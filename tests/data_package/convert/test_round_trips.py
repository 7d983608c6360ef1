"""Real datasets go to the native format and back, and views convert with no frame encoded again."""

import json
import warnings

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CAMERA, assert_same, decode_in_order, frame_numbers, take, write_lerobot

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")
REAL = ["dobot_cr5_grasp_v21", "gr00t_gr1_pick_place_v20", "kalanos_tiny_v30", "reachy2_apple_v30_no_video"]


def table_of(root):
    tables = [pq.read_table(path).to_pydict() for path in sorted((root / "data").rglob("*.parquet"))]
    return {name: [value for table in tables for value in table[name]] for name in tables[0]}


def task_list(root):
    if (root / "meta/tasks.jsonl").exists():
        entries = map(json.loads, (root / "meta/tasks.jsonl").read_text().splitlines())
        return {entry["task_index"]: entry["task"] for entry in entries}
    if not (root / "meta/tasks.parquet").exists():
        return None
    table = pq.read_table(root / "meta/tasks.parquet").to_pydict()
    return dict(zip(table.pop("task_index"), *table.values(), strict=True))


@pytest.mark.parametrize(("to", "version"), [("lerobot", "v3.0"), ("lerobot-v2", "v2.1")])
@pytest.mark.parametrize("name", REAL)
def test_a_real_dataset_comes_back(real_data, tmp_path, name, to, version):
    source = real_data / "lerobot" / name
    back = tmp_path / "back"
    reports = ud.convert_dataset(source, tmp_path / "native") + ud.convert_dataset(tmp_path / "native", back, to=to)
    assert all(report.copied for report in reports if report.storage == "video")
    before = ud.open_dataset(source)
    with warnings.catch_warnings(action="error"):
        after = ud.open_dataset(back)
    assert after.metadata["version"] == version and after.episodes.lengths.tolist() == before.episodes.lengths.tolist()
    rows = np.arange(0, len(before), 1 + len(before) // 40)
    assert_same(after.select(*before.keys()).exclude("timestamp")[rows], before.exclude("timestamp")[rows])

    tables = table_of(back)
    for column, values in table_of(source).items():
        if column != "timestamp" and not isinstance(values[0], dict):
            assert np.array_equal(np.ravel(tables[column]), np.ravel(values)), column
    assert task_list(source) in (None, task_list(back))
    for path in source.glob("meta/modality.json"):
        assert (back / "meta/modality.json").read_bytes() == path.read_bytes()
    old, new = (json.loads((root / "meta/info.json").read_text()) for root in (source, back))
    assert new["robot_type"] == old.get("robot_type")
    for key in ("observation.state", "action"):
        assert key not in before.space or after.space[key] == before.space[key]


@pytest.mark.parametrize("to", ["uniframe", "lerobot", "lerobot-v2"])
def test_a_trimmed_renamed_and_merged_view_keeps_its_very_frames(tmp_path, to):
    write_lerobot(tmp_path / "old", "v2.1", [20, 20])
    write_lerobot(tmp_path / "new", "v3.0", [20, 20])
    kept = np.r_[3:11, 27:40]
    views = [ud.open_dataset(tmp_path / name).subset(rows=kept) for name in ("old", "new")]
    views = [view.map(ui.Rename({CAMERA: "observation.images.wrist"})) for view in views]
    reports = ud.convert_dataset(views, tmp_path / "out", to=to)
    assert [report.copied for report in reports if report.storage == "video"] == [True]
    result = ud.open_dataset(tmp_path / "out")
    frames = [
        np.concatenate([decode_in_order(path) for path in sorted((tmp_path / name).rglob("*.mp4"))])[kept]
        for name in ("old", "new")
    ]
    assert result.episodes.lengths.tolist() == [8, 13, 8, 13]
    assert_same(result[::-1]["observation.images.wrist"], np.concatenate(frames)[::-1])


@pytest.mark.parametrize("to", ["uniframe", "lerobot"])
def test_changed_video_stays_video(tmp_path, to):
    write_lerobot(tmp_path / "source")
    view = ud.open_dataset(tmp_path / "source").map(lambda rows: {CAMERA: 255 - rows[CAMERA]}, keys=CAMERA)
    reports = ud.convert_dataset(view, tmp_path / "out", to=to)
    assert [report.storage for report in reports if report.key == CAMERA] == ["video"]
    assert_same(ud.open_dataset(tmp_path / "out")[:][CAMERA], view[:][CAMERA])


def test_statistics_of_any_shape_and_the_true_pixel_format(tmp_path):
    points = np.random.default_rng(0).normal(size=(6, 4, 2)).astype(np.float32)
    write_lerobot(tmp_path / "source", lengths=[6])
    source = ud.open_dataset(tmp_path / "source")[:]
    rows = ud.from_arrays({"points": points, "camera": source[CAMERA]})
    video = ud.VideoStorage.spec(codec="h264", pix_fmt="yuv444p")
    ud.convert_dataset(rows, tmp_path / "out", to="lerobot", fps=10, storage={"camera": video})
    features = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]
    assert [each["info"]["video.pix_fmt"] for each in features.values() if each["dtype"] == "video"] == ["yuv444p"]
    stats = json.loads((tmp_path / "out/meta/stats.json").read_text())
    np.testing.assert_allclose(stats["points"]["mean"], points.mean((0, 1)), atol=1e-6)  # As LeRobot pools them.


def test_lerobot_becomes_robomimic(tmp_path):
    rows = write_lerobot(tmp_path / "source", "v3.0", [4, 3])
    ud.convert_dataset(tmp_path / "source", tmp_path / "out.hdf5", to="robomimic")
    with h5py.File(tmp_path / "out.hdf5") as file:
        demo = file["data/demo_1"]
        expected = take(rows, slice(4, 7))
        assert (file["data"].attrs["total"], demo.attrs["num_samples"]) == (7, 3)
        assert "env_name" in json.loads(file["data"].attrs["env_args"])
        assert_same(demo["actions"][:], expected["action"])
        assert_same(demo["obs/state"][:], expected["observation.state"])
        assert frame_numbers(demo["obs/images.top"][:]).tolist() == [4, 5, 6]
        assert json.loads(demo.attrs["ep_meta"])["lang"] == expected["task"][0]
        assert file["mask/train"][:].tolist() == [b"demo_0", b"demo_1"]


def test_real_robomimic_comes_back(real_data, tmp_path):
    (source,) = (real_data / "robomimic_hdf5/robosuite_lift").glob("*.hdf5")
    ud.convert_dataset(source, tmp_path / "native")
    ud.convert_dataset(tmp_path / "native", tmp_path / "back.hdf5", to="robomimic")
    with h5py.File(source) as before, h5py.File(tmp_path / "back.hdf5") as after:
        assert dict(before["data"].attrs).items() <= dict(after["data"].attrs).items()
        demos = sorted(before["data"], key=lambda name: int(name.rpartition("_")[2]))
        for number, name in enumerate(demos):
            old, new = before["data"][name], after[f"data/demo_{number}"]
            assert dict(old.attrs).items() <= dict(new.attrs).items()
            for key in ("actions", "states"):
                assert_same(new[key][:], old[key][:])
