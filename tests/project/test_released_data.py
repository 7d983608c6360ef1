"""Everything that the first release stored opens whole, and goes on. The fixture is never written again."""

import json
import pickle
import shutil

import numpy as np
import pytest
import released_data as recipes
from every_storage import check_steps, steps
from helpers import FIXTURES, assert_same
from released_data import ADDED_STEPS, BUFFERS, CAPACITY, PICKLED, STANDALONE, STORED_ROWS

import uniframe_data as ud
import uniframe_interface as ui


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A test that changes a part works on a copy of it."""
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(FIXTURES / "release-0.1.zip", folder)
    return folder


def arrays(path):
    with np.load(path) as file:
        return dict(file)


def assert_close(rows, expected):
    assert rows.keys() == expected.keys()
    for key, values in expected.items():
        assert rows[key].dtype == values.dtype, key
        np.testing.assert_allclose(rows[key], values, rtol=1e-6, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("key", STANDALONE)
def test_a_storage_reads_and_takes_more_rows(released, tmp_path, key):
    kind = STANDALONE[key][0]
    path = shutil.copytree(released / "storages" / key, tmp_path / key)
    storage = kind.load(path, allow_pickle=True)
    assert isinstance(storage, kind)
    check_steps({key: ud.StorageBatch(storage)[:]}, 0, STORED_ROWS)
    storage.append(steps(STORED_ROWS, 3)[key])
    storage.flush()
    check_steps({key: ud.StorageBatch(kind.load(path, allow_pickle=True))[:]}, 0, STORED_ROWS + 3)


def test_a_dict_storage_reads_and_takes_more_rows(released, tmp_path):
    path = shutil.copytree(released / "storages" / "dict", tmp_path / "dict")
    storage = ud.DictStorage.load(path)
    storage.append({key: steps(STORED_ROWS, 3)[key] for key in recipes.DICT_KEYS})
    storage.flush()
    rows = ud.StorageBatch(ud.DictStorage.load(path))[:]
    assert set(rows) == set(recipes.DICT_KEYS)
    check_steps(rows, 0, STORED_ROWS + 3)


def test_a_converted_dataset_keeps_its_last_observations(released):
    transitions = ud.open_dataset(released / "converted").transitions()[:]
    assert transitions["obs"].ravel().tolist() == [0, 1, 2, 100, 101, 102, 103, 104]
    assert transitions["next_obs"].ravel().tolist() == [1, 2, 3, 101, 102, 103, 104, 105]
    assert transitions["reward"].tolist() == [0, 1, 2, 0, 1, 2, 3, 4]
    assert ud.verify_dataset(released / "converted") == []


def test_a_converted_dataset_takes_more_episodes(released, tmp_path):
    path = shutil.copytree(released / "converted", tmp_path / "converted")
    before = ud.open_dataset(path)[:]
    with ud.DatasetWriter(path, mode="append") as writer:
        writer.add_episode({key: values[:3] for key, values in before.items()})
    dataset = ud.open_dataset(path)
    assert dataset.episodes.lengths.tolist() == [3, 5, 3]
    assert_same(dataset[:], {key: np.concatenate([values, values[:3]]) for key, values in before.items()})


def check_that_it_goes_on(buffer, folder, name):
    options, is_large = BUFFERS[name]
    envs = options.get("num_envs") or 1
    times = np.arange(ADDED_STEPS - CAPACITY // envs, ADDED_STEPS)
    assert buffer[:]["n"].tolist() == [time + 100 * env for env in range(envs) for time in times]
    assert_same(buffer[:], arrays(folder / f"{name}-rows.npz"))
    assert_close(buffer.sample(16), arrays(folder / f"{name}-sample.npz"))
    buffer.add(**recipes.step(ADDED_STEPS, options.get("num_envs"), is_large))
    assert buffer[:]["n"].tolist() == [time + 1 + 100 * env for env in range(envs) for time in times]


@pytest.mark.parametrize("name", BUFFERS)
def test_a_saved_buffer_gives_the_sample_that_it_would_have(released, tmp_path, name):
    folder = released / "buffers"
    path = shutil.copytree(folder / name, tmp_path / name)
    sampler = recipes.Newest() if name == "own_sampler" else None
    assert_same(ud.open_dataset(path)[:], arrays(folder / f"{name}-rows.npz"))
    buffer = ud.ReplayBuffer.load(path, sampler=sampler)
    check_that_it_goes_on(buffer, folder, name)
    buffer.save(path)
    assert_same(ud.ReplayBuffer.load(path, sampler=sampler)[:], buffer[:])


def test_a_saved_shared_buffer_is_shared_again(released):
    buffer = ud.SharedReplayBuffer.load(released / "buffers" / "shared")
    assert isinstance(buffer, ud.SharedReplayBuffer)
    assert_same(buffer[:], arrays(released / "buffers" / "shared-rows.npz"))


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickled_buffer_gives_the_sample_that_it_would_have(released, name):
    folder = released / "buffers"
    check_that_it_goes_on(pickle.loads((folder / f"{name}.pickle").read_bytes()), folder, name)


def test_a_buffer_that_was_saved_empty_keeps_its_settings(released):
    buffer = ud.ReplayBuffer.load(released / "buffers" / "empty")
    for time in range(3):
        buffer.add(**recipes.step(time, is_large=True))
    assert buffer.capacity == CAPACITY
    assert "discount" in buffer.sample(2)
    assert_same(buffer[:]["obs"], recipes.observation(np.arange(3), is_large=True))


def test_a_pickled_buffer_of_stable_baselines3(released):
    pytest.importorskip("stable_baselines3")
    buffer = pickle.loads((released / "buffers" / "sb3.pickle").read_bytes())
    rows = recipes.step(10, 1)
    buffer.add(rows["obs"], rows["next_obs"], rows["n"], rows["reward"], rows["terminated"], [{}])
    sample = buffer.sample(500)
    assert buffer.size() == 11
    assert set(sample.actions.ravel().tolist()) == set(range(11))
    assert sample.observations[:, :1].tolist() == sample.actions.tolist() == sample.rewards.tolist()


@pytest.mark.parametrize("name", recipes.transforms())
def test_a_saved_transform_gives_what_it_gave(released, name):
    folder = released / "transforms"
    from_json = ui.Transform.from_json(json.loads((folder / f"{name}.json").read_text()))
    unpickled = pickle.loads((folder / f"{name}.pickle").read_bytes())
    for transform in (from_json, unpickled):
        assert_close(recipes.flat(transform(recipes.transform_input())), arrays(folder / f"{name}.npz"))


@pytest.mark.parametrize("name", recipes.LOADERS)
def test_a_loader_resumes_from_a_saved_state(released, name):
    loader = recipes.new_loader(name)
    loader.load_state_dict(pickle.loads((released / "loaders" / f"{name}.pickle").read_bytes()))
    assert_same(np.concatenate([rows["n"] for rows in loader]), np.load(released / "loaders" / f"{name}.npy"))
