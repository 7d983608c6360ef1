"""Gymnasium's spaces both ways, and wrappers that record environments."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

import uniframe_interface as ui
from uniframe_interface._trees import Tree, map_tree

from ..datasets import DatasetWriter
from ..replay import ReplayBuffer

__all__ = ["from_gym_space", "record", "step_space", "to_gym_space"]

_LONGEST_TEXT = 1 << 16


def from_gym_space(space: gym.Space[Any]) -> ui.Space:
    """The space that holds the same values."""
    if isinstance(space, spaces.Box):
        return ui.BoxSpace(space.low, space.high, space.shape, space.dtype)
    if isinstance(space, spaces.Discrete):
        return ui.DiscreteSpace(int(space.n), int(space.start), space.dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return ui.MultiDiscreteSpace(space.nvec, space.start, space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return ui.MultiBinarySpace(space.shape, space.dtype)
    if isinstance(space, spaces.Text):
        return ui.TextSpace()
    if isinstance(space, spaces.Dict):
        return ui.DictSpace({name: from_gym_space(child) for name, child in space.items()})
    if isinstance(space, spaces.Tuple):
        return ui.TupleSpace(map(from_gym_space, space))
    if isinstance(space, spaces.Sequence) and space.stack:
        return ui.RaggedSpace(from_gym_space(space.feature_space))
    raise TypeError(f"{space} has no counterpart; an ObjectSpace holds any value")


def to_gym_space(space: ui.Space) -> gym.Space[Any]:
    """The space that holds the same values. Text is limited to printable ASCII, since Gymnasium needs a set."""
    if isinstance(space, ui.BoxSpace):
        return spaces.Box(space.low.copy(), space.high.copy(), space.shape, space.dtype.type)
    if isinstance(space, ui.DiscreteSpace):
        return spaces.Discrete(space.n, start=space.start, dtype=space.dtype.type)
    if isinstance(space, ui.MultiDiscreteSpace):
        return spaces.MultiDiscrete(space.nvec, space.dtype.type, start=space.start.copy())
    if isinstance(space, ui.MultiBinarySpace):
        return spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
    if isinstance(space, ui.TextSpace) and not space.shape:
        return spaces.Text(_LONGEST_TEXT, min_length=0, charset="".join(map(chr, range(32, 127))))
    if isinstance(space, ui.DictSpace):
        return spaces.Dict([(name, to_gym_space(child)) for name, child in space.items()])
    if isinstance(space, ui.TupleSpace):
        return spaces.Tuple(map(to_gym_space, space))
    if isinstance(space, ui.RaggedSpace) and not space.shape:
        return spaces.Sequence(to_gym_space(space.element), stack=True)
    raise TypeError(f"{space} has no counterpart in Gymnasium")


def step_space(env: gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any]) -> ui.DictSpace:
    """The space of the steps that `record` adds, for `space=` of a buffer or a writer."""
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    obs, action = (from_gym_space(getattr(env, f"{prefix}{name}_space")) for name in ("observation", "action"))
    reward, flag = ui.BoxSpace(None, None, ()), ui.BoxSpace(None, None, (), bool)
    return ui.DictSpace(
        {"obs": obs, "action": action, "reward": reward, "next_obs": obs, "terminated": flag, "truncated": flag}
    )


def _copy(tree: Tree) -> Tree:
    """An environment may reuse its arrays."""
    return map_tree(lambda value: value.copy() if isinstance(value, np.ndarray) else value, tree)


class _Recorder:
    """Takes steps for a buffer or a writer: of one env, or of `count` on a leading axis."""

    def __init__(self, env: Any, target: ReplayBuffer | DatasetWriter, count: int | None) -> None:
        self._target, self._count, self._space = target, count, step_space(env)
        self._is_open = np.zeros(count or 1, bool)
        if isinstance(target, ReplayBuffer) and target.num_envs != count:
            raise ValueError(f"the buffer has num_envs={target.num_envs}, but this environment needs num_envs={count}")

    def add(self, step: dict[str, Any], where: Any = None) -> None:
        if self._target.space is None or not self._target.space._leaves:
            # The first step sets the target's space, and a policy's first action may have any dtype.
            given = {name: step[name] for name in self._space}
            step = step | self._space._assemble(self._space._coerce(given, (self._count,) if self._count else ()))
        if isinstance(self._target, ReplayBuffer):
            self._target.add(where, **step)
            return
        for stream in range(self._count or 1) if where is None else np.flatnonzero(where).tolist():
            row = map_tree(lambda values: values[stream], step) if self._count else step  # noqa: B023
            self._target.add(row, (id(self), stream))
            self._is_open[stream] = True
            if row["terminated"] or row["truncated"]:
                self.end(np.arange(len(self._is_open)) == stream)

    def end(self, where: Any = None) -> None:
        if isinstance(self._target, ReplayBuffer):
            self._target.end_episode(where)
            return
        for stream in np.flatnonzero(self._is_open & (True if where is None else where)).tolist():
            self._is_open[stream] = False
            self._target.end_episode(stream=(id(self), stream), wait=False)


Extras = Callable[[dict[str, Any]], Mapping[str, Any]] | None


def _step(obs: Tree, action: Tree, next_obs: Tree, result: tuple[Any, ...], extras: Extras) -> dict[str, Any]:
    _, reward, terminated, truncated, info = result
    step = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs}
    return step | {"terminated": terminated, "truncated": truncated} | dict(extras(info) if extras else {})


class _RecordOne(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], target: ReplayBuffer | DatasetWriter, extras: Extras) -> None:
        super().__init__(env)
        self._recorder, self._extras, self._obs = _Recorder(env, target, None), extras, None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._recorder.end()
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = _copy(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        taken = _copy(action)
        result = self.env.step(action)
        obs, self._obs = self._obs, _copy(result[0])
        self._recorder.add(_step(obs, taken, self._obs, result, self._extras))
        return result


class _RecordMany(gym.vector.VectorWrapper):
    def __init__(self, env: Any, target: ReplayBuffer | DatasetWriter, extras: Extras) -> None:
        super().__init__(env)
        self._recorder, self._extras = _Recorder(env, target, env.num_envs), extras
        # The attribute first: some releases share one metadata dict among all the envs of a class.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            raise ValueError("the environment does not state its metadata['autoreset_mode']")
        self._mode, self._is_real = AutoresetMode(mode), np.ones(env.num_envs, bool)
        self._obs: Tree = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        obs, info = self.env.reset(seed=seed, options=options)
        self._recorder.end(mask)
        self._obs, self._is_real = _copy(obs), self._is_real | mask
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        taken = _copy(actions)
        result = self.env.step(actions)
        obs, self._obs, done = self._obs, _copy(result[0]), np.asarray(result[2] | result[3])
        next_obs = self._obs
        if self._mode is AutoresetMode.SAME_STEP and done.any():
            rows = zip(iterate(self.observation_space, next_obs), result[4]["final_obs"], done, strict=True)
            out = create_empty_array(self.single_observation_space, self.num_envs)
            next_obs = concatenate(
                self.single_observation_space, [last if end else row for row, last, end in rows], out
            )
        where = None if self._is_real.all() else self._is_real
        if self._mode is AutoresetMode.NEXT_STEP:  # The step after an end only resets.
            self._is_real = ~done
        self._recorder.add(_step(obs, taken, next_obs, result, self._extras), where)
        return result


def record(env: Any, target: ReplayBuffer | DatasetWriter, extras: Extras = None) -> Any:
    """Wraps an env, or a vector env in any autoreset mode, so that each real transition is added to `target`.

    The keys are those of `step_space`, and any that `extras(info)` returns. A reset ends the open episode.
    """
    if not isinstance(target, ReplayBuffer | DatasetWriter):
        raise TypeError(f"expected a ReplayBuffer or a DatasetWriter, got {type(target).__name__}")
    return (_RecordMany if isinstance(env, gym.vector.VectorEnv) else _RecordOne)(env, target, extras)
