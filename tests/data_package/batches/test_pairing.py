"""Which action and reward `transitions` gives to which observation. Each action is added to the observation."""

import json

import h5py
import numpy as np
import pytest

import uniframe_data as ud

OBS = np.float32([[0], [1], [3], [7]])
ARRIVING = {"observation": OBS, "action": np.float32([[0], [1], [2], [4]]), "reward": np.float32([0, 10, 20, 40])}
EXPECTED = [(0, 1, 10, 1), (1, 2, 20, 3), (3, 4, 40, 7)]
IS_FIRST, IS_LAST = np.arange(4) == 0, np.arange(4) == 3


def listed(batch, **options):
    rows = batch.transitions(**options)[:]
    return list(zip(*(rows[key].ravel().tolist() for key in ("obs", "action", "reward", "next_obs")), strict=True))


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("20240101T000000_0_3.npz", {"discount": np.ones(4)}),
        ("episode_000000_3.npz", {"discount": np.ones(4)}),
        ("20240101T000000-ab-4.npz", {"is_first": IS_FIRST, "is_terminal": IS_LAST}),
        ("20240101T000000F1-a-b-4.npz", {"is_first": IS_FIRST, "action": np.float32([[1], [2], [4], [0]])}),
    ],
    ids=["DrQ-v2", "ExORL", "DreamerV2", "DreamerV3"],
)
def test_a_dummy_first_step_in_the_source_and_in_its_copy(tmp_path, name, more):
    np.savez(tmp_path / name, **ARRIVING | more)
    dataset = ud.open_dataset(tmp_path / name)
    ud.convert_dataset(dataset, tmp_path / "copy")
    for batch in (dataset, dataset.cache(), ud.open_dataset(tmp_path / "copy")):
        assert listed(batch) == EXPECTED
    assert listed(dataset.transitions()) == EXPECTED
    assert dataset.transitions()[:]["terminated"].tolist() == [False, False, "is_terminal" in more]


def test_first_actions_that_may_be_dummies(tmp_path):
    for number in range(2):
        np.savez(tmp_path / f"{number}.npz", **ARRIVING)
    with pytest.warns(ud.DataWarning, match="dummy.*pairing='arriving' or 'leaving'"):
        ud.open_dataset(tmp_path).transitions()
    arriving, leaving = (ud.open_dataset(tmp_path, pairing=pairing) for pairing in ("arriving", "leaving"))
    assert listed(arriving) == EXPECTED * 2
    assert listed(leaving) == [(0, 0, 0, 1), (1, 1, 10, 3), (3, 2, 20, 7)] * 2
    combined = ud.CombinedBatch([arriving, leaving])
    assert listed(combined) == listed(arriving) + listed(leaving)
    with pytest.raises(ValueError, match="different ways"):
        combined.subset(episodes=[0]).transitions()
    assert combined.transitions().subset(episodes=[0])[:]["action"].ravel().tolist() == [1, 2, 4]
    with pytest.raises(ValueError, match="pairing is one of"):
        ud.open_dataset(tmp_path, pairing="late")


@pytest.mark.parametrize("is_replayed", [False, True])
def test_libero(tmp_path, is_replayed):
    actions = np.float64([[1], [2], [4], [8]])
    after = np.cumsum(actions, 0)
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["data/demo_0/actions"] = actions
        file["data/demo_0/obs/joint_states"] = after - actions * is_replayed
        file["data/demo_0/states"] = np.hstack([actions * 0, after - actions])
        file["data"].attrs.update(problem_info=json.dumps({}), bddl_file_name="a.bddl")
    dataset = ud.open_dataset(tmp_path / "a.hdf5")
    for key in ("obs/joint_states", "states"):
        rows = dataset.transitions(obs=key, reward=0)[:]
        assert len(rows["action"]) == 3 and ((rows["next_obs"] - rows["obs"])[:, -1:] == rows["action"]).all()


def test_a_reward_on_the_last_step(tmp_path):
    rows = {"observation": OBS, "action": np.float32([[1], [2], [4], [8]]), "is_first": IS_FIRST, "is_last": IS_LAST}
    sparse = ud.from_arrays(rows | {"is_terminal": IS_LAST, "reward": np.float32(IS_LAST)})
    assert listed(sparse) == [(0, 1, 0, 1), (1, 2, 0, 3), (3, 4, 1, 7)]
    assert listed(sparse, keep_terminal=True)[2:] == [(3, 4, 0, 7), (7, 8, 1, 0)]
    assert sparse.transitions(keep_terminal=True)[:]["terminated"].tolist() == IS_LAST.tolist()
    np.savez(tmp_path / "dense.npz", **rows, is_terminal=IS_LAST, reward=ARRIVING["reward"])
    with pytest.warns(ud.DataWarning, match="has a reward.*pairing='reward_arriving'"):
        ud.open_dataset(tmp_path).transitions()
    assert listed(ud.open_dataset(tmp_path, pairing="reward_arriving")) == EXPECTED


def test_no_sum_runs_past_a_termination_inside_an_episode():
    numbers = np.arange(6, dtype=np.float32)
    rows = {
        "obs": numbers,
        "next_obs": numbers + 1,
        "action": numbers,
        "reward": numbers * 0 + 1,
        "dones": numbers == 2,
    }
    steps = ud.from_arrays(rows).transitions()
    assert steps.episodes.lengths.tolist() == [3, 3] and steps[:]["terminated"].tolist() == rows["dones"].tolist()
    buffer = ud.ReplayBuffer(10, n_step=4, gamma=1.0, seed=0)
    buffer.extend(steps)
    drawn = buffer.sample(64)
    assert (drawn["reward"] == 3 - drawn["obs"] % 3).all()


def test_a_done_at_a_time_limit_is_no_termination():
    numbers = np.arange(4.0)
    rows = {"state": numbers, "next_state": numbers + 1, "acts": numbers, "rews": numbers}
    found = ud.from_arrays(rows | {"dones": numbers % 2 == 1, "timeouts": numbers == 3}, [2, 2]).transitions()[:]
    assert found["terminated"].tolist() == [False, True, False, False]
    assert found["next_obs"].tolist() == [1, 2, 3, 4] and found["reward"].tolist() == [0, 1, 2, 3]
