import numpy as np
import pytest

sb3 = pytest.importorskip("stable_baselines3")
import gymnasium as gym  # noqa: E402
from stable_baselines3.common import buffers  # noqa: E402

from uniframe_data.integrations.sb3 import SB3ReplayBuffer  # noqa: E402

BOX = gym.spaces.Box(-9, 9, (3,), np.float64)
PIXELS = gym.spaces.Box(0, 255, (3, 16, 16), np.uint8)


def rows_of(sample):
    """Each distinct row of a sample, with its dtypes and shapes."""
    fields = [f for part in sample if part is not None for f in (part.values() if isinstance(part, dict) else [part])]
    flat = np.concatenate([field.reshape(len(field), -1).numpy() for field in fields], 1)
    return np.unique(flat.round(4), axis=0).tolist(), [(field.dtype, field.shape) for field in fields]


@pytest.mark.parametrize(
    ("theirs", "observations", "actions", "options"),
    [
        (buffers.ReplayBuffer, BOX, BOX, {}),
        (buffers.ReplayBuffer, gym.spaces.Discrete(9), gym.spaces.Discrete(3), {"handle_timeout_termination": False}),
        (buffers.DictReplayBuffer, gym.spaces.Dict({"a": PIXELS, "b": gym.spaces.Discrete(5)}), BOX, {}),
        (buffers.NStepReplayBuffer, BOX, gym.spaces.MultiDiscrete([3, 3]), {"n_steps": 3, "gamma": 0.5}),
    ],
)
def test_samples_are_those_of_their_own_buffer(theirs, observations, actions, options):
    pair = [kind(12, observations, actions, "cpu", n_envs=2, **options) for kind in (SB3ReplayBuffer, theirs)]
    many_obs, many_actions = (gym.vector.utils.batch_space(space, 2) for space in (observations, actions))
    many_obs.seed(0), many_actions.seed(0)
    obs = many_obs.sample()
    for n in range(9):
        next_obs, done = many_obs.sample(), np.array([n % 4 == 3, n % 3 == 1])
        step = obs, next_obs, many_actions.sample(), np.float32([n, -n]), done
        for buffer in pair:
            buffer.add(*step, [{}, {"TimeLimit.truncated": done[1]}])
        obs = next_obs
    assert pair[0].size() == pair[1].size() and rows_of(pair[0].sample(999)) == rows_of(pair[1].sample(999))


@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_an_algorithm_learns_saves_and_loads(tmp_path, algorithm):
    env = gym.make("CartPole-v1" if algorithm == "DQN" else "Pendulum-v1")
    if algorithm == "SAC":
        space = gym.spaces.Dict({"x": env.observation_space})
        env = gym.wrappers.TransformObservation(env, lambda obs: {"x": obs}, space)
    options = {"replay_buffer_class": SB3ReplayBuffer, "buffer_size": 100, "learning_starts": 110, "batch_size": 8}
    model = getattr(sb3, algorithm)("MlpPolicy" if algorithm == "DQN" else "MultiInputPolicy", env, **options)
    model.learn(120).save_replay_buffer(tmp_path / "buffer")
    before = model.replay_buffer.buffer[:]["reward"]
    model.load_replay_buffer(tmp_path / "buffer")
    assert len(before) == 100 and (model.replay_buffer.buffer[:]["reward"] == before).all()
    assert model.learn(8, reset_num_timesteps=False)._n_updates > 2


def test_n_steps_discount_by_the_algorithms_gamma():
    options = {"replay_buffer_class": SB3ReplayBuffer, "gamma": 0.5, "buffer_size": 50, "seed": 0}
    model = sb3.DQN("MlpPolicy", "CartPole-v1", replay_buffer_kwargs={"n_steps": 2}, **options).learn(4)
    assert set(model.replay_buffer.sample(99).discounts.ravel().tolist()) == {0.5, 0.25}
    model.replay_buffer.n_steps = 3
    model.replay_buffer.gamma = 0.25
    assert set(model.replay_buffer.sample(99).discounts.ravel().tolist()) == {1 / 4, 1 / 16, 1 / 64}
    with pytest.raises(AttributeError, match="buffer_size"):
        model.replay_buffer.buffer_size = 99
    with pytest.warns(UserWarning, match="not the algorithm's gamma=0.5"):
        sb3.DQN("MlpPolicy", "CartPole-v1", replay_buffer_kwargs={"n_steps": 2, "gamma": 0.9}, **options)


class Noise(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8, seed=0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


@pytest.mark.parametrize("shape", [(40, 40, 1), (40, 40, 3), (600,)])
def test_stacked_frames_are_stored_once_and_come_back_as_they_were(shape):
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    added = {}

    class Noting(SB3ReplayBuffer):
        def add(self, obs, next_obs, *rest):
            added.update({one.tobytes(): other.copy() for one, other in zip(obs, next_obs, strict=True)})
            super().add(obs, next_obs, *rest)

    envs = VecFrameStack(DummyVecEnv([lambda: gym.wrappers.TimeLimit(Noise(shape), 23)] * 2), 4)
    options = {"buffer_size": 120, "learning_starts": 1000, "policy_kwargs": {"net_arch": [1]}}
    model = DQN("MlpPolicy", envs, replay_buffer_class=Noting, **options).learn(64)
    model.replay_buffer.reset()  # The next stacks are from the middle of an episode.
    for more in (100, 100):
        sample = model.learn(more, reset_num_timesteps=False).replay_buffer.sample(1000)
        for obs, next_obs in zip(sample.observations.numpy(), sample.next_observations.numpy(), strict=True):
            assert np.array_equal(added[obs.tobytes()], next_obs)
    assert model.replay_buffer.buffer.nbytes < 1.3 * 120 * np.prod(shape)


def test_hindsight_uses_the_envs_reward(tmp_path):
    from stable_baselines3 import DQN
    from stable_baselines3.common.envs import BitFlippingEnv

    options = {"replay_buffer_class": SB3ReplayBuffer, "replay_buffer_kwargs": {"n_sampled_goal": 3}}
    model = DQN("MultiInputPolicy", BitFlippingEnv(10), learning_starts=100, seed=0, **options).learn(200)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    model.replay_buffer.set_env(model.env)
    sample = model.replay_buffer.sample(1000)
    is_reached = (sample.next_observations["achieved_goal"] == sample.next_observations["desired_goal"]).all(1)
    assert (sample.rewards[:, 0] == is_reached.float() - 1).all() and 0.15 < is_reached.float().mean() < 0.5


def test_prioritized_dqn_sets_priorities_from_its_errors():
    from uniframe_data.integrations.sb3 import PrioritizedDQN

    model = PrioritizedDQN("MlpPolicy", "CartPole-v1", learning_starts=50, n_steps=2, seed=0).learn(300)
    assert model.replay_buffer.sample(200).discounts is not None
    assert len(model.replay_buffer.last_weights.unique()) > 20
