"""Keys under the user's own names, further `next_X` keys, large steps, and a first use without a compiled cache."""

import multiprocessing
import os
import pickle
import signal
import sys
import time

import numpy as np
import pytest
from helpers import assert_same, frame_numbers, numbered_frames, run_python

import uniframe_data as ud
import uniframe_interface as ui

ROLES = {"obs": "state", "next_obs": "state2", "terminated": "d", "truncated": "cut", "reward": "r"}


def steps(count=50, envs=2, size=200):
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(count + 1, envs, size)).astype(np.float32)
    flags = {key: rng.random((count, envs)) < 0.1 for key in ("terminated", "truncated")}
    return {"obs": obs[:-1], "next_obs": obs[1:], "reward": rng.normal(size=(count, envs)), **flags}


def renamed(rows):
    return {ROLES.get(key, key): values for key, values in rows.items()}


@pytest.mark.parametrize("kind", [ud.ReplayBuffer, ud.SharedReplayBuffer])
@pytest.mark.parametrize("options", [{"n_step": 3}, {"frame_stack": 3, "storage": "compressed"}], ids=str)
def test_roles_change_nothing_but_the_names(tmp_path, kind, options):
    usual, own = (kind(60, 2, seed=0, roles=roles, **options) for roles in (None, ROLES))
    usual.extend(**steps())
    own.extend(**renamed(steps()))
    own.save(tmp_path)
    assert own.nbytes == usual.nbytes and own.episodes.lengths.tolist() == usual.episodes.lengths.tolist()
    expected = renamed(usual.sample(50))
    assert_same(own.sample(50), expected)
    assert_same(kind.load(tmp_path).sample(50), expected)
    sums = [ud.Sampling(each.select(*each.keys()), seed=0, n_step=2).sample(30) for each in (own, usual)]
    assert_same(sums[0], renamed(sums[1]))
    assert ud.open_dataset(tmp_path).metadata["roles"] == ROLES


def test_bad_roles_and_record_with_roles():
    for roles in ({"observation": "x"}, {"obs": "reward"}):
        with pytest.raises(ValueError, match="roles="):
            ud.ReplayBuffer(10, roles=roles)
    gym = pytest.importorskip("gymnasium")
    from uniframe_data.integrations.gymnasium import record

    buffer = ud.ReplayBuffer(10, roles={"obs": "observation"})
    env = record(gym.make("CartPole-v1"), buffer)
    env.reset(seed=0)
    env.step(0)
    assert {"observation", "next_observation"} < set(buffer.keys())


@pytest.mark.parametrize("kind", [ud.ReplayBuffer, ud.SharedReplayBuffer])
@pytest.mark.parametrize("has_obs", [True, False])
def test_a_large_next_key_is_stored_once_and_can_be_written(tmp_path, kind, has_obs):
    rows = steps(300, size=3)
    rows = rows if has_obs else {"terminated": rows["terminated"]}
    hidden = np.random.default_rng(1).normal(size=(301, 2, 512)).astype(np.float32)
    rows |= {"hidden": hidden[:-1].copy(), "next_hidden": hidden[1:]}
    rows["hidden"][250::10] = 0  # That begins no episode.
    buffer, plain = kind(400, 2), ud.ReplayBuffer(400, 2)
    buffer.extend(**rows)
    plain.extend(**{key.replace("next_hidden", "other"): values for key, values in rows.items()})
    assert buffer.nbytes < 0.65 * plain.nbytes and buffer.episodes.lengths.tolist() == plain.episodes.lengths.tolist()
    buffer.save(tmp_path)
    rng = np.random.default_rng(2)
    for name in ("hidden", "next_hidden", "hidden"):
        ids = rng.integers(150, 600, 300)
        values = rng.normal(size=(300, 512)).astype(np.float32)
        buffer.update(ids, **{name: values})
        plain.update(ids, **{name.replace("next_hidden", "other"): values})
    buffer.save(tmp_path)
    for copy in (buffer, kind.load(tmp_path), ud.open_dataset(tmp_path)):
        assert_same(copy[:], {key.replace("other", "next_hidden"): values for key, values in plain[:].items()})
    buffer.extend(**rows)
    assert_same(buffer.select("hidden")[:]["hidden"], rows["hidden"][100:].swapaxes(0, 1).reshape(400, 512))


def test_thousands_of_envs_from_a_tensordict():
    torch = pytest.importorskip("torch")
    tensordict = pytest.importorskip("tensordict")
    rows = steps(6, 4096, 20)
    buffer = ud.ReplayBuffer(4 * 4096, 4096, backend="torch")
    for time_step in range(6):
        step = {key: torch.tensor(values[time_step]) for key, values in rows.items()}
        step["obs"] = step["obs"].T.contiguous().T
        buffer.add(**tensordict.TensorDict(step, [4096]))
        step["next_obs"].zero_()
    assert_same(
        buffer[:], {key: values[2:].swapaxes(0, 1).reshape(-1, *values.shape[2:]) for key, values in rows.items()}
    )
    assert len(buffer.episodes) == 4096 + (rows["terminated"] | rows["truncated"])[2:-1].sum()


def test_a_large_step_is_checked_and_cast_as_a_small_one_is():
    rows = steps(4, 4096, 20)
    first, second, third = ({key: values[time] for key, values in rows.items()} for time in range(3))
    buffer = ud.ReplayBuffer(4 * 4096, 4096)
    buffer.add(**first)
    for bad in ({"obs": second["obs"][:, 1:]}, {"obs": second["obs"][1:]}, {"obs": "text"}, {"other": second["obs"]}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            buffer.add(**second | bad)
    assert len(buffer) == 4096
    buffer.add(**second | {"obs": second["obs"].astype(">f4")})
    buffer.add(np.arange(4096) == 4095, **third)
    assert len(buffer) == 2 * 4096 + 1
    assert_same(buffer[-3:], {key: values[:3, -1] for key, values in rows.items()})


def add_frames(buffer, first):
    frames = numbered_frames(2001, first)
    for number in range(2000):
        buffer.add(obs=frames[number], next_obs=frames[number + 1], n=first + number)


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills")
def test_compressed_frames_in_shared_memory_outlast_killed_writers():
    frame = ui.BoxSpace(0, 255, (48, 96, 3), "uint8")
    space = ui.DictSpace({"obs": frame, "next_obs": frame, "n": ui.BoxSpace(shape=(), dtype="int64")})
    buffer = ud.SharedReplayBuffer(300, space=space, frame_stack=2, storage="compressed")
    assert pickle.loads(pickle.dumps(buffer)) is buffer
    add_frames(buffer, 0)
    for turn in range(15):
        newest = buffer.sample(200)["index"].max()
        writer = multiprocessing.get_context("spawn" if turn == 0 else "fork").Process(
            target=add_frames, args=(buffer, turn)
        )
        writer.start()
        while buffer.sample(20)["index"].max() < newest + 30:
            time.sleep(0.001)
        time.sleep(0.0003 * turn)
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
        rows = buffer[:]
        assert (frame_numbers(rows["obs"][:, 1]) == rows["n"]).all() and len(buffer) >= 299
        assert (frame_numbers(rows["next_obs"]) == rows["n"][:, None] + [0, 1]).all()
    assert buffer.nbytes < 0.3 * 300 * frame.row_bytes


FIRST_USE = """
    import sys, numpy as np, uniframe_data as ud
    from uniframe_data.replay import _index, _kernels
    from uniframe_interface.compiled import _warming

    def use(dtype):
        buffer = ud.ReplayBuffer(30, 2, sampler=ud.PrioritizedSampler(), n_step=3, frame_stack=2, seed=0)
        for step in range(20):
            obs = np.array([step, 100 + step])
            buffer.add(obs=obs, next_obs=obs + 1, reward=np.ones(2, dtype), terminated=[step % 7 == 6] * 2)
        buffer.update_priorities(buffer.sample(8)["index"], np.arange(8))
        rows = buffer.sample(8)
        buffer.update(rows["index"], reward=np.arange(8))
        buffer.sampler = ud.SliceSampler(2)
        return repr([rows, buffer.sample(4)])

    first = {dtype: use(dtype) for dtype in ("float32", "float64")}
    assert not _kernels.commit.signatures, "it has waited for the compiler"
    ud.ReplayBuffer(10_000).extend(n=np.arange(10_000))
    assert use("float32") == first["float32"]  # Some kernels are compiled by now.
    _warming._compiler_for("uniframe_data.replay._warm_up")._process.wait()
    assert {dtype: use(dtype) for dtype in first} == first
    kernels = [getattr(_kernels, name) for name in _index._ROWS_OF_A_CALL]
    assert all(map(_warming._is_cached, kernels)) and _kernels.slices.stats.cache_hits
    assert _kernels.commit.stats.cache_hits and not [kernel for kernel in kernels if kernel.stats.cache_misses]
"""


@pytest.mark.slow
def test_another_process_compiles_while_the_first_calls_run_as_python(tmp_path):
    run_python(FIRST_USE, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "UNIFRAME_WAIT_FOR_COMPILER": ""})
