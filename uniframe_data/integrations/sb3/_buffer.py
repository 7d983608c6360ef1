"""The SB3ReplayBuffer."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

import uniframe_interface as ui
from uniframe_interface.arrays import Tree, map_tree

from ...common import completely
from ...replay import ReplayBuffer
from ...samplers import HindsightSampler, Sampler, check_assignment
from ...storages import Choices
from ._algorithm import EnvReward, calling_algorithm, choose_gamma, frames_stacked_by
from ._stacks import Stacks

_UNUSED = {"n_step": "the setting is called n_steps"} | {
    name: f"give {name} in replay_buffer_kwargs" for name in ("storage", "path")
}


def _stacked_axis(space: Any, size: int) -> int:
    """The channels of a picture, or else the last axis, unless the stack has an axis of its own at the front."""
    if is_image_space(space):
        return 0 if is_image_space_channels_first(space) else -1
    return 0 if space.shape[-1] % size or (len(space.shape) > 1 and space.shape[0] == size) else -1


class SB3ReplayBuffer(buffers.ReplayBuffer):
    """A replay buffer for Stable-Baselines3. Pass it as `replay_buffer_class`, for any observation space.

    The algorithm passes the first arguments itself, and you give those below in `replay_buffer_kwargs`. A large
    `next_obs` is not stored again as the next `obs`, so `optimize_memory_usage` changes nothing. `buffer` is the
    ReplayBuffer inside.

    Args:
        n_steps: The number of rewards to sum. The algorithm does not pass its own `n_steps` to another class.
        gamma: The discount of that sum. By default it is the algorithm's, or else 0.99.
        storage: As for a ReplayBuffer, such as "compressed".
        path: As for a ReplayBuffer.
        sampler: Any sampler of single steps. With priorities, `last_weights` belongs to the last sample, as do the
            errors that `update_priorities` takes; a PrioritizedDQN uses both.
        frame_stack: The number of frames in an observation, so that each is stored once. Under VecFrameStack it is
            found without this, if the observation is one array.
        n_sampled_goal: It turns hindsight on, with the env's `compute_reward`, and means what it does for SB3's
            HerReplayBuffer.
        goal_selection_strategy: "future", "final" or "episode". It turns hindsight on too.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=SB3ReplayBuffer).learn(200)
        >>> len(model.replay_buffer.buffer)
        200
    """

    pos: int
    full: bool
    last_weights: Any = None
    _last_ids: Any = None
    _stacks: Stacks | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
        storage: Choices = None,
        path: Any = None,
        *,
        sampler: Sampler | None = None,
        frame_stack: int | None = None,
        n_sampled_goal: int | None = None,
        goal_selection_strategy: str | None = None,
    ) -> None:
        buffers.BaseBuffer.__init__(self, buffer_size, observation_space, action_space, device, n_envs)
        self.buffer_size = max(buffer_size // n_envs, 1)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        # With optimize_memory_usage the algorithm marks an interrupted episode here. The ring sees that by itself.
        self.dones = np.zeros((self.buffer_size if optimize_memory_usage else 0, n_envs), bool)
        shapes: Any = self.obs_shape
        obs: ui.Space = (
            ui.DictSpace(
                {key: ui.BoxSpace(None, None, shapes[key], child.dtype) for key, child in observation_space.items()}
            )
            if isinstance(observation_space, spaces.Dict)
            else ui.BoxSpace(None, None, shapes, observation_space.dtype)
        )
        action = ui.BoxSpace(None, None, self.action_dim, self._maybe_cast_dtype(action_space.dtype))
        number = ui.BoxSpace(None, None, ())
        flag = ui.BoxSpace(None, None, (), bool)
        step = {"obs": obs, "action": action, "reward": number, "next_obs": obs, "terminated": flag, "truncated": flag}
        self._obs_shapes = (
            {key: (n_envs, *shape) for key, shape in shapes.items()} if isinstance(shapes, dict) else None
        )
        algorithm = calling_algorithm()
        env = None if algorithm is None else algorithm.env
        if isinstance(obs, ui.BoxSpace) and obs.shape and (size := frame_stack or frames_stacked_by(env)) > 1:
            axis = _stacked_axis(observation_space, size)
            self._stacks = Stacks(size, axis, obs, n_envs, self.buffer_size * n_envs)
            step |= self._stacks.spaces
        elif (frame_stack or 1) > 1:
            raise ValueError(f"frame_stack is for an observation that is one array, not {observation_space}")
        if n_sampled_goal is not None or goal_selection_strategy is not None:
            strategy = getattr(goal_selection_strategy, "name", goal_selection_strategy or "future").lower()
            share = 1 - 1 / (1 + (4 if n_sampled_goal is None else n_sampled_goal))
            sampler = HindsightSampler(EnvReward(env), strategy, share, base=sampler)
        self.buffer = ReplayBuffer(
            self.buffer_size * n_envs,
            n_envs,
            ui.DictSpace(step),
            seed=int(np.random.randint(1 << 31)),  # The algorithm's seed sets numpy's global generator.
            n_step=n_steps if n_steps > 1 else None,
            gamma=choose_gamma(gamma, n_steps, algorithm),
            sampler=sampler,
            frame_stack=1 if self._stacks is None else size,
            storage=storage,
            path=path,
        )
        self.n_steps = max(n_steps, 1)
        self.gamma = self.buffer.gamma

    def __setattr__(self, name: str, value: Any) -> None:
        is_made = "buffer" in vars(self)
        check_assignment(self, name, value, ("buffer_size", "n_envs") if is_made else (), _UNUSED)
        if name == "n_steps" and is_made:
            self.buffer.n_step = None if value == 1 else value
        if name == "gamma" and is_made:
            self.buffer.gamma = value
        super().__setattr__(name, value)

    def size(self) -> int:
        """The steps of each env. The ring is asked, since Ctrl-C can leave `pos` one step behind it."""
        return len(self.buffer) // self.n_envs

    def _shaped(self, obs: Tree) -> Tree:
        if self._obs_shapes is not None:
            return {key: np.reshape(obs[key], shape) for key, shape in self._obs_shapes.items()}
        return np.reshape(obs, (self.n_envs, *self.obs_shape))

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        done = np.asarray(done, bool).reshape(self.n_envs)
        truncated = np.zeros(self.n_envs, bool)
        if self.handle_timeout_termination and done.any():
            truncated = done & [bool(info.get("TimeLimit.truncated")) for info in infos]
        step = {"obs": self._shaped(obs), "next_obs": self._shaped(next_obs)}
        if self._stacks is not None:
            if not self._stacks.is_in_step:  # An interrupt has left it unsure of what the ring has.
                self._stacks.forget_episodes()
                self.buffer.end_episode()
            step = self._stacks.parted(*step.values())
        self.buffer.add(
            **step,
            action=np.reshape(action, (self.n_envs, self.action_dim)),
            reward=np.reshape(reward, self.n_envs),
            terminated=done ^ truncated,
            truncated=truncated,
        )
        if self._stacks is not None:
            self._stacks.note_added(done)
        self.full |= self.pos + 1 == self.buffer_size
        self.pos = (self.pos + 1) % self.buffer_size

    def sample(self, batch_size: int, env: Any = None) -> Any:
        rows = self.buffer.sample(batch_size)

        def tensors(tree: Tree) -> Tree:
            return map_tree(lambda array: torch.from_numpy(array).to(self.device), tree)

        if self._stacks is not None:
            rows |= {f"{prefix}obs": self._stacks.joined(rows, prefix) for prefix in ("", "next_")}
        self._last_ids = rows["index"]
        self.last_weights = tensors(rows["weight"][:, None]) if "weight" in rows else None
        kind = ReplayBufferSamples if self._obs_shapes is None else DictReplayBufferSamples
        return kind(
            tensors(self._normalize_obs(rows["obs"], env)),
            tensors(rows["action"]),
            tensors(self._normalize_obs(rows["next_obs"], env)),
            tensors(rows["terminated"].astype(np.float32)[:, None]),
            tensors(self._normalize_reward(rows["reward"][:, None], env)),
            tensors(rows["discount"][:, None]) if "discount" in rows else None,
        )

    def update_priorities(self, errors: Any) -> None:
        """Takes an error for each row of the last sample."""
        self.buffer.update_priorities(self._last_ids, errors)

    def set_env(self, env: Any) -> None:
        """Gives hindsight its env again, after the buffer has been loaded."""
        reward = getattr(self.buffer.sampler, "reward", None)
        if isinstance(reward, EnvReward):
            reward.env = env

    def reset(self) -> None:
        completely(self._reset)

    def _reset(self) -> None:
        super().reset()
        self.buffer.clear()
        if self._stacks is not None:
            self._stacks.forget_episodes()
