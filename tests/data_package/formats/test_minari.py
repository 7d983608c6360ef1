"""Minari's tables with the infos and the metadata that collectors leave."""

import json

import numpy as np
import pytest

import uniframe_data as ud
from uniframe_data.formats import opened_from

spaces = pytest.importorskip("gymnasium.spaces")
pytest.importorskip("minari")

OBSERVATIONS = np.arange(18, dtype=np.float32).reshape(3, 2, 3)


def write(folder, data_format, *infos):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.new(folder / "data", spaces.Box(0, 99, (2, 3)), spaces.Text(9), data_format=data_format)
    steps = {"actions": ["a", "bc"], "rewards": [1.0, 2.0], "terminations": [False, True], "truncations": [False] * 2}
    storage.update_episodes(EpisodeBuffer(observations=OBSERVATIONS, infos=info, **steps) for info in infos)
    return folder


def edit_metadata(folder, edit):
    file = folder / "data/metadata.json"
    metadata = json.loads(file.read_text())
    edit(metadata)
    file.write_text(json.dumps(metadata))


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2, 3], [None, 2, 3]),
        ([[1], [2], [3]], [[1], [2, 2], [3]]),
        ([1, 2, 3], ["a", "b", "c"]),
        (np.zeros((3, 2, 3)), np.zeros((3, 3, 2))),
        ([b"x"] * 3, [b"x"] * 3),
    ],
)
def test_an_odd_info_costs_only_itself(tmp_path, data_format, first, second):
    write(tmp_path, data_format, *({"odd": odd, "pairs": [[1, 2], [3, 4], [5, 6]]} for odd in (first, second)))
    with pytest.warns(ud.DataWarning, match="'infos/odd' is left out"):
        rows = ud.open_dataset(tmp_path)[:]
    assert list(rows["infos"]) == ["pairs"]
    assert rows["infos"]["pairs"].tolist() == [[1, 2], [3, 4]] * 2
    assert rows["actions"].tolist() == ["a", "bc"] * 2


def test_tables_without_a_stated_format(tmp_path):
    edit_metadata(write(tmp_path, "arrow", {"n": [1, 2, 3]}), lambda metadata: metadata.pop("data_format"))
    assert np.array_equal(ud.open_dataset(tmp_path)[:]["observations"], OBSERVATIONS[:2])


@pytest.mark.parametrize(
    "space", [{"type": "Graph"}, {"type": "Box", "dtype": "float32", "shape": [5], "low": 0, "high": 1}]
)
def test_a_space_that_does_not_describe_the_rows(tmp_path, space):
    write(tmp_path, "arrow", {"n": [1, 2, 3]})
    edit_metadata(tmp_path, lambda metadata: metadata.update(observation_space=json.dumps(space)))
    with pytest.warns(ud.DataWarning, match="'observations'"):
        assert np.array_equal(ud.open_dataset(tmp_path)[:]["observations"], OBSERVATIONS[:2].reshape(2, 6))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_chosen_episodes_keep_their_numbers(tmp_path, data_format):
    write(tmp_path, data_format, {}, {}, {})
    assert opened_from(ud.open_dataset(tmp_path, episodes=[2])).positions.tolist() == [2]
