import json
import shutil
import warnings
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    CAMERA,
    TASKS,
    assert_same,
    decode_in_order,
    edit_json,
    encode_image,
    frame_numbers,
    numbered_frames,
    take,
    write_lerobot,
    write_video,
)

import uniframe_data as ud
from uniframe_data.storages.video import _decoder

VERSIONS = ["v2.0", "v2.1", "v3.0"]
REAL = {
    "dobot_cr5_grasp_v21": ([107, 167, 76, 83, 97], None),
    "gr00t_gr1_pick_place_v20": ([416, 470, 470, 412, 328], "egoview"),
    "kalanos_tiny_v30": ([8, 6], None),
    "reachy2_apple_v30_no_video": (None, "total_frames is 14983"),
}


@pytest.mark.parametrize("name", REAL)
def test_real_datasets_equal_pyarrow_and_a_sequential_decode(real_data, name, backend):
    root, (lengths, warning) = real_data / "lerobot" / name, REAL[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dataset = ud.open_dataset(root, backend)
    if warning:
        assert len(caught) == 1 and warning in str(caught[0].message)
    table = pa.concat_tables(map(pq.read_table, sorted(root.glob("data/*/*.parquet"))))
    assert dataset.episodes.lengths.tolist() == (lengths or np.bincount(table["episode_index"]).tolist())
    order = np.random.default_rng(0).permutation(len(table))
    rows = dataset.select(*table.column_names)[order]
    for column in table.column_names:
        kind = table[column].type
        expected = np.array(
            table[column].to_pylist(), pa.array([], getattr(kind, "value_type", kind)).to_numpy(False).dtype
        )
        assert_same(rows[column], expected[order], column)
    for camera in set(dataset.keys()) - {*table.column_names, "task"}:
        paths = sorted(path for path in root.rglob("*.mp4") if camera in path.parts)
        frames = np.concatenate([decode_in_order(path) for path in paths])
        for chosen in (order[:40], order) if backend == "numpy" else (order[:20],):
            assert_same(dataset.select(camera)[chosen][camera], frames[chosen])


@pytest.mark.parametrize("version", VERSIONS)
def test_all_versions_read_equal(tmp_path, version):
    columns = write_lerobot(tmp_path, version)
    dataset, order = ud.open_dataset(tmp_path), np.random.default_rng(0).permutation(21)
    rows = dataset[order]
    assert frame_numbers(rows.pop(CAMERA)).tolist() == order.tolist()
    assert_same(rows, take(columns, order))
    assert dataset.space["action"].names == ("left", "right") and dataset.metadata["fps"] == 30
    assert dataset.episodes.metadata(1)["task"] == TASKS[1]
    part = ud.open_dataset(tmp_path, keys=["index", "observation.images.*"], episodes=[2, 0], split="train")[:]
    assert frame_numbers(part[CAMERA]).tolist() == part["index"].tolist() == [*range(12, 21), *range(7)]


@pytest.mark.parametrize("fps", [30, Fraction(30000, 1001)])
def test_fifty_episodes_in_one_file(tmp_path, fps):
    write_lerobot(tmp_path, "v3.0", np.random.default_rng(0).integers(20, 60, 50).tolist(), fps, per_file=50)
    dataset = ud.open_dataset(tmp_path)
    ends = np.concatenate([dataset.episodes.starts, dataset.episodes.starts + dataset.episodes.lengths - 1])
    assert frame_numbers(dataset[ends][CAMERA]).tolist() == ends.tolist()


def last_video(root):
    return sorted(root.rglob("*.mp4"))[-1]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_short_video_is_an_error_and_a_long_one_is_reported(tmp_path, version):
    write_lerobot(tmp_path, version)
    path = write_video(last_video(tmp_path), numbered_frames(6, 12))
    with pytest.raises(ud.CorruptDataError, match=rf"{path.name}.*6 frames.*needs 9"):
        ud.open_dataset(tmp_path)
    write_video(path, numbered_frames(11, 12))
    if version == "v3.0":
        edit_episodes(tmp_path, lambda rows: rows[2].update({f"videos/{CAMERA}/to_timestamp": 11 / 30}))
    with pytest.warns(ud.DataWarning, match="11 frames"):
        assert frame_numbers(ud.open_dataset(tmp_path)[:][CAMERA]).tolist() == list(range(21))


def edit_episodes(root, change):
    path = next(root.glob("meta/episodes*/*/*.parquet"), root / "meta/episodes.jsonl")
    is_table = path.suffix == ".parquet"
    rows = pq.read_table(path).to_pylist() if is_table else list(map(json.loads, path.read_text().splitlines()))
    change(rows)
    if is_table:
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("version", VERSIONS)
def test_rows_overrule_declared_lengths(tmp_path, version):
    write_lerobot(tmp_path, version)
    edit_episodes(tmp_path, lambda rows: (rows[0].update(length=8), rows[1].update(length=4)))
    with pytest.warns(ud.DataWarning, match="length of episodes 0, 1"):
        dataset = ud.open_dataset(tmp_path)
    assert dataset.episodes.lengths.tolist() == [7, 5, 9]
    assert frame_numbers(dataset[:][CAMERA]).tolist() == list(range(21))


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 123\n"
FAULTS = {
    "missing": lambda path: path.unlink(),
    "Git LFS": lambda path: path.write_bytes(LFS),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:900]),
}


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("pattern", ["videos/**/*.mp4", "data/**/*.parquet"])
@pytest.mark.parametrize("fault", FAULTS)
def test_incomplete_episodes_are_named_or_skipped(tmp_path, version, pattern, fault):
    write_lerobot(tmp_path, version)
    FAULTS[fault](path := sorted(tmp_path.glob(pattern))[-1])
    with pytest.raises(ud.UniframeError, match=rf"episodes 2 .*{path.name}.*{fault}.*skip"):
        ud.open_dataset(tmp_path)
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert frame_numbers(ud.open_dataset(tmp_path, missing="skip")[:][CAMERA]).tolist() == list(range(12))
    assert len(ud.open_dataset(tmp_path, episodes=[1])) == 5


def test_a_camera_with_no_files_is_left_out(tmp_path):
    write_lerobot(tmp_path)
    shutil.rmtree(tmp_path / "videos")
    with pytest.warns(ud.DataWarning, match="has no files"):
        assert CAMERA not in ud.open_dataset(tmp_path).keys()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"codebase_version": "v4.0"}, ud.UnknownFormatError, "v4.0"),
        ({"storage_format": "lance"}, ud.UnknownFormatError, "lance"),
        ({"data_path": "../{episode_index}.parquet"}, ud.CorruptDataError, "leaves"),
        ({"video_path": "{video_key.__class__}"}, ud.CorruptDataError, "unknown field"),
        ({"features": []}, ud.CorruptDataError, "features"),
    ],
)
def test_metadata_that_cannot_be_used_is_named(tmp_path, change, error, message):
    write_lerobot(tmp_path)
    edit_json(tmp_path / "meta/info.json", lambda info: info.update(change))
    with pytest.raises(error, match=rf"info\.json.*{message}"):
        ud.open_dataset(tmp_path)


def add_feature(root, key, feature, values=None):
    edit_json(root / "meta/info.json", lambda info: info["features"].update({key: feature}))
    for path in root.glob("data/*/*.parquet") if values else ():
        table = pq.read_table(path)
        pq.write_table(table.append_column(key, pa.array([values[row] for row in table["index"].to_pylist()])), path)


def test_image_and_depth_features(tmp_path, backend):
    write_lerobot(tmp_path, "v3.0", camera=False)
    colour = numbered_frames(21)
    depth = np.random.default_rng(0).choice([0, 1, 4095, 65535], (21, 6, 8)).astype(np.uint16)
    for key, frames, kind in (("colour", colour, "PNG"), ("mm", depth, "TIFF"), ("m", np.float32(depth / 1e3), "TIFF")):
        cells = [{"bytes": encode_image(frame, kind), "path": "gone.png"} for frame in frames]
        add_feature(tmp_path, key, {"dtype": "image", "shape": [*frames.shape[1:], 1][:3]}, cells)
    expected = {"colour": colour, "mm": depth[..., None], "m": np.float32(depth / 1e3)[..., None]}
    assert_same(ud.open_dataset(tmp_path, backend, keys=list(expected))[::-2], take(expected, slice(None, None, -2)))


def test_depth_video_gives_depth(tmp_path):
    write_lerobot(tmp_path, lengths=[4], camera=False)
    codes = np.random.default_rng(0).integers(0, 4096, (4, 64, 64)).astype(np.uint16)
    options = {"x265-params": "lossless=1:log-level=none"}
    path = tmp_path / "videos/chunk-000/depth/episode_000000.mp4"
    write_video(path, codes, "libx265", options, "gray12le", source="gray12le")
    add_feature(tmp_path, "depth", {"dtype": "video", "shape": [64, 64, 1], "info": {"is_depth_map": True}})
    codes = decode_in_order(path, "gray12le")  # x265 is not quite lossless on noise.
    expected = 1000 * (3.51 * (13.5 / 3.51) ** (codes / 4095) - 3.5)
    np.testing.assert_allclose(ud.open_dataset(tmp_path)[:]["depth"][..., 0], expected, 1e-6)


def test_a_view_with_no_camera_decodes_nothing(tmp_path, monkeypatch):
    write_lerobot(tmp_path)
    windows = ud.SliceStackBatch(ud.open_dataset(tmp_path).subset(episodes=[1, 2]), {CAMERA: [-1, 0], "action": [0, 1]})
    monkeypatch.setattr(_decoder.Decoder, "decode", None)
    assert windows.exclude(CAMERA)[:]["action"].shape == (14, 2, 2)
    with pytest.raises(TypeError):
        windows[0]
