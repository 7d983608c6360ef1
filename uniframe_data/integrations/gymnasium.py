"""Gymnasium's spaces both ways, and wrappers that record environments."""

import copy
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import uniframe_interface as ui
from uniframe_interface.arrays import Tree, map_tree, tree_leaves
from uniframe_interface.backends import framework_of, to_host

from ..common import DataWarning
from ..datasets import DatasetWriter
from ..replay import BufferBase
from ._gymnasium_versions import NEXT_STEP, SAME_STEP, autoreset_mode, discrete

__all__ = ["from_gym_space", "record", "step_space", "to_gym_space"]

_LONGEST_TEXT = 1 << 16
# Where an env that resets within a step puts the last observation of the episode.
_FINAL_OBS_KEYS = ("final_obs", "final_observation", "terminal_observation")
_SUSPECT_ENDS = 3


def from_gym_space(space: gym.Space[Any]) -> ui.Space:
    """Converts a space of Gymnasium.

    Args:
        space: The Gymnasium space.

    Returns:
        The uniframe space that holds the same values.

    Raises:
        TypeError: If uniframe has no such space, as for a graph.

    Examples:
        >>> import gymnasium
        >>> from_gym_space(gymnasium.spaces.Discrete(3)) == ui.DiscreteSpace(3)
        True
    """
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
    """Converts a space for Gymnasium.

    Args:
        space: The uniframe space.

    Returns:
        The Gymnasium space that holds the same values. Text is limited to printable ASCII, since Gymnasium needs a set
        of characters.

    Raises:
        TypeError: If Gymnasium has no such space, as for Python objects.

    Examples:
        >>> to_gym_space(ui.DiscreteSpace(3))
        Discrete(3)
    """
    if isinstance(space, ui.BoxSpace):
        return spaces.Box(space.low.copy(), space.high.copy(), space.shape, space.dtype.type)
    if isinstance(space, ui.DiscreteSpace):
        return discrete(space.n, space.start, space.dtype.type)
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
    """Describes the steps that `record` adds.

    Args:
        env: A single env or a vector env.

    Returns:
        The space of one step of one env, for `space=` of a buffer or a writer.

    Examples:
        >>> import gymnasium
        >>> sorted(step_space(gymnasium.make("CartPole-v1")))
        ['action', 'next_obs', 'obs', 'reward', 'terminated', 'truncated']
    """
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    obs, action = (from_gym_space(getattr(env, f"{prefix}{name}_space")) for name in ("observation", "action"))
    reward = ui.BoxSpace(None, None, ())
    flag = ui.BoxSpace(None, None, (), bool)
    return ui.DictSpace(
        {"obs": obs, "action": action, "reward": reward, "next_obs": obs, "terminated": flag, "truncated": flag}
    )


def _copy(tree: Tree) -> Tree:
    """An environment may reuse its arrays and dicts, and a policy its actions."""
    return map_tree(_copy_leaf, tree)


def _copy_leaf(value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.copy()
    framework = framework_of(value)
    if framework is None or framework.name == "numpy":
        return copy.deepcopy(value)
    # A jax array never changes, but the next step may be given its memory.
    return value.detach().clone() if framework.name == "torch" else value.copy()


def _are_equal(first: Tree, second: Tree) -> bool:
    return all(tree_leaves(map_tree(lambda a, b: np.array_equal(to_host(a), to_host(b)), first, second)))


def _row(tree: Tree, number: int) -> Tree:
    return map_tree(lambda values: values[number], tree)


class _Recorder:
    """Takes steps for a buffer or a writer: of one env, or of `count` on a leading axis."""

    def __init__(self, env: Any, target: BufferBase | DatasetWriter, count: int | None) -> None:
        self._target = target
        self._count = count
        self._space = step_space(env)
        self._is_open = np.zeros(count or 1, bool)
        if isinstance(target, BufferBase) and target.num_envs != count:
            raise ValueError(f"the buffer has num_envs={target.num_envs}, but this environment needs num_envs={count}")

    def add(self, step: dict[str, Any], where: Any = None) -> None:
        if self._target.space is None or not self._target.space.leaves:
            # The first step sets the target's space, and a policy's first action may have any dtype.
            given = {name: step[name] for name in self._space}
            step = step | self._space.assemble(self._space.coerce(given, (self._count,) if self._count else ()))
        if isinstance(self._target, BufferBase):
            roles = self._target.metadata.get("roles")
            self._target.add(where, **({roles.get(name, name): step[name] for name in step} if roles else step))
            return
        for stream in range(self._count or 1) if where is None else np.flatnonzero(where).tolist():
            row = _row(step, stream) if self._count else step
            self._target.add(row, (id(self), stream))
            self._is_open[stream] = True
            if row["terminated"] or row["truncated"]:
                self.end(np.arange(len(self._is_open)) == stream)

    def end(self, where: Any = None) -> None:
        if isinstance(self._target, BufferBase):
            self._target.end_episode(where)
            return
        for stream in np.flatnonzero(self._is_open & (True if where is None else where)).tolist():
            self._is_open[stream] = False
            self._target.end_episode(stream=(id(self), stream), wait=False)

    def flush(self) -> None:
        """Sends on the steps that a Ray buffer holds back."""
        if isinstance(self._target, BufferBase) and hasattr(self._target, "flush"):
            self._target.flush()


Extras = Callable[[dict[str, Any]], Mapping[str, Any]] | None


def _step(obs: Tree, action: Tree, next_obs: Tree, result: tuple[Any, ...], extras: Extras) -> dict[str, Any]:
    _, reward, terminated, truncated, info = result
    step = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs}
    return step | {"terminated": terminated, "truncated": truncated} | dict(extras(info) if extras else {})


def _autoreset_wrapper(env: gym.Env[Any, Any]) -> Any:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.Autoreset):
            return env
        env = env.env
    return None


class _RecordOne(gym.Wrapper[Any, Any, Any, Any]):
    """Records a single env."""

    def __init__(self, env: gym.Env[Any, Any], target: BufferBase | DatasetWriter, extras: Extras) -> None:
        super().__init__(env)
        self._recorder = _Recorder(env, target, None)
        self._extras = extras
        self._autoreset = _autoreset_wrapper(env)
        self._obs: Tree = None
        self._is_in_step = False  # Stays true after an interrupt or an error, when the env may have moved on.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._is_in_step = True
        self._recorder.end()
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = _copy(obs)
        self._is_in_step = False
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        only_resets = self._autoreset is not None and self._autoreset.autoreset
        is_real = not only_resets and not self._is_in_step
        obs = self._obs
        taken = _copy(action)
        self._is_in_step = True
        result = self.env.step(action)
        self._obs = _copy(result[0])
        if is_real:
            self._recorder.add(_step(obs, taken, self._next_obs(result), result, self._extras))
        else:
            self._recorder.end()
        self._is_in_step = False
        return result

    def close(self) -> None:
        self._recorder.flush()
        super().close()

    def _next_obs(self, result: tuple[Any, ...]) -> Tree:
        _, _, terminated, truncated, info = result
        for key in _FINAL_OBS_KEYS:
            if key in info and (terminated or truncated):
                return info[key]
        return self._obs


def _step_keeping_last_obs(step: Callable[[Any], Any], action: Any) -> tuple[Any, ...]:
    obs, reward, terminated, truncated, info = step(action)
    return _copy(obs) if terminated or truncated else obs, reward, terminated, truncated, info


class _RecordMany(gym.vector.VectorWrapper):
    """Records a vector env."""

    def __init__(self, env: Any, target: BufferBase | DatasetWriter, extras: Extras) -> None:
        super().__init__(env)
        self._recorder = _Recorder(env, target, env.num_envs)
        self._extras = extras
        self._mode = autoreset_mode(env)
        self._is_real = np.ones(env.num_envs, bool)
        self._obs: Tree = None
        self._suspect_ends: int | None = 0  # None once it is known whether final observations survive the reset.
        if self._mode == SAME_STEP and isinstance(env.unwrapped, gym.vector.SyncVectorEnv):
            # It resets an env before we see its last observation, and the reset may write to the same array.
            for inner in env.unwrapped.envs:
                vars(inner)["step"] = functools.partial(_step_keeping_last_obs, inner.step)
            self._suspect_ends = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = np.array(to_host((options or {}).get("reset_mask", np.ones(self.num_envs, bool))))
        is_real = self._is_real | mask
        self._is_real = self._is_real & ~mask
        obs, info = self.env.reset(seed=seed, options=options)
        self._recorder.end(mask)
        self._obs = _copy(obs)
        self._is_real = is_real
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs = self._obs
        is_real = self._is_real
        taken = _copy(actions)
        # After an interrupt or an error the envs may have moved on, so the step that follows is left out.
        self._is_real = np.zeros(self.num_envs, bool)
        result = self.env.step(actions)
        self._obs = _copy(result[0])
        done = np.logical_or(to_host(result[2]), to_host(result[3])).reshape(self.num_envs)
        next_obs = self._obs
        if self._mode == SAME_STEP and done.any():
            next_obs = self._with_final_obs(obs, result[4], done)
        if is_real.any():
            where = None if is_real.all() else is_real
            self._recorder.add(_step(obs, taken, next_obs, result, self._extras), where)
        else:
            self._recorder.end()
        # In next-step mode, the step after an end only resets.
        self._is_real = ~done if self._mode == NEXT_STEP else np.ones(self.num_envs, bool)
        return result

    def close(self, **options: Any) -> None:
        self._recorder.flush()
        super().close(**options)

    def _with_final_obs(self, obs: Tree, info: dict[str, Any], done: Any) -> Tree:
        """The new observations, with the last of its episode for each env that has been reset."""
        finals = next((info[key] for key in _FINAL_OBS_KEYS if key in info), None)
        if finals is None:
            raise ValueError("the environment resets in the same step, but its info has no 'final_obs'")

        def on_host(values: Any) -> Any:
            host = to_host(values)
            return host.astype(object) if host.dtype.kind == "U" else host.copy()

        def merge(space: gym.Space[Any], rows: Tree, lasts: dict[int, Tree]) -> Tree:
            if isinstance(space, spaces.Dict):
                return {key: merge(space[key], rows[key], {n: v[key] for n, v in lasts.items()}) for key in space}
            if isinstance(space, spaces.Tuple):
                parts = enumerate(space)
                return tuple(merge(part, rows[at], {n: v[at] for n, v in lasts.items()}) for at, part in parts)
            merged = list(rows) if isinstance(rows, tuple) else on_host(rows)
            for number, last in lasts.items():
                merged[number] = to_host(last) if framework_of(last) else last
            return tuple(merged) if isinstance(rows, tuple) else merged

        is_by_env = isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object)
        lasts = {
            number: finals[number] if is_by_env else _row(finals, number) for number in np.flatnonzero(done).tolist()
        }
        next_obs = merge(self.single_observation_space, self._obs, lasts)
        if self._suspect_ends is not None:
            self._check_final_obs(obs, next_obs)
        return next_obs

    def _check_final_obs(self, obs: Tree, next_obs: Tree) -> None:
        """Warns if the first few episodes all end, by a jump, on the very observation that the next one begins with."""
        if not _are_equal(next_obs, self._obs):
            self._suspect_ends = None
        elif self._suspect_ends is not None and not _are_equal(obs, next_obs):
            self._suspect_ends += 1
        if self._suspect_ends == _SUSPECT_ENDS:
            self._suspect_ends = None
            warnings.warn(
                "each info['final_obs'] so far equals the observation after the reset, so next_obs is probably wrong "
                "where an episode ends; have the environment return a copy of an array that it reuses",
                DataWarning,
                stacklevel=4,
            )


def record(env: Any, target: BufferBase | DatasetWriter, extras: Extras = None) -> Any:
    """Wraps an env so that each real transition is added to a buffer or a dataset.

    The keys are those of `step_space`. A reset ends the open episode. Closing the env sends on the steps that a
    RayReplayBuffer holds back.

    Args:
        env: A single env, or a vector env in any autoreset mode.
        target: A replay buffer of any kind, or a DatasetWriter.
        extras: A function `extras(info)` that returns further keys for the step.

    Returns:
        The wrapped env, which you step as usual.

    Raises:
        ValueError: If the buffer's `num_envs` is not that of the env.

    Examples:
        >>> import gymnasium
        >>> buffer = ud.ReplayBuffer(1000)
        >>> env = record(gymnasium.make("CartPole-v1"), buffer)
        >>> obs, info = env.reset(seed=0)
        >>> result = env.step(0)
        >>> len(buffer)
        1
    """
    if not isinstance(target, BufferBase | DatasetWriter):
        raise TypeError(f"expected a ReplayBuffer or a DatasetWriter, got {type(target).__name__}")
    return (_RecordMany if isinstance(env, gym.vector.VectorEnv) else _RecordOne)(env, target, extras)
