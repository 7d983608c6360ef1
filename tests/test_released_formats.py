"""Data that an earlier release wrote. These fixtures are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from every_storage import LENGTHS, STORAGE, check_steps, steps
from helpers import numbered_frames

import uniframe_data as ud

FIXTURES = Path(__file__).parent / "fixtures"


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
