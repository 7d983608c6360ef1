"""Each remedy that the LeRobot reader, a conversion or an export suggests gives the right data."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CAMERA, assert_same, edit_json, frame_numbers, numbered_frames, objects, write_lerobot

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("error::uniframe_data.DataWarning")


def exported(source, root, **options):
    ud.convert_dataset(source, root, to="lerobot", **options)
    return ud.open_dataset(root)


def test_a_column_that_some_episodes_lack(tmp_path):
    rows = write_lerobot(tmp_path, "v2.1", [3, 2, 4], camera=False)
    path = tmp_path / "data/chunk-000/episode_000001.parquet"
    pq.write_table(pq.read_table(path).drop_columns(["action"]), path)
    with pytest.warns(ud.DataWarning, match='name it in keys= and pass missing="skip"'):
        assert "action" not in ud.open_dataset(tmp_path).keys()
    with pytest.warns(ud.DataWarning, match="skipped"):
        dataset = ud.open_dataset(tmp_path, keys=["action"], missing="skip")
    assert_same(dataset[:]["action"], rows["action"][rows["episode_index"] != 1])


@pytest.mark.parametrize("to", ["uniframe", "lerobot"])
def test_incomplete_episodes_are_skipped_by_a_conversion(tmp_path, to):
    write_lerobot(tmp_path / "source", "v2.1", [3, 2, 4])
    next((tmp_path / "source").rglob("episode_000001.mp4")).unlink()
    with pytest.raises(ud.MissingFileError, match='pass missing="skip"'):
        ud.convert_dataset(tmp_path / "source", tmp_path / "copy", to=to)
    with pytest.warns(ud.DataWarning, match="skipped"):
        ud.convert_dataset(tmp_path / "source", tmp_path / "copy", to=to, missing="skip")
    assert frame_numbers(ud.open_dataset(tmp_path / "copy")[:][CAMERA]).tolist() == [0, 1, 2, 5, 6, 7, 8]


def test_a_split_is_chosen_where_the_source_is_opened(tmp_path):
    source = tmp_path / "source"
    rows = write_lerobot(source, "v3.0", [3, 2, 4], camera=False)
    edit_json(source / "meta/info.json", lambda info: info.update(splits={"train": "0:2", "valid": "2:3"}))
    with pytest.raises(TypeError, match="need a path as the source"):
        ud.convert_dataset(ud.open_dataset(source), tmp_path / "one", split="valid")
    assert_same(exported(source, tmp_path / "one", split="valid")[:]["action"], rows["action"][5:])

    with pytest.raises(TypeError, match="pass it to open_dataset instead"):
        ud.convert_dataset([ud.open_dataset(source), source], tmp_path / "two", split="valid")
    twice = exported([ud.open_dataset(source, split="valid")] * 2, tmp_path / "two")
    assert_same(twice[:]["action"], np.tile(rows["action"][5:], (2, 1)))

    ud.convert_dataset(source, tmp_path / "three")
    assert_same(ud.open_dataset(tmp_path / "three", split="valid")[:]["action"], rows["action"][5:])


@pytest.mark.parametrize(("rate", "remedy"), [(None, "pass fps to choose"), (29.97, "fps=30 states one")])
def test_a_rate_is_stated(tmp_path, rate, remedy):
    source = ud.from_arrays({"n": np.arange(4)})
    source.metadata = {"fps": rate}
    with pytest.warns(ud.DataWarning, match=remedy):
        exported(source, tmp_path / "first")
    rows = exported(source, tmp_path / "second", fps=30)[:]
    assert rows["n"].tolist() == [0, 1, 2, 3]
    assert_same(rows["timestamp"], (np.arange(4) / 30).astype(np.float32))


def test_video_is_encoded_anew_for_quick_seeking(tmp_path):
    with ud.DatasetWriter(tmp_path / "source", fps=30, storage={"cam": "video"}) as writer:
        writer.add_episode({"cam": numbered_frames(20).repeat(2, 1)})
    with pytest.warns(ud.DataWarning, match="video:codec=av1"):
        exported(tmp_path / "source", tmp_path / "copied")
    encoded = exported(tmp_path / "source", tmp_path / "encoded", storage={"cam": ud.VideoStorage.spec(codec="av1")})
    assert frame_numbers(encoded[:]["cam"][:, ::2]).tolist() == list(range(20))


@pytest.mark.parametrize("values", [np.array([1j, 2j]), objects([np.ones(1), np.ones(2)])])
def test_a_key_that_cannot_be_held_is_left_out(tmp_path, values):
    source = ud.from_arrays({"odd": values, "n": np.arange(2)})
    with pytest.raises(ValueError, match=r"'odd'.*leave it out"):
        exported(source, tmp_path, fps=1)
    assert exported(source.exclude("odd"), tmp_path, fps=1)[:]["n"].tolist() == [0, 1]


def test_a_key_that_cannot_be_held_is_cast(tmp_path):
    source = ud.from_arrays({"z": np.array([1j, 2j])})
    with pytest.raises(ValueError, match="cast it"):
        exported(source, tmp_path, fps=1)
    assert exported(source.map(lambda rows: {"z": rows["z"].imag}), tmp_path, fps=1)[:]["z"].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["a.b", "language_events"])
def test_a_key_is_renamed(tmp_path, name):
    source = ud.from_arrays({"a": {"b": np.arange(2)}, name: objects(["left", "right"])})
    with pytest.raises(ValueError, match=r"rename it with ui\.Rename"):
        exported(source, tmp_path, fps=1)
    rows = exported(source.map(ui.Rename({name: "side"})), tmp_path, fps=1)[:]
    assert rows["a.b"].tolist() == [0, 1] and rows["side"].tolist() == ["left", "right"]


def test_the_keys_of_transitions_are_named(tmp_path):
    source = ud.from_arrays({"seen": {"x": np.arange(4.0)}, "moved": np.arange(4.0) + 10})
    source.metadata = {"transition_keys": {"obs": "seen", "action": "moved"}}
    with pytest.warns(ud.DataWarning, match=r"name them in transitions\(\)"):
        dataset = exported(source, tmp_path, fps=1)
    rows = dataset.transitions(obs="seen.x", action="moved", reward=0.0)[:]
    assert rows["action"].tolist() == [10, 11, 12] and rows["next_obs"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("to", ["uniframe", "lerobot"])
def test_a_source_that_was_edited_goes_to_another_path(tmp_path, to):
    def convert(values, name):
        with h5py.File(tmp_path / "source.h5", "w") as file:
            file["data/demo_0/actions"] = values
        ud.convert_dataset(tmp_path / "source.h5", tmp_path / name, to=to, fps=1)
        return ud.open_dataset(tmp_path / name)[:]["actions"].tolist()

    assert convert([1, 2, 3], "copy") == [1, 2, 3]
    with pytest.raises(ud.UniframeError, match=r"choose (another path|a new or empty directory)"):
        convert([1, 9, 3], "copy")
    assert convert([1, 9, 3], "other") == [1, 9, 3]
    assert ud.open_dataset(tmp_path / "copy")[:]["actions"].tolist() == [1, 2, 3]
