"""Any Batch as the transitions of reinforcement learning."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, DictSpace, Space
from uniframe_interface._dtypes import Host
from uniframe_interface._trees import Array, KeyPath, find_nodes, is_under, match_nodes
from uniframe_interface.backends._lookup import to_host
from uniframe_interface.spaces._base import LeafSpace
from uniframe_interface.spaces._composite import CompositeSpace

from .._errors import DataWarning
from .._rows import Rows
from ..storages._spec import subspace
from ._assembled import AssembledBatch, Source, reshaped
from ._base import Batch
from ._combined import CombinedBatch
from ._plan import ReadPlan
from ._stacks import blank_out
from ._subset import Runs, SubsetBatch

_NAMES = {
    "obs": ("obs", "observation", "observations"),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards", "next.reward"),
    "next_obs": ("next_obs", "next_observation", "next_observations"),
    "terminated": ("terminated", "terminations", "terminals", "terminal", "is_terminal", "dones", "done", "next.done"),
    "truncated": ("truncated", "truncations", "timeouts", "next.truncated"),
}
_NO_OBSERVATION = {
    *(name for names in _NAMES.values() for name in names),
    *("index", "frame_index", "episode_index", "task_index", "task", "timestamp", "time", "discount"),
    *("is_first", "is_last", "success", "fail", "info", "infos", "env_infos", "actions_abs", "action_dict"),
    *("next", "collector", "episode", "traj_ids", "step_count", "is_init", "compress_len"),
}
_OF_THE_OUTCOME = ("reward", "terminated", "truncated")
_FLAG = BoxSpace(None, None, (), bool)

Part = tuple[Space, dict[KeyPath, KeyPath]]  # A space, and the leaf of the source for each of its own leaves.


def _part(space: Space, nodes: dict[str, KeyPath] | KeyPath) -> Part:
    if isinstance(nodes, tuple):
        return subspace(space, nodes), {leaf[len(nodes) :]: leaf for leaf in space._leaves if is_under(leaf, nodes)}
    parts = {name: _part(space, node) for name, node in nodes.items()}
    leaves = {(name, *path): leaf for name, part in parts.items() for path, leaf in part[1].items()}
    return DictSpace({name: part[0] for name, part in parts.items()}), leaves


def _find(space: CompositeSpace, role: str, given: Any = None) -> Part | None:
    if given is not None:
        patterns = given if isinstance(given, list) else [given]
        nodes = [node for pattern in patterns for node in match_nodes(space._leaves, pattern)]
        is_one = len(nodes) == 1 and not isinstance(given, list)
        return _part(space, nodes[0] if is_one else {"/".join(node): node for node in nodes})
    for name in _NAMES[role] if role in _OF_THE_OUTCOME else ():
        if ("next", name) in space._leaves:  # As TorchRL has them.
            return _part(space, ("next", name))
    for name in _NAMES[role]:
        if name in space._children:
            return _part(space, (name,))
    for name in _NAMES[role] if role in ("obs", "action") else ():
        if dotted := [key for key in space._children if key.startswith(f"{name}.")]:
            return _part(space, {key.removeprefix(f"{name}."): (key,) for key in dotted})
    return None


def usual_reward(batch: Batch) -> KeyPath:
    found = _find(batch.space, "reward") if isinstance(batch.space, CompositeSpace) else None
    if found is None or () not in found[1]:
        raise KeyError(f"no key holds the reward; name it with reward=. The keys are {batch.keys()}")
    return found[1][()]


def _other_keys(space: CompositeSpace, action: Part) -> Part:
    taken = _NO_OBSERVATION | {leaf[0] for leaf in action[1].values()}
    if isinstance(outcome := space._children.get("next"), CompositeSpace) and set(outcome._children) - taken:
        taken |= set(space._children) - set(outcome._children)  # What a policy adds has no next value.
    if not (names := [name for name in space._children if name not in taken]):
        raise KeyError(f"no key holds the observation; name it with obs=. The keys are {list(space._children)}")
    return _part(space, (names[0],) if len(names) == 1 else {name: (name,) for name in names})


def _stored_next(space: CompositeSpace, obs: Part) -> dict[KeyPath, KeyPath] | None:
    """The source's own next observation, if it has one for each leaf."""
    for name in _NAMES["next_obs"]:
        leaves = {path: (name, *leaf[1:]) for path, leaf in obs[1].items() if leaf[0] in _NAMES["obs"]}
        if len(leaves) == len(obs[1]) and all(leaf in space._leaves for leaf in leaves.values()):
            return leaves
    leaves = {path: ("next", *leaf) for path, leaf in obs[1].items()}
    return leaves if all(leaf in space._leaves for leaf in leaves.values()) else None


def _constant(value: Any, dtype: type, rows: Rows, _: None) -> Host:
    return np.full(len(rows), value, dtype)


def _cut_off(batch: Batch, rows: Rows, terminated: Array) -> Host:
    is_last = batch._bounds(rows)[1] == rows
    return is_last if terminated is None else is_last & ~to_host(terminated).reshape(len(rows)).astype(bool)


def _blanked(absent: Rows, space: LeafSpace, rows: Rows, values: Array) -> Array:
    return blank_out(values, np.isin(rows, absent), space)


def _without_last_steps(batch: Batch, flag: KeyPath | None, keep_terminal: bool) -> tuple[Batch, Batch, Rows]:
    """The steps that have a successor, those successors, and the rows that are kept although they have none."""
    episodes = batch.episodes
    origins = np.flatnonzero(episodes.lengths)
    starts, lengths = episodes.starts[origins], episodes.lengths[origins]
    ended = np.zeros(len(origins), bool)
    if flag is not None:
        ended = to_host(batch._plan({flag: starts + lengths - 1}, ReadPlan())()[flag]).reshape(-1).astype(bool)
    if ended.any() and not keep_terminal:
        warnings.warn(
            f"the last step of {ended.sum()} terminated episodes has no next observation, and is left out; "
            "keep_terminal=True keeps it",
            DataWarning,
            stacklevel=4,
        )
    kept = ended & keep_terminal
    fit = np.flatnonzero(lengths - 1 + kept)
    now = SubsetBatch(batch, Runs(episodes, origins[fit], starts[fit], (lengths - 1 + kept)[fit]))
    # A kept last step reads itself as its successor, in a run of its own, and is then blanked.
    runs = np.stack([starts + 1, starts + lengths - 1], 1).ravel(), np.stack([lengths - 1, kept], 1).ravel()
    used = np.flatnonzero(runs[1])
    later = SubsetBatch(batch, Runs(episodes, origins.repeat(2)[used], runs[0][used], runs[1][used]))
    return now, later, now.episodes._parts.ends[kept[fit]] - 1


def transitions(batch: Batch, obs: Any, action: Any, reward: Any, keep_terminal: bool) -> Batch:
    if isinstance(batch, CombinedBatch):  # Each source knows its own conventions.
        return CombinedBatch(transitions(source, obs, action, reward, keep_terminal) for source in batch._sources)
    space, usual = batch.space, batch.metadata.get("transition_keys", {})
    obs, action = (
        given or [pattern for pattern in usual.get(role, ()) if find_nodes(space._leaves, pattern)] or None
        for role, given in (("obs", obs), ("action", action))
    )
    if not isinstance(space, CompositeSpace) or (actions := _find(space, "action", action)) is None:
        raise KeyError(f"no key holds the action; name it with action=. The keys are {batch.keys()}")
    observations = _find(space, "obs", obs) or _other_keys(space, actions)
    scalars = {role: _find(space, role) for role in ("terminated", "truncated")}
    scalars["reward"] = None if isinstance(reward, int | float) else _find(space, "reward", reward)
    paths = {role: part[1].get(()) for role, part in scalars.items() if part is not None}
    if None in paths.values():
        raise ValueError(f"a reward or a flag is one array, but {[r for r, path in paths.items() if not path]} is not")
    # Some formats put a reward or a flag in the row of the observation that it came with.
    arriving = {("is_terminal",), *((name,) for name in batch.metadata.get("arriving_keys", ()))}

    now, absent, following = batch, np.zeros(0, np.int64), _stored_next(space, observations)
    needed = [*observations[1].values(), *(path for path in arriving if path in paths.values())]
    if (later := batch if following else batch._one_step_on(needed)) is None:
        flag = None if paths.get("terminated") in arriving else paths.get("terminated")
        now, later, absent = _without_last_steps(batch, flag, keep_terminal)

    sources = {("obs", *path): Source(now, leaf) for path, leaf in observations[1].items()}
    sources |= {("action", *path): Source(now, leaf) for path, leaf in actions[1].items()}
    for path, leaf in (following or observations[1]).items():
        blank = partial(_blanked, absent, space._leaves[leaf]) if len(absent) else None
        sources["next_obs", *path] = Source(later, leaf, blank)
    spaces: dict[str, Space] = {"reward": BoxSpace(None, None, ()), "terminated": _FLAG, "truncated": _FLAG}
    for role, found in paths.items():
        stored = space._leaves[found or ()]
        shape, dtype = () if stored.shape == (1,) else stored.shape, stored.dtype if role == "reward" else bool
        spaces[role] = BoxSpace(None, None, shape, dtype)
        sources[role,] = Source(later if found in arriving else now, found, partial(reshaped, shape, dtype))
    if "reward" not in paths:
        if reward is None:
            warnings.warn("no key holds a reward, so it is 0; pass reward= to choose", DataWarning, stacklevel=3)
        sources["reward",] = Source(now, None, partial(_constant, reward or 0, np.float32))
    sources.setdefault(("terminated",), Source(now, None, partial(_constant, False, bool)))
    sources.setdefault(("truncated",), sources["terminated",]._replace(compute=partial(_cut_off, now)))

    next_space = observations[0]._replace(
        {p: space._leaves[leaf] for p, leaf in (following or observations[1]).items()}
    )
    spaces |= {"obs": observations[0], "action": actions[0], "next_obs": next_space}
    return AssembledBatch(now, DictSpace({role: spaces[role] for role in _NAMES}), sources)
