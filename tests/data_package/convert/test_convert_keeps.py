"""A conversion or an export keeps what the source had, or says what it drops."""

import json
import warnings

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, edit_json, numbered_frames, objects, write_lerobot

import uniframe_data as ud
import uniframe_interface as ui

from ..formats.test_lerobot_pairing import set_columns

TARGETS = ["uniframe", "lerobot"]
MODALITY = {"state": {"arm": {"start": 0, "end": 3}}}


def annotated(root, tasks, robot="arm"):
    """Two episodes, with the tasks 0 and 1. The annotation of each row points at the task 2."""
    write_lerobot(root, "v3.0", [2, 1], camera=False)
    set_columns(root, **{"annotation.validity": [2, 2, 2]})
    pq.write_table(pa.table({"task_index": [0, 1, 2], "task": tasks}), root / "meta/tasks.parquet")
    edit_json(root / "meta/info.json", lambda info: info.update(robot_type=robot, licence="MIT"))
    (root / "meta/modality.json").write_text(json.dumps(MODALITY))
    return root


def assert_numbered(dataset, tasks, annotations):
    rows = dataset[:]
    listed = dataset.metadata["tasks"]
    assert rows["task"].tolist() == [listed[number] for number in rows["task_index"]] == list(tasks)
    assert [listed[number] for number in rows["annotation.validity"]] == list(annotations)
    assert rows["index"].tolist() == list(range(len(dataset)))
    count = len(dataset.episodes)
    assert rows["episode_index"].tolist() == np.repeat(range(count), dataset.episodes.lengths).tolist()
    assert [dataset.episodes.metadata(number)["episode_index"] for number in range(count)] == list(range(count))


@pytest.mark.parametrize("to", TARGETS)
def test_a_merge_of_merges_is_numbered_anew(tmp_path, to):
    first = annotated(tmp_path / "first", list("abx"))
    second = annotated(tmp_path / "second", list("cay"), robot="hand")
    ud.convert_dataset([first, second], tmp_path / "both", to=to)
    assert_numbered(ud.open_dataset(tmp_path / "both"), "aabcca", "xxxyyy")
    ud.convert_dataset([second, tmp_path / "both"], tmp_path / "all", to=to, drop_episodes=[2])
    merged = ud.open_dataset(tmp_path / "all")
    assert_numbered(merged, "ccabcca", "yyyxyyy")
    assert [merged.episodes.metadata(number)["robot_type"] for number in (0, 2, 3)] == ["hand", "arm", "hand"]


def test_a_combined_batch_is_a_merge_too(tmp_path):
    sources = [ud.open_dataset(annotated(tmp_path / tasks, list(tasks))) for tasks in ("abx", "cay")]
    with pytest.warns(ud.DataWarning, match="not 'annotation.validity'"):
        ud.convert_dataset(ud.CombinedBatch(sources), tmp_path / "copy")
    rows = ud.open_dataset(tmp_path / "copy")[:]
    assert rows["task_index"].tolist() == [0, 0, 1, 2, 2, 0] and rows["index"].tolist() == list(range(6))


def test_side_files_and_metadata_survive_a_round_trip(tmp_path):
    source = annotated(tmp_path / "source", list("abx"))
    (source / "README.md").write_text("About")
    (source / "meta/labels.csv").write_text("0,good")
    ud.convert_dataset(source, tmp_path / "native")
    ud.convert_dataset(tmp_path / "native", tmp_path / "back", to="lerobot")
    assert_numbered(ud.open_dataset(tmp_path / "back"), "aab", "xxx")
    assert json.loads((tmp_path / "back/meta/modality.json").read_text()) == MODALITY
    assert json.loads((tmp_path / "back/meta/info.json").read_text())["licence"] == "MIT"
    assert (tmp_path / "back/meta/labels.csv").read_text() == "0,good"
    with pytest.warns(ud.DataWarning, match="labels.csv.*stay behind"):
        ud.convert_dataset(source, tmp_path / "part", to="lerobot", episodes=[1])
    assert_numbered(ud.open_dataset(tmp_path / "part"), "b", "x")
    assert (tmp_path / "part/README.md").read_text() == "About" and not (tmp_path / "part/meta/labels.csv").exists()


def test_an_export_keeps_metadata_that_lerobot_has_no_place_for(tmp_path):
    with ud.DatasetWriter(tmp_path / "source", 10, metadata={"site": "lab"}) as writer:
        writer.add_episode({"action": np.zeros((2, 2))}, {"success": True, "goal": np.arange(3.0)})
    ud.convert_dataset(tmp_path / "source", tmp_path / "copy", to="lerobot")
    copy = ud.open_dataset(tmp_path / "copy")
    assert copy.metadata["site"] == "lab" and copy.episodes.metadata(0)["success"] is True
    assert_same(copy.episodes.metadata(0)["goal"], np.arange(3.0))


@pytest.fixture
def demos(tmp_path):
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for number in range(5):
            file[f"data/demo_{number}/actions"] = np.zeros((number + 1, 2), np.float32)
        file["mask/train"] = np.array([b"demo_0", b"demo_1", b"demo_4"])
        file["mask/valid"] = np.array([b"demo_2", b"demo_3"])
    return tmp_path / "demos.hdf5"


@pytest.mark.parametrize("to", TARGETS)
def test_splits_are_kept(tmp_path, demos, to):
    with pytest.warns(ud.DataWarning, match="only uniframe") if to == "lerobot" else warnings.catch_warnings():
        ud.convert_dataset(demos, tmp_path / "copy", to=to, fps=10, drop_episodes=[1])
    ud.convert_dataset(tmp_path / "copy", tmp_path / "again", episodes=[3, 2, 0])
    for name, split, lengths in [("copy", "train", [1, 5]), ("copy", "valid", [3, 4]), ("again", "train", [5, 1])]:
        assert ud.open_dataset(tmp_path / name, split=split).episodes.lengths.tolist() == lengths


def test_a_view_keeps_the_splits_of_its_source(tmp_path, demos):
    ud.convert_dataset(ud.open_dataset(demos).subset(episodes=[3, 2, 0]), tmp_path / "copy")
    for split, lengths in [("train", [1]), ("valid", [4, 3])]:
        assert ud.open_dataset(tmp_path / "copy", split=split).episodes.lengths.tolist() == lengths


def test_language_columns_are_exported_as_they_were(tmp_path):
    write_lerobot(tmp_path / "source", lengths=[2], camera=False)
    event = {"role": "user", "content": "stop", "style": "interjection", "camera": None, "tool_calls": ["{}"]}
    set_columns(tmp_path / "source", language_events=[[], [event]])
    ud.convert_dataset(tmp_path / "source", tmp_path / "copy", to="lerobot")
    assert pq.read_table(next(tmp_path.glob("copy/data/*/*")))["language_events"].to_pylist() == [[], [event]]


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize("option", ["vcodec", "split", "will_read"])
def test_an_option_without_effect_is_refused(tmp_path, to, option):
    with pytest.raises(TypeError, match=option):
        ud.convert_dataset(ud.from_arrays({"a": np.zeros(2)}), tmp_path / "copy", to=to, fps=1, **{option: "x"})
    assert not list(tmp_path.iterdir())


def test_the_description_of_an_export_is_true(tmp_path):
    points = np.random.default_rng(0).normal(size=(4, 3, 2))
    source = ud.from_arrays({"camera": numbered_frames(4), "points": points})
    with pytest.warns(ud.DataWarning, match="29.97 fps.*fps=30"):
        ud.convert_dataset(source, tmp_path / "a", to="lerobot", fps=29.97, storage={"camera": "video"})
    with pytest.warns(ud.DataWarning, match="no row is resampled"):
        ud.convert_dataset(tmp_path / "a", tmp_path / "b", to="lerobot", fps=30)
    for name, fps in [("a", 29.97), ("b", 30)]:
        info = json.loads((tmp_path / name / "meta/info.json").read_text())
        assert repr(info["fps"]) == repr(fps)
        np.testing.assert_allclose(ud.open_dataset(tmp_path / name)[:]["timestamp"], np.arange(4) / fps, 1e-6)
        with av.open(str(next((tmp_path / name).rglob("*.mp4")))) as video:
            assert info["features"]["camera"]["info"]["video.pix_fmt"] == next(video.decode(video=0)).format.name
    stats = json.loads((tmp_path / "a/meta/stats.json").read_text())["points"]
    np.testing.assert_allclose(stats["std"], points.std((0, 1)))
    np.testing.assert_allclose(stats["q90"], np.quantile(points, 0.9, (0, 1)))


def test_an_export_keeps_task_numbers_that_have_no_texts(tmp_path):
    rows = write_lerobot(tmp_path / "source", "v2.1", [2, 1], camera=False)
    for name in ("tasks", "episodes"):
        (tmp_path / f"source/meta/{name}.jsonl").unlink()
    with pytest.warns(ud.DataWarning) as caught:
        ud.convert_dataset(tmp_path / "source", tmp_path / "copy", to="lerobot")
    assert "'source.task_index'" in str(caught[-1].message)
    assert_same(ud.open_dataset(tmp_path / "copy")[:]["source.task_index"], rows["task_index"])


def test_an_export_keeps_spaces_and_metadata_under_lerobots_own_names(tmp_path):
    space = ui.DictSpace({"action": ui.BoxSpace(-1, 1, (2,), "float32", units="rad"), "gear": ui.DiscreteSpace(3)})
    rows = {"action": np.zeros((2, 2), np.float32), "gear": np.array([0, 2])}
    with ud.DatasetWriter(tmp_path / "source", fps=5, space=space) as writer:
        writer.add_episode(rows, {"task": 7, "tasks": ["reach", "lift"], "length": 0.35})
    with pytest.warns(ud.DataWarning, match=r"'source\.length'.*'source\.task'"):
        ud.convert_dataset(tmp_path / "source", tmp_path / "copy", to="lerobot")
    copy = ud.open_dataset(tmp_path / "copy").select("action", "gear")
    assert copy.space == space
    assert_same(copy[:], rows)
    metadata = copy.episodes.metadata(0)
    assert [metadata[name] for name in ("source.task", "tasks", "source.length")] == [7, ["reach", "lift"], 0.35]


def test_a_batch_is_chosen_from_as_a_path_is(tmp_path):
    source = ud.from_arrays({"obs": {"x": np.arange(3), "y": np.ones(3)}}, [1, 1, 1])
    ud.convert_dataset(source, tmp_path, keys=("obs", "x"), episodes=(2, 1, 0), drop_episodes={1})
    assert_same(ud.open_dataset(tmp_path)[:], {"obs": {"x": np.array([2, 0])}})


@pytest.mark.parametrize(
    ("more", "storage", "message"),
    [
        ({"note": objects(["fine", "\udc80"])}, None, "'note'.*not Unicode"),
        ({"language_events": objects(["[]", "{"])}, None, "'language_events' is not the JSON"),
        ({"timestamp": np.zeros(2)}, {"timestamp": "compressed"}, "'timestamp'.*takes no storage"),
    ],
)
def test_an_export_refuses_before_it_writes_a_row(tmp_path, monkeypatch, more, storage, message):
    monkeypatch.setattr(pq, "ParquetWriter", lambda *_, **__: pytest.fail("a table was begun"))
    source = ud.from_arrays({"n": np.arange(2), **more}, [1, 1])
    with pytest.raises(ValueError, match=message):
        ud.convert_dataset(source, tmp_path / "copy", to="lerobot", fps=1, storage=storage)
