"""Nothing that a user gives a buffer or a sampler is passed over in silence."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_distribution

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def by_step(rows, key):
    return dict(sorted(zip(rows["step"].tolist(), np.asarray(rows[key]).tolist(), strict=True)))


def counting(**options):
    buffer = ud.ReplayBuffer(20, seed=0, **options)
    buffer.extend(step=np.arange(6), reward=np.ones(6))
    return buffer


def test_n_step_and_gamma_can_be_annealed(tmp_path):
    buffer = counting()
    loader = ud.Loader(buffer.select("step", "reward"), 200)
    buffer.n_step = 3
    buffer.gamma = 0.5
    buffer.save(tmp_path)
    for rows in (buffer.sample(200), ud.ReplayBuffer.load(tmp_path).sample(200), next(iter(loader))):
        assert list(by_step(rows, "reward").values()) == [1.75, 1.75, 1.75, 1.75, 1.5, 1]
    with pytest.raises(ValueError, match="n_step"):
        buffer.n_step = 0
    buffer.n_step = None
    assert "discount" not in buffer.sample(1)


def test_the_sampler_can_be_replaced():
    buffer = counting(sampler=ud.PrioritizedSampler())
    buffer.update_priorities([0], [1e9])
    buffer.sampler = ud.SliceSampler(2, base=ud.PrioritizedSampler())
    assert_distribution(buffer.sample(2000)["step"][:, 0], [1, 1, 1, 1, 1, 0])


@pytest.mark.parametrize("name", ["capacity", "num_envs", "frame_stack"])
def test_what_the_memory_was_laid_out_for_cannot_change(name):
    buffer = counting()
    setattr(buffer, name, getattr(buffer, name))
    with pytest.raises(AttributeError, match=name):
        setattr(buffer, name, 4)


def test_a_setting_on_the_wrong_object_is_named():
    for owner, name in [(counting(), "beta"), (counting(), "seed"), (ud.UniformSampler(), "alpha")]:
        with pytest.warns(UserWarning, match=f"setting {name} .* has no effect"):
            setattr(owner, name, 1)


def test_a_subclass_keeps_attributes_of_its_own():
    class Mine(ud.ReplayBuffer):
        def __init__(self):
            self.gamma = 0.5
            super().__init__(4)
            self.device = "cpu"

    assert (Mine().gamma, Mine().device) == (0.5, "cpu")


@pytest.mark.parametrize("wraps", [False, True])
def test_alpha_and_eps_apply_to_every_step(wraps, tmp_path):
    prioritized = ud.PrioritizedSampler(alpha=1, eps=0)
    buffer = counting(sampler=ud.SliceSampler(1, base=prioritized) if wraps else prioritized)
    errors = np.array([0, 1, 4, 9, 16, 25])
    buffer.update_priorities(np.arange(6), errors)
    buffer.sampler.alpha = 0.5
    buffer.sampler.eps = 2
    buffer.save(tmp_path)
    for each in (buffer, ud.ReplayBuffer.load(tmp_path)):
        each.add(step=6, reward=1)
        assert_distribution(each.sample(20_000)["step"].ravel(), (np.append(errors, 25) + 2) ** 0.5)
    with pytest.raises(ValueError, match="alpha"):
        buffer.sampler.alpha = -1


def test_a_slice_length_changes_or_is_refused():
    buffer = counting(sampler=ud.SliceSampler(4))
    buffer.sampler.length = 2
    assert buffer.sample(3)["step"].shape == (3, 2)
    buffer = counting(sampler=ud.SliceSampler(4, base=ud.PrioritizedSampler()))
    buffer.sample(3)
    buffer.sampler.length = 2
    with pytest.raises(ValueError, match="length=4"):
        buffer.sample(3)
    buffer.sampler = ud.SliceSampler(2, base=ud.PrioritizedSampler())
    assert set(buffer.sample(300)["step"][:, 0].tolist()) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("kind", [ud.UniformSampler, ud.WithoutReplacementSampler, ud.PrioritizedSampler])
def test_the_draw_of_a_subclass_of_a_built_in_sampler_is_called(kind):
    class Newest(kind):
        def draw(self, ids, count, rng):
            return super().draw(ids[-3:], count, rng)

    buffer = ud.ReplayBuffer(10, sampler=Newest(), seed=0)
    buffer.extend(n=np.arange(25))
    assert {n for _ in range(30) for n in buffer.sample(3)["n"].tolist()} == {22, 23, 24}


def test_the_draw_of_a_subclass_of_slices_chooses_their_first_steps():
    class FromTheStart(ud.SliceSampler):
        def draw(self, ids, count, rng):
            return [ids[0]] * count

    buffer = ud.ReplayBuffer(10, sampler=FromTheStart(3))
    buffer.extend(n=np.arange(25))
    assert buffer.sample(2)["n"].tolist() == [[15, 16, 17]] * 2


ENDS = np.arange(6) == 2


@pytest.mark.parametrize("source", ["buffer", "batch"])
@pytest.mark.parametrize(
    "marks",
    [
        {"terminated": ENDS},
        {"done": ENDS},
        {"dones": np.float32(ENDS)[:, None]},
        {"not_done": 1.0 - ENDS},
        {"is_first": np.roll(ENDS, 1)},
        {"terminated": {"red": ENDS}},
        {"next": {"done": ENDS}},
        {"timeouts": ENDS},
    ],
    ids=str,
)
def test_no_sum_runs_past_an_end(source, marks):
    steps = {"step": np.arange(6), "next_step": np.arange(1, 7), "reward": np.ones(6), **marks}
    if source == "buffer":
        sampling = ud.ReplayBuffer(9, n_step=3, gamma=1, seed=0)
        sampling.extend(steps)
    else:
        sampling = ud.Sampling(ud.from_arrays(steps), n_step=3, gamma=1, seed=0)
    rows = sampling.sample(200)
    assert list(by_step(rows, "reward").values()) == [3, 2, 1, 3, 2, 1]
    assert list(by_step(rows, "next_step").values()) == [3, 3, 3, 6, 6, 6]
    if "done" in marks:
        assert list(by_step(rows, "done").values()) == [True] * 3 + [False] * 3


def test_a_nested_next_key_follows_the_last_step():
    buffer = ud.ReplayBuffer(9, n_step=2, seed=0)
    buffer.extend(step=np.arange(3), reward=np.ones(3), rnn={"state": np.arange(3), "next_state": np.arange(1, 4)})
    rows = buffer.sample(99)
    assert (rows["rnn"]["state"] == rows["step"]).all()
    assert (rows["rnn"]["next_state"] == np.minimum(rows["step"] + 2, 3)).all()


@pytest.mark.parametrize("key", ["next_state", "obs_next", "obs2", "masks", "episode_done"])
def test_a_key_that_n_step_cannot_place_is_named(key):
    with pytest.warns(ud.DataWarning, match=f"cannot place the keys \\['{key}'\\]"):
        ud.ReplayBuffer(9, n_step=2).add(reward=1, **{key: 1})
    ud.ReplayBuffer(9).add(reward=1, **{key: 1})


def test_a_flag_that_does_not_end_stacks_is_named():
    with pytest.warns(ud.DataWarning, match="'done'.* do not end"):
        ud.ReplayBuffer(9, frame_stack=2).add(obs=1, done=True)
    buffer = ud.ReplayBuffer(9, frame_stack=2)
    buffer.extend(obs=[1, 2], done=[True, False], terminated=[True, False])
    assert buffer[:]["obs"].tolist() == [[1, 1], [2, 2]]


def test_episodes_too_short_for_a_slice_are_named_once():
    buffer = counting(sampler=ud.SliceSampler(4))
    buffer.end_episode()
    buffer.extend(step=[6, 7], reward=[1, 1])
    buffer.sample(1)  # The short episode is open, and may grow.
    buffer.end_episode()
    buffer.extend(step=np.arange(8, 14), reward=np.ones(6))
    for sampling in (buffer, ud.Sampling(ud.from_arrays(buffer[:], [6, 2, 6]), ud.SliceSampler(4))):
        with pytest.warns(UserWarning, match="1 episodes, of 2 to 2 steps, are too short for a slice of 4"):
            sampling.sample(1)
        sampling.sample(1)
    buffer.sampler.cross_episodes = True
    assert 6 in buffer.sample(200)["step"]


def test_empty_extends_add_nothing_and_set_no_keys():
    buffer = ud.ReplayBuffer(5, num_envs=2)
    for _ in range(2):
        buffer.extend(ud.ReplayBuffer(5))
        buffer.extend(obs=[])
        buffer.extend(obs=np.array([]))
        buffer.add(obs=np.ones((2, 3), np.uint8))
    assert buffer[:]["obs"].shape == (4, 3)


def test_the_size_of_encoded_keys_needs_steps():
    space = ui.DictSpace({"obs": ui.BoxSpace(0, 255, (32, 32), "uint8")})
    buffer = ud.ReplayBuffer(100, space=space, storage="compressed")
    with pytest.warns(UserWarning, match="before some steps are added"):
        assert buffer.nbytes_when_full > 100 * 32 * 32
    buffer.add(obs=np.zeros((32, 32), np.uint8))
    assert buffer.nbytes_when_full < 100 * 32 * 32 / 4


def test_tensordicts_of_torch_tensors_go_in_as_dicts():
    torch, tensordict = pytest.importorskip("torch"), pytest.importorskip("tensordict")
    steps = tensordict.TensorDict({"obs": {"x": torch.arange(6.0).reshape(3, 2)}}, batch_size=[3])
    buffer = ud.ReplayBuffer(9)
    buffer.add(obs=steps["obs"][0])
    buffer.add(**steps[1])
    buffer.extend(steps)
    buffer.update([0], obs=steps["obs"][2:])
    assert buffer[:]["obs"]["x"][:, 0].tolist() == [4, 2, 0, 2, 4]


def test_calls_that_jax_would_run_once_are_named():
    jax = pytest.importorskip("jax")
    buffer = counting(sampler=ud.PrioritizedSampler(), backend="jax")
    calls = {
        "sampling": lambda: buffer.sample(2),
        "add": lambda: buffer.add(step=1, reward=1),
        "update": lambda: buffer.update([0], reward=[2]),
        "update_priorities": lambda: buffer.update_priorities([0], [2]),
    }
    for name, call in calls.items():

        def traced(x, call=call):
            call()
            return x

        for transform in (jax.make_jaxpr, jax.vmap):
            with pytest.raises(UserWarning, match=f"{name} inside a function that jax"):
                transform(traced)(np.ones(2, np.float32))
        jax.grad(traced)(1.0)  # It runs the function for every call.


@pytest.mark.parametrize("place", ["link", "dangling link", "clutter"])
def test_where_a_buffer_can_be_saved(place, tmp_path):
    target = tmp_path / "target"
    if place != "dangling link":
        (target / "lost+found").mkdir(parents=True)
        (target / ".DS_Store").write_bytes(b"x")
    destination = target if place == "clutter" else tmp_path / "link"
    if place != "clutter":
        destination.symlink_to(target)
    for _ in range(2):
        counting().save(destination)
    assert ud.ReplayBuffer.load(target)[:]["step"].tolist() == list(range(6))


@pytest.mark.skipif(os.name != "posix", reason="it simulates Windows")
def test_replay_without_posix_and_after_a_kill(tmp_path):
    code = """if True:
        import os, sys, tempfile, subprocess, numpy as np, numba
        sys.modules["fcntl"] = None
        for name in ("fork", "pread", "pwrite", "register_at_fork", "posix_fallocate"):
            delattr(os, name)
        import uniframe_data as ud
        try:
            ud.SharedReplayBuffer(5)
        except OSError as error:
            print(error)
        buffer = ud.ReplayBuffer(5, path=sys.argv[1] + "/scratch")
        buffer.extend(n=np.arange(3))
        buffer.save(sys.argv[1] + "/saved")
        print(ud.ReplayBuffer.load(sys.argv[1] + "/saved").sample(99)["n"].max(), flush=True)
        os.kill(os.getpid(), 9)
    """
    killed = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert killed.returncode == -9 and "needs the file locks" in killed.stdout, killed.stderr
    assert killed.stdout.endswith("2\n") and list((tmp_path / "scratch").rglob("records"))
    buffer = ud.ReplayBuffer(5, path=tmp_path / "scratch")
    buffer.add(n=1)
    assert len(list((tmp_path / "scratch").rglob("records"))) == 1
