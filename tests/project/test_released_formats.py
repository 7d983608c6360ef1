"""Data that an earlier release wrote. These fixtures are never written again."""

import json
import shutil

import numpy as np
import pytest
from every_storage import LENGTHS, STORAGE, check_steps, steps
from helpers import FIXTURES, numbered_frames
from user_storages import OwnRows

import uniframe_data as ud


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(FIXTURES / "format-1.zip", tmp_path)
    return tmp_path


def test_format_1_opens_whole(format_1):
    dataset = ud.open_dataset(format_1, allow_pickle=True)
    assert dataset.episodes.lengths.tolist() == LENGTHS and set(STORAGE) < set(dataset.space)
    assert (dataset.metadata["robot"], dataset.metadata["fps"]) == ("arm", 30)
    assert dataset.episodes.metadata(2)["gain"].tolist() == [0.5, 2]
    check_steps(dataset[:], 0, sum(LENGTHS))
    assert ud.verify_dataset(format_1) == []


def test_format_1_takes_appends(format_1):
    with ud.DatasetWriter(format_1, mode="append") as writer:
        writer.add_episode(steps(sum(LENGTHS), 4))
    check_steps(ud.open_dataset(format_1, allow_pickle=True)[:], 0, sum(LENGTHS) + 4)


@pytest.mark.parametrize("storage", ["tensor", "compressed", "image", "hdf5", "video"])
def test_a_saved_buffer_of_format_1_goes_on(tmp_path, storage):
    """300 steps went into a ring of 290, the last episode is open, and step 50 has nearly all the priority."""
    shutil.unpack_archive(FIXTURES / "replay-1.zip", tmp_path)
    buffer, frames = ud.ReplayBuffer.load(tmp_path / storage), numbered_frames(302, size=(16, 24))
    for rows in (buffer[:], ud.open_dataset(tmp_path / storage)[:]):
        assert rows["n"].tolist() == list(range(10, 300))
        for key, expected in (("obs", frames[10:300]), ("next_obs", frames[11:301])):
            assert np.abs(rows[key] - expected.astype(int)).mean((1, 2, 3)).max() <= 10 * (storage == "video")
    assert buffer.sample(20)["n"].tolist() == [50] * 20
    buffer.add(obs=frames[300], next_obs=frames[301], n=300, terminated=False)
    assert buffer.episodes.lengths.tolist() == [269, 21]


@pytest.fixture
def format_2(tmp_path):
    """scripts/write_format_2_fixture.py shows what it holds."""
    shutil.unpack_archive(FIXTURES / "format-2.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["edited", "compacted"])
def test_an_edited_dataset_of_format_2_opens_whole_and_takes_appends(format_2, name):
    dataset = ud.open_dataset(format_2 / name)
    kept = [*range(2, 8), *range(20, 30)]
    rows = dataset[:]
    assert dataset.episodes.lengths.tolist() == [6, 4, 6]
    assert [dataset.episodes.metadata(episode)["task"] for episode in range(3)] == ["pull", "push", "push"]
    assert rows["n"].tolist() == kept and rows["twice"].tolist() == [2 * n for n in kept]
    assert (rows["wrist"] == np.reshape(kept, (-1, 1, 1, 1))).all()
    assert rows["subtask"].tolist() == ["grasp" if n in (4, 5) else "" for n in kept]
    assert ud.verify_dataset(format_2 / name) == []
    with ud.DatasetWriter(format_2 / name, mode="append") as writer:
        writer.add_episode(dataset[:2])
    assert ud.open_dataset(format_2 / name)[:]["n"].tolist() == [*kept, 2, 3]


def test_the_revisions_of_format_2_open(format_2):
    assert ud.open_dataset(format_2 / "edited", revision=0)[:]["n"].tolist() == list(range(30))


def test_channels_of_format_2_open(format_2):
    channels = ud.open_channels(format_2 / "channels")
    assert channels["fast"][:]["force"].tolist() == [tick / 2 for tick in range(12)]
    assert channels["slow"][:]["label"].tolist() == ["tick 0", "tick 4", "tick 8"]
    assert channels["slow"][:]["time_ns"].tolist() == [0, 4000, 8000]


def test_saved_buffers_of_format_2_go_on(format_2):
    for name in ("roles", "own storage"):
        assert json.loads((format_2 / name / "replay.json").read_text())["version"] == 2
    buffer = ud.ReplayBuffer.load(format_2 / "roles")
    assert buffer.episodes.lengths.tolist() == [4, 6]
    assert buffer[:]["next_hidden"][:, 0].tolist() == list(range(3, 13))
    rows = buffer.sample(64)
    assert rows["gain"].tolist() == [1 if step in (5, 11) else 1.5 for step in rows["hidden"][:, 0]]
    ud.register_storage("own rows", OwnRows)
    buffer = ud.ReplayBuffer.load(format_2 / "own storage")
    buffer.add(n=12)
    assert buffer[:]["n"].tolist() == list(range(3, 13))
