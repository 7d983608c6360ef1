import numpy as np
import pytest
from helpers import assert_same
from interrupting import at_every_line

import uniframe_data as ud

gym = pytest.importorskip("gymnasium")
from uniframe_data.integrations.gymnasium import from_gym_space, record, step_space, to_gym_space  # noqa: E402

MODES = ["NextStep", "SameStep", "Disabled"] if hasattr(gym.vector, "AutoresetMode") else ["NextStep"]


class Counter(gym.Env):
    """Observes its episode and step, in an array that it reuses. Even episodes terminate, and odd ones time out."""

    observation_space = gym.spaces.Dict({"tag": gym.spaces.Box(0, 999, (3,), np.int64)})
    action_space = gym.spaces.Discrete(1000)

    def __init__(self, length):
        self.tag = np.array([length, -1, 0])

    def reset(self, *, seed=None, options=None):
        self.tag[1:] = self.tag[1] + 1, 0
        return {"tag": self.tag}, {}

    def step(self, action):
        self.tag[2] += 1
        length, number, step = self.tag.tolist()
        ends = step == length
        return {"tag": self.tag}, step, ends and number % 2 == 0, ends and number % 2 == 1, {}


def check(rows, length):
    """The transitions of one env, from its first on."""
    number, step = np.divmod(np.arange(len(rows["reward"])), length)
    tags, ends = np.stack([np.full_like(step, length), number, step], 1), step == length - 1
    expected = {"obs": {"tag": tags}, "next_obs": {"tag": tags + np.array([0, 0, 1])}, "reward": np.float32(step + 1)}
    flags = {"terminated": ends & (number % 2 == 0), "truncated": ends & (number % 2 == 1)}
    assert len(step) > 2 * length
    assert_same(rows, expected | flags | {"action": np.full_like(step, length)})


@pytest.mark.parametrize("into", ["buffer", "writer"])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_every_autoreset_mode_gives_the_same_transitions(tmp_path, mode, into):
    lengths = [3, 5, 7] if mode else [3]
    makers = [lambda n=n: Counter(n) for n in lengths]
    options = {} if mode == "NextStep" else {"autoreset_mode": mode}
    env = gym.vector.SyncVectorEnv(makers, copy=False, **options) if mode else Counter(3)
    target = ud.ReplayBuffer(999, 3 if mode else None) if into == "buffer" else ud.DatasetWriter(tmp_path)
    env = record(env, target)
    env.reset()
    for _ in range(30):
        _, _, terminated, truncated, _ = env.step(np.array(lengths) if mode else 3)
        if np.any(terminated | truncated) and mode in (None, "Disabled"):
            env.reset(options={"reset_mask": terminated | truncated})
    if into == "writer":
        target.close()
    batch = target if into == "buffer" else ud.open_dataset(tmp_path)
    for length in lengths:
        mine = batch.subset(rows=batch[:]["action"] == length)
        check(mine[:], length)
        assert set(mine.episodes.lengths[:-1]) == {length}


def test_spaces_both_ways():
    spaces = gym.spaces
    leaves = [spaces.Box(-1, np.array([1, np.inf], np.float32)), spaces.Discrete(3, start=-1), spaces.MultiBinary(4)]
    others = {"many": spaces.MultiDiscrete([2, 5]), "list": spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)}
    space = spaces.Dict({"tuple": spaces.Tuple(leaves), **others}, seed=0)
    assert to_gym_space(from_gym_space(space)) == space and from_gym_space(space).contains(space.sample())
    assert list(step_space(Counter(2))) == ["obs", "action", "reward", "next_obs", "terminated", "truncated"]


def test_an_autoreset_wrappers_resets_are_left_out():
    buffer = ud.ReplayBuffer(99)
    env = record(gym.wrappers.TimeLimit(gym.wrappers.Autoreset(Counter(3)), 99), buffer)
    env.reset()
    for _ in range(12):
        env.step(3)
    check(buffer[:], 3)


def test_an_env_that_reuses_torch_tensors():
    torch = pytest.importorskip("torch")

    class InPlace(Counter):
        def reset(self, **options):
            super().reset(**options)
            return {"tag": torch.from_numpy(self.tag)}, {}

        def step(self, action):
            action.zero_()
            return {"tag": torch.from_numpy(self.tag)}, *super().step(action)[1:]

    buffer = ud.ReplayBuffer(99)
    env = record(gym.wrappers.Autoreset(InPlace(3)), buffer)
    env.reset()
    for _ in range(12):
        env.step(torch.tensor(3))
    check(buffer[:], 3)


@pytest.mark.skipif("SameStep" not in MODES, reason="Gymnasium 1.0 has one mode")
def test_final_observations_that_a_worker_overwrites_are_named():
    def run(make):
        buffer = ud.ReplayBuffer(99, 1)
        env = record(gym.vector.AsyncVectorEnv([make], autoreset_mode="SameStep", context="fork"), buffer)
        try:
            env.reset()
            for _ in range(12):
                env.step(np.array([3]))
        finally:
            env.close()
        return buffer[:]

    with pytest.warns(ud.DataWarning, match="return a copy"):
        run(lambda: Counter(3))
    check(run(lambda: gym.wrappers.TransformObservation(Counter(3), lambda obs: {"tag": obs["tag"].copy()}, None)), 3)


@pytest.mark.parametrize("is_vector", [False, True])
def test_an_interrupted_step_records_no_false_transition(is_vector):
    for interrupt in at_every_line("integrations/", visits=1):
        buffer = ud.ReplayBuffer(99, 1 if is_vector else None)
        env = record(gym.vector.SyncVectorEnv([lambda: Counter(50)]) if is_vector else Counter(50), buffer)
        action = np.array([0]) if is_vector else 0
        env.reset()
        env.step(action)
        with interrupt:
            env.step(action)
        env.step(action)
        env.step(action)
        rows = buffer[:]
        assert len(buffer) >= 2 and (rows["next_obs"]["tag"] - rows["obs"]["tag"] == [0, 0, 1]).all(), interrupt
