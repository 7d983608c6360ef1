"""On a device, `add` and `sample` only queue work.

torch's `meta` device has shapes and no values, so there any look at a value is an error. A device that lags is the CPU,
with reports that arrive when the test says so.
"""

import contextlib

import numpy as np
import pytest
import torch
from helpers import assert_same, host

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_interface.backends import Fetch
from uniframe_interface.backends._torch import TorchBackend

ENVS = 4
AS_A_DEVICE = {"backend": "torch", "storage": ud.TensorStorage.spec(backend="torch")}
PICTURE = (40, 40, 3)
SETTINGS = {
    "uniform": dict,
    "n-step": lambda: {"n_step": 3},
    "stacks": lambda: {"frame_stack": 3},
    "n-step stacks": lambda: {"frame_stack": 3, "n_step": 3},
    "prioritized": lambda: {"sampler": ud.PrioritizedSampler(), "n_step": 3},
    "recency": lambda: {"sampler": ud.RecencySampler(20)},
    "without replacement": lambda: {"sampler": ud.WithoutReplacementSampler()},
    "slices across episodes": lambda: {"sampler": ud.SliceSampler(3, cross_episodes=True, stride=2)},
    "prioritized slices": lambda: {"sampler": ud.SliceSampler(3, True, ud.PrioritizedSampler()), "n_step": 2},
}


def rollout(count, shape=(5,), seed=0):
    """Steps with a time axis, whose episodes end by either flag, and whose `obs` goes on until then."""
    rng = np.random.default_rng(seed)
    terminated, truncated = rng.random((2, count, ENVS)) < 0.06
    obs, next_obs = rng.integers(256, size=(2, count, ENVS, *shape), dtype=np.uint8)
    goes_on = ~(terminated | truncated)[:-1]
    obs[1:][goes_on] = next_obs[:-1][goes_on]
    reward = rng.integers(-8, 8, (count, ENVS)).astype(np.float32)
    return {"obs": obs, "reward": reward, "next_obs": next_obs, "terminated": terminated, "truncated": truncated}


def each_step(steps, device="cpu"):
    tensors = {key: torch.from_numpy(values).to(device) for key, values in steps.items()}
    return [{key: values[time] for key, values in tensors.items()} for time in range(len(steps["obs"]))]


class Lag:
    """Reports arrive once `adds` more steps have been added. `waits` counts those that were needed before that."""

    def __init__(self):
        self.adds = 0
        self.time = 0
        self.waits = 0

    def start_fetch(self, array):
        due = self.time + self.adds

        def wait():
            self.waits += self.time < due
            return array.numpy()

        return Fetch(lambda: self.time >= due, wait)

    def add(self, buffer, step):
        self.time += 1
        buffer.add(**step)


@pytest.fixture
def lag(monkeypatch):
    device = Lag()
    monkeypatch.setattr(TorchBackend, "start_fetch", lambda self, array: device.start_fetch(array))
    return device


@pytest.mark.parametrize("shape", [(5,), PICTURE])
@pytest.mark.parametrize("name", SETTINGS)
def test_no_value_is_looked_at(name, shape):
    steps = rollout(12, shape)
    capacity = 8 * ENVS if shape == (5,) and "stacks" not in name else 100 * ENVS
    buffer = ud.ReplayBuffer(capacity, ENVS, backend="torch", device="meta", seed=0, **SETTINGS[name]())
    on_host = ud.ReplayBuffer(capacity, ENVS, backend="torch", seed=0, **SETTINGS[name]())
    for each in (buffer, on_host):
        each.extend(**{key: values[:6] for key, values in steps.items()})
    for step, same_step in zip(each_step(steps, "meta")[6:], each_step(steps)[6:], strict=True):
        buffer.add(**step)
        on_host.add(**same_step)
        assert buffer.can_sample(8) and len(buffer) == len(on_host)
        rows, expected = buffer.sample(8), on_host.sample(8)
        assert_same(rows.pop("index"), expected.pop("index"))
        assert all(values.is_meta for values in rows.values())
        assert {k: (v.shape, v.dtype) for k, v in rows.items()} == {k: (v.shape, v.dtype) for k, v in expected.items()}


def test_nor_by_the_rest_of_a_training_loop():
    latent = torch.zeros(ENVS, 2, device="meta")
    steps = [step | {"latent": latent, "task": ["reach"] * ENVS} for step in each_step(rollout(3), "meta")]
    buffer = ud.ReplayBuffer(100, ENVS, backend="torch", device="meta", seed=0)
    buffer.add(**steps[0])
    buffer.add(where=np.arange(ENVS) < 2, **steps[1])
    buffer.end_episode()
    buffer.add(**steps[2] | {"latent": latent.half()})  # Every such value fits, so none need be seen.
    buffer.update(buffer.sample(ENVS)["index"], latent=latent)
    offline = ud.from_arrays({key: values[:, 0] for key, values in rollout(9).items()}).to("torch", "meta")
    both = ud.CombinedBatch([offline, buffer.exclude("latent", "task")])
    rows = ud.Sampling(both, ud.MixtureSampler([0.5, 0.5])).sample(6)
    assert len(buffer) == 2 * ENVS + 2 and rows["obs"].is_meta and rows["obs"].shape == (6, 5)
    assert buffer.sample(2)["task"].tolist() == ["reach"] * 2


@pytest.mark.parametrize("name", SETTINGS)
def test_samples_are_the_hosts_although_the_device_lags(lag, name):
    lag.adds = 3
    buffer = ud.ReplayBuffer(30 * ENVS, ENVS, seed=0, **AS_A_DEVICE, **SETTINGS[name]())
    on_host = ud.ReplayBuffer(30 * ENVS, ENVS, seed=0, **SETTINGS[name]())
    for time, step in enumerate(each_step(rollout(80, PICTURE))):
        lag.add(buffer, step)
        on_host.add(**step)
        if time > 5:
            rows, expected = buffer.sample(16), on_host.sample(16)
            np.testing.assert_allclose(host(rows.pop("reward")), expected.pop("reward"), atol=1e-5)
            assert_same(rows, expected)
    assert lag.waits == 0


@pytest.mark.parametrize(
    "sampler",
    [
        ud.SliceSampler(3, pad=True, stride=2),
        ud.SliceSampler(5, cross_episodes=True, pad=True, stride=2),
        ud.EpisodeSampler(),
        ud.GoalSampler(0.9),
    ],
    ids=repr,
)
def test_samplers_that_need_the_episodes_draw_as_on_the_host(lag, sampler):
    lag.adds = 3
    buffers = [ud.ReplayBuffer(20 * ENVS, ENVS, seed=0, sampler=sampler, **way) for way in (AS_A_DEVICE, {})]
    samples = 0
    for step in each_step(rollout(50)):
        for buffer in buffers:
            lag.add(buffer, step)
        assert buffers[0].can_sample(2) == buffers[1].can_sample(2)
        if buffers[1].can_sample(2):
            assert_same(*(buffer.sample(2) for buffer in buffers))
            samples += 1
    assert samples > 20


def test_sums_follow_each_env_before_and_after_one_was_left_out(lag):
    lag.adds = 2
    buffers = [ud.ReplayBuffer(6 * ENVS + 1, ENVS, seed=0, n_step=4, gamma=0.5, **way) for way in (AS_A_DEVICE, {})]
    for time, step in enumerate(each_step(rollout(40, PICTURE))):
        for buffer in buffers:
            lag.add(buffer, step | {"where": np.arange(ENVS) != time % 17})
        assert_same(*(buffer.sample(60) for buffer in buffers))


def test_jax_is_not_waited_for_and_keeps_no_array_of_the_callers(monkeypatch):
    jax = pytest.importorskip("jax")
    kind = type(ui.get_backend("jax"))
    steps = rollout(6)
    on_host = ud.ReplayBuffer(100, ENVS, seed=0, n_step=2, gamma=0.5, frame_stack=2)
    on_host.extend(**steps)
    with monkeypatch.context() as patch:
        patch.setattr(kind, "is_on_host", lambda self, array: False)
        patch.setattr(kind, "to_numpy", lambda self, array: pytest.fail("an array was read"))
        patch.setattr(kind, "start_fetch", lambda self, array: Fetch(lambda: False, pytest.fail))
        patch.setattr(type(jax.numpy.zeros(1)), "block_until_ready", lambda array: pytest.fail("jax was waited for"))
        buffer = ud.ReplayBuffer(100, ENVS, backend="jax", seed=0, n_step=2, gamma=0.5, frame_stack=2)
        for time in range(6):
            buffer.add(**{key: values[time] for key, values in steps.items()})
            for values in steps.values():
                values[time] = 0
        rows = buffer.sample(50)
    assert_same(rows, on_host.sample(50))


@pytest.mark.parametrize("stack", [1, 4])
def test_each_picture_takes_memory_once(lag, stack):
    lag.adds = 2
    buffer = ud.ReplayBuffer(200 * ENVS, ENVS, frame_stack=stack, **AS_A_DEVICE)
    steps = rollout(450, PICTURE)
    for step in each_step(steps):
        lag.add(buffer, step)
    once = 200 * steps["obs"][0].nbytes
    allocated = buffer._replay_core.store.slots["obs",].storage._array.nbytes
    assert once < buffer.nbytes < 1.2 * once and allocated < 1.4 * once


def test_a_slice_within_an_episode_waits_only_if_it_has_a_step_that_was_not_reported(lag):
    lag.adds = 1
    buffer = ud.ReplayBuffer(100 * ENVS, ENVS, seed=0, sampler=ud.SliceSampler(1), **AS_A_DEVICE)
    steps = each_step(rollout(300))
    outcomes = set()
    for time, step in enumerate(steps):
        lag.add(buffer, step)
        if time >= 100:
            buffer.sample_reader.state["next_look"] = 1 << 60  # The look for short episodes would wait, too.
            before = lag.waits
            has_newest = buffer.sample(8)["index"].max() >= time * ENVS
            outcomes.add((bool(has_newest), lag.waits > before))
    assert outcomes == {(False, False), (True, True)}


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_other_boundaries_stop_a_sum_as_on_the_host(name):
    pytest.importorskip(name)
    rng = np.random.default_rng(0)
    marks = rng.random((3, 60, 2)) < 0.08
    reward = rng.integers(-8, 8, (60, 2)).astype(np.float16)
    reward[7] = np.inf
    steps = {"reward": reward, "done": marks[0], "not_done": np.float32(~marks[1]), "is_first": marks[2]}
    samples = []
    for storage in (None, ud.TensorStorage.spec(backend=name)):
        buffer = ud.ReplayBuffer(50, backend=name, seed=0, n_step=4, gamma=0.5, storage=storage)
        buffer.extend(**steps)
        samples.append(buffer.sample(400))
    assert_same(*samples)


def test_observations_are_compared_bit_by_bit():
    frames = np.zeros((4, 2000), np.float32)
    frames[1, 0] = np.nan
    obs, next_obs = frames[:3].copy(), frames[1:]
    obs[2, 5] = -0.0
    buffer = ud.ReplayBuffer(8, **AS_A_DEVICE)
    for pair in zip(obs, next_obs, strict=True):
        buffer.add(obs=torch.from_numpy(pair[0]), next_obs=torch.from_numpy(pair[1]))
    assert buffer.episodes.lengths.tolist() == [2, 1]
    assert buffer[:]["obs"].numpy().tobytes() == obs.tobytes()


@pytest.mark.parametrize("stack", [1, 3])
def test_an_episode_goes_on_from_a_device_to_the_host_and_back(lag, tmp_path, stack):
    lag.adds = 1000
    steps = each_step(rollout(30, PICTURE))
    expected = ud.ReplayBuffer(12 * ENVS, ENVS, frame_stack=stack)
    buffer = ud.ReplayBuffer(12 * ENVS, ENVS, frame_stack=stack, **AS_A_DEVICE)
    for time, step in enumerate(steps):
        if time in (14, 22):
            buffer.save(tmp_path)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(TorchBackend, "is_on_host", lambda self, array: False)
                buffer = ud.ReplayBuffer.load(tmp_path, "numpy" if time == 14 else "torch")
        lag.add(buffer, step)
        expected.add(**step)
        assert_same(buffer[:], expected[:])
    assert buffer._replay_core.store.layout.sole_device is ui.get_backend("torch")
    assert_same(buffer.episodes.lengths, expected.episodes.lengths)


def test_a_stack_is_cut_short_although_its_steps_were_evicted_before_their_report(lag, tmp_path):
    lag.adds = 1000

    def add(buffer, env, obs, terminated=False):
        buffer.add(where=np.arange(2) == env, obs=[obs] * 2, next_obs=[obs + 1] * 2, terminated=[terminated] * 2)

    buffer = ud.ReplayBuffer(3, 2, frame_stack=3, **AS_A_DEVICE)
    add(buffer, 0, 1, terminated=True)
    add(buffer, 0, 10)
    for obs in (20, 21, 22):
        add(buffer, 1, obs)
    buffer.save(tmp_path)
    on_host = ud.ReplayBuffer.load(tmp_path, "numpy")
    add(on_host, 0, 11)
    assert on_host[0]["obs"].tolist() == [10, 10, 11]


def test_a_step_is_never_half_stored_when_the_device_runs_out_of_memory(monkeypatch):
    steps = each_step(rollout(3, PICTURE))
    upload = TorchBackend.from_numpy
    lengths = set()
    for failing in range(8):
        buffer = ud.ReplayBuffer(100, ENVS, **AS_A_DEVICE)
        buffer.add(**steps[0])
        calls = iter(range(100))

        def upload_or_fail(self, array, calls=calls, failing=failing):
            if next(calls) == failing:
                raise torch.OutOfMemoryError
            return upload(self, array)

        reused = {key: values.clone() for key, values in steps[1].items()}
        with monkeypatch.context() as patch, contextlib.suppress(torch.OutOfMemoryError):
            patch.setattr(TorchBackend, "from_numpy", upload_or_fail)
            buffer.add(**reused)
        for values in reused.values():
            values.zero_()
        count = len(buffer) // ENVS
        lengths.add(count)
        for key, values in buffer[:].items():
            assert_same(values, torch.stack([step[key] for step in steps[:count]], 1).flatten(0, 1))
    assert lengths == {1, 2}


def test_a_buffer_that_was_begun_in_inference_mode_goes_on_outside_it():
    obs = torch.rand(60, 2000)  # No step goes on from the last, so the frames must grow.
    buffer = ud.ReplayBuffer(50, **AS_A_DEVICE)
    with torch.inference_mode():
        for number in range(55):
            buffer.add(obs=obs[number], next_obs=-obs[number])
    buffer.add(obs=obs[55], next_obs=-obs[55])
    assert_same(buffer[:]["obs"], obs[6:56])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", SETTINGS)
def test_cuda_finds_nothing_that_waits(name):
    steps = rollout(40, PICTURE)
    buffer = ud.ReplayBuffer(100 * ENVS, ENVS, backend="torch", device="cuda", seed=0, **SETTINGS[name]())
    on_host = ud.ReplayBuffer(100 * ENVS, ENVS, seed=0, **SETTINGS[name]())
    for time, (step, same_step) in enumerate(zip(each_step(steps, "cuda"), each_step(steps), strict=True)):
        on_host.add(**same_step)
        if time < 6:
            buffer.add(**step)
            continue
        torch.cuda.set_sync_debug_mode("error")
        try:
            buffer.add(**(step if time % 2 else same_step))
            rows = buffer.sample(16)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        expected = on_host.sample(16)
        np.testing.assert_allclose(host(rows.pop("reward")), expected.pop("reward"), atol=1e-5)
        assert_same(rows, expected)
