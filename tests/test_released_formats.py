"""Data that an earlier release wrote. These fixtures are never written again."""

import shutil
from pathlib import Path

import pytest
from every_storage import LENGTHS, STORAGE, check_steps, steps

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
