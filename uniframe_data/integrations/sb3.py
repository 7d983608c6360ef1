"""A ReplayBuffer for Stable-Baselines3's off-policy algorithms."""

import inspect
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

import uniframe_interface as ui
from uniframe_interface.arrays import Tree, map_tree

from ..common import completely
from ..replay import ReplayBuffer
from ..samplers import check_assignment
from ..storages import Choices

__all__ = ["SB3ReplayBuffer"]

_UNUSED = {"n_step": "the setting is called n_steps"} | {
    name: f"give {name} in replay_buffer_kwargs" for name in ("storage", "path")
}


def _gamma_of_the_algorithm() -> float | None:
    """That of the algorithm that is making a buffer, if one is. It passes its gamma only to its own classes."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_setup_model" and isinstance(frame.f_locals.get("self"), OffPolicyAlgorithm):
            return frame.f_locals["self"].gamma
        frame = frame.f_back
    return None


def _choose_gamma(given: float | None, n_steps: int) -> float:
    own = _gamma_of_the_algorithm()
    if given is None:
        return 0.99 if own is None else own
    if n_steps > 1 and own is not None and own != given:
        warnings.warn(f"n-step targets use the buffer's gamma={given}, not the algorithm's gamma={own}", stacklevel=3)
    return given


class SB3ReplayBuffer(buffers.ReplayBuffer):
    """Pass it as `replay_buffer_class`, for any observation space. `buffer` is the ReplayBuffer inside.

    A large `next_obs` is not stored again as the next `obs`, so `optimize_memory_usage` changes nothing. A stack of
    frames is one observation, and is stored whole. The algorithm does not pass its own `n_steps` to another class: give
    it in `replay_buffer_kwargs`, as you do `storage` and `path`. `gamma` is the algorithm's by default, or else 0.99.
    """

    pos: int
    full: bool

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
        self.buffer = ReplayBuffer(
            self.buffer_size * n_envs,
            n_envs,
            ui.DictSpace(step),
            seed=int(np.random.randint(1 << 31)),  # The algorithm's seed sets numpy's global generator.
            n_step=n_steps if n_steps > 1 else None,
            gamma=_choose_gamma(gamma, n_steps),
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
        self.buffer.add(
            obs=self._shaped(obs),
            action=np.reshape(action, (self.n_envs, self.action_dim)),
            reward=np.reshape(reward, self.n_envs),
            next_obs=self._shaped(next_obs),
            terminated=done ^ truncated,
            truncated=truncated,
        )
        self.full |= self.pos + 1 == self.buffer_size
        self.pos = (self.pos + 1) % self.buffer_size

    def sample(self, batch_size: int, env: Any = None) -> Any:
        rows = self.buffer.sample(batch_size)

        def tensors(tree: Tree) -> Tree:
            return map_tree(lambda array: torch.from_numpy(array).to(self.device), tree)

        kind = ReplayBufferSamples if self._obs_shapes is None else DictReplayBufferSamples
        return kind(
            tensors(self._normalize_obs(rows["obs"], env)),
            tensors(rows["action"]),
            tensors(self._normalize_obs(rows["next_obs"], env)),
            tensors(rows["terminated"].astype(np.float32)[:, None]),
            tensors(self._normalize_reward(rows["reward"][:, None], env)),
            tensors(rows["discount"][:, None]) if "discount" in rows else None,
        )

    def reset(self) -> None:
        completely(self._reset)

    def _reset(self) -> None:
        super().reset()
        self.buffer.clear()
