import numpy as np
import pytest
from helpers import assert_same

import uniframe_data as ud

gym = pytest.importorskip("gymnasium")
from uniframe_data.integrations.gymnasium import from_gym_space, record, step_space, to_gym_space  # noqa: E402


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
@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_every_autoreset_mode_gives_the_same_transitions(tmp_path, mode, into):
    lengths = [3, 5, 7] if mode else [3]
    makers = [
        lambda n=n: gym.wrappers.TransformObservation(Counter(n), lambda o: {"tag": o["tag"] + 0}, None)
        for n in lengths
    ]
    env = gym.vector.SyncVectorEnv(makers, copy=False, autoreset_mode=mode) if mode else Counter(3)
    target = ud.ReplayBuffer(999, 3 if mode else None) if into == "buffer" else ud.DatasetWriter(tmp_path)
    env = record(env, target)
    env.reset()
    for _ in range(30):
        _, _, terminated, truncated, _ = env.step(np.array(lengths) if mode else 3)
        if np.any(terminated | truncated) and mode in (None, gym.vector.AutoresetMode.DISABLED):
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
