"""Any Batch as the transitions of reinforcement learning."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, DictSpace, Space
from uniframe_interface.arrays import Array, Host, KeyPath, find_nodes, is_under, match_nodes
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import CompositeSpace, LeafSpace

from ...common import DataWarning, Rows
from ...common import step_names as names
from ...storages import subspace
from ._assembled import AssembledNode, Source, reshaped
from ._combined import CombinedNode
from ._node import Node, keys_of
from ._row_map import Runs
from ._subset import SubsetNode
from ._view import below_views
from ._windows import blank_out

# Which observation a row's action, reward and flags go with. They leave the row's own, or arrive at it.
LEAVING = "leaving"
ARRIVING = "arriving"
REWARD_ARRIVING = "reward_arriving"
PAIRINGS = (LEAVING, ARRIVING, REWARD_ARRIVING)
UNDECIDED = "undecided"
CONVENTIONS = ("pairing", "leaving_keys", "arriving_keys", "transition_keys")  # The metadata that is followed here.

_NAMES = {
    "obs": names.OBSERVATION,
    "action": names.ACTION,
    "reward": names.REWARD,
    "next_obs": names.NEXT_OBSERVATION,
    "terminated": (*names.TERMINATED, *names.DONE),
    "truncated": names.TRUNCATED,
}
_NO_OBSERVATION = {
    *(name for usual in _NAMES.values() for name in usual),
    *(*names.LAST_STEP, *names.FIRST_STEP, *names.EPISODE_ID),
    *("index", "frame_index", "episode_index", "task_index", "task", "timestamp", "time", "discount"),
    *("is_first", "is_last", "success", "fail", "info", "infos", "env_infos", "actions_abs", "action_dict"),
    *("next", "collector", "episode", "traj_ids", "step_count", "is_init", "compress_len"),
}
_OF_THE_OUTCOME = ("reward", "terminated", "truncated")
_FLAG = BoxSpace(None, None, (), bool)

Part = tuple[Space, dict[KeyPath, KeyPath]]  # A space, and the leaf of the source for each of its own leaves.


def _part(space: Space, nodes: dict[str, KeyPath] | KeyPath) -> Part:
    if isinstance(nodes, tuple):
        return subspace(space, nodes), {leaf[len(nodes) :]: leaf for leaf in space.leaves if is_under(leaf, nodes)}
    parts = {name: _part(space, node) for name, node in nodes.items()}
    leaves = {(name, *path): leaf for name, part in parts.items() for path, leaf in part[1].items()}
    return DictSpace({name: part[0] for name, part in parts.items()}), leaves


def _find(space: CompositeSpace, role: str, given: Any = None) -> Part | None:
    if given is not None:
        patterns = given if isinstance(given, list) else [given]
        nodes = [node for pattern in patterns for node in match_nodes(space.leaves, pattern)]
        is_one = len(nodes) == 1 and not isinstance(given, list)
        return _part(space, nodes[0] if is_one else {"/".join(node): node for node in nodes})
    for name in _NAMES[role] if role in _OF_THE_OUTCOME else ():
        if ("next", name) in space.leaves:  # As TorchRL has them.
            return _part(space, ("next", name))
    for name in _NAMES[role]:
        if name in space.children:
            return _part(space, (name,))
    for name in _NAMES[role] if role in ("obs", "action") else ():
        dotted = [key for key in space.children if key.startswith(f"{name}.")]
        if dotted:
            return _part(space, {key.removeprefix(f"{name}."): (key,) for key in dotted})
    return None


def usual_reward(node: Node) -> KeyPath:
    found = _find(node.space, "reward") if isinstance(node.space, CompositeSpace) else None
    if found is None or () not in found[1]:
        raise KeyError(f"no key holds the reward; name it with reward=. The keys are {keys_of(node.space)}")
    return found[1][()]


def _other_keys(space: CompositeSpace, action: Part) -> Part:
    taken = _NO_OBSERVATION | {leaf[0] for leaf in action[1].values()}
    outcome = space.children.get("next")
    if isinstance(outcome, CompositeSpace) and set(outcome.children) - taken:
        taken |= set(space.children) - set(outcome.children)  # What a policy adds has no next value.
    taken |= {f"next_{name}" for name in space.children}
    keys = [name for name in space.children if name not in taken]
    if not keys:
        raise KeyError(f"no key holds the observation; name it with obs=. The keys are {list(space.children)}")
    return _part(space, (keys[0],) if len(keys) == 1 else {name: (name,) for name in keys})


def _stored_next(space: CompositeSpace, obs: Part) -> dict[KeyPath, KeyPath] | None:
    """The source's own next observation, if it has one for each leaf."""
    for name in _NAMES["next_obs"]:
        leaves = {path: (name, *leaf[1:]) for path, leaf in obs[1].items() if leaf[0] in _NAMES["obs"]}
        if len(leaves) == len(obs[1]) and all(leaf in space.leaves for leaf in leaves.values()):
            return leaves
    leaves = {path: (f"next_{leaf[0]}", *leaf[1:]) for path, leaf in obs[1].items()}
    if all(leaf in space.leaves for leaf in leaves.values()):
        return leaves
    leaves = {path: ("next", *leaf) for path, leaf in obs[1].items()}
    return leaves if all(leaf in space.leaves for leaf in leaves.values()) else None


def _constant(value: Any, dtype: type, rows: Rows, _: None) -> Host:
    return np.full(len(rows), value, dtype)


def _cut_off(node: Node, rows: Rows, terminated: Array) -> Host:
    is_last = node.bounds(rows)[1] == rows
    if terminated is None:
        return is_last
    flags = to_host(terminated) != 0
    return is_last & ~flags.all(tuple(range(1, flags.ndim)))


def _blanked(absent: Rows, space: LeafSpace, rows: Rows, values: Array) -> Array:
    return blank_out(values, np.isin(rows, absent), space)


def _values(node: Node, path: KeyPath, rows: Rows) -> Host:
    return to_host(node.read({path: rows})[path])


def _is_set(node: Node, path: KeyPath, rows: Rows) -> Host:
    values = _values(node, path, rows)
    return (values != 0).any(tuple(range(1, values.ndim)))


def _last_rows(node: Node) -> Rows:
    episodes = node.episodes
    return (episodes.starts + episodes.lengths - 1)[episodes.lengths > 0]


def _warn(text: str) -> None:
    warnings.warn(text, DataWarning, stacklevel=5)


def _has_terminated(node: Node, paths: dict[str, KeyPath], rows: Rows) -> Host:
    ended = _is_set(node, paths["terminated"], rows)
    return ended & ~_is_set(node, paths["truncated"], rows) if _includes_time_limits(paths) else ended


def _includes_time_limits(paths: dict[str, KeyPath]) -> bool:
    """A `done` beside a flag for time limits is set for those too."""
    return "truncated" in paths and paths.get("terminated", ("",))[-1] in names.DONE


def _unless_truncated(node: Node, truncated: KeyPath, shape: tuple[int, ...], rows: Rows, done: Array) -> Host:
    limits = _values(node, truncated, rows).reshape(len(rows), *shape) != 0
    return (to_host(done).reshape(len(rows), *shape) != 0) & ~limits


def _without_last_steps(node: Node, ended: Host, keep_terminal: bool) -> tuple[Node, Node, Rows]:
    """The steps that have a successor, those successors, and the rows that are kept although they have none.

    `ended` says for each episode with steps whether its last one terminated.
    """
    episodes = node.episodes
    origins = np.flatnonzero(episodes.lengths)
    starts = episodes.starts[origins]
    lengths = episodes.lengths[origins]
    if ended.any() and not keep_terminal:
        _warn(
            f"the last step of {ended.sum()} terminated episodes has no next observation, and is left out with its "
            "reward; keep_terminal=True keeps it"
        )
    kept = ended & keep_terminal
    fit = np.flatnonzero(lengths - 1 + kept)
    now = SubsetNode(node, Runs(episodes, origins[fit], starts[fit], (lengths - 1 + kept)[fit]))
    # A kept last step reads itself as its successor, in a run of its own, and is then blanked.
    runs = np.stack([starts + 1, starts + lengths - 1], 1).ravel(), np.stack([lengths - 1, kept], 1).ravel()
    used = np.flatnonzero(runs[1])
    later = SubsetNode(node, Runs(episodes, origins.repeat(2)[used], runs[0][used], runs[1][used]))
    return now, later, now.episodes.parts.ends[kept[fit]] - 1


def _check_one_convention(node: Node) -> None:
    """A view of combined sources has lost the conventions in which they differ."""
    node = below_views(node)
    if not isinstance(node, CombinedNode):
        return
    for source in node.sources:
        _check_one_convention(source)
        for name in ("pairing", "arriving_keys"):
            if source.metadata.get(name) != node.metadata.get(name) and source.metadata.get(name) != LEAVING:
                raise ValueError(
                    "the combined sources pair actions and rewards with observations in different ways; "
                    "call transitions() on each of them, or on the CombinedBatch itself, and make the view after that"
                )


def _arriving_roles(node: Node, observations: Part, paths: dict[str, KeyPath]) -> set[str]:
    """The parts of a step that the source puts in the row of the observation that they led to."""
    pairing = node.metadata.get("pairing")
    if pairing == UNDECIDED:
        _warn(
            "a row's action may be the one that led to its observation, as after a dummy first action or in LIBERO, "
            f"but is taken as the one that followed it; open the dataset with pairing={ARRIVING!r} or {LEAVING!r}"
        )
    early = node.metadata.get("leaving_keys", ())
    if pairing == LEAVING or all(leaf[0] in early for leaf in observations[1].values()):
        return set()
    if pairing in (ARRIVING, REWARD_ARRIVING):
        return {*paths, "action"} if pairing == ARRIVING else set(paths)
    keys = {("is_terminal",), *((name,) for name in node.metadata.get("arriving_keys", ()))}
    return {role for role, path in paths.items() if path in keys}


def _mind_last_rewards(node: Node, paths: dict[str, KeyPath], arriving: set[str], keep_terminal: bool) -> set[str]:
    """The arriving roles, given that the last row of each episode is about to be left out.

    RLDS calls the reward there meaningless, yet most robot datasets put the one for success there.
    """
    last = _last_rows(node)
    paid = last[_is_set(node, paths["reward"], last)]
    if not len(paid):
        return arriving
    if "terminated" in paths and (keep_terminal or "terminated" not in arriving):
        ended = _has_terminated(node, paths, paid)
        if ended.all():  # These steps are kept, or else get a warning of their own.
            return arriving - {"terminated"}
    is_sparse = _is_set(node, paths["reward"], np.arange(len(node))).sum() == len(paid)
    closing = [(name,) for name in ("is_last", "is_terminal") if (name,) in node.space.leaves]
    is_closed = bool(closing) and bool(np.any([_is_set(node, path, paid) for path in closing], 0).all())
    if is_sparse and is_closed and node.metadata.get("pairing") != LEAVING and node.episodes.lengths.min() != 1:
        return arriving | set(paths)
    if is_sparse or (is_closed and ("is_first",) in node.space.leaves):
        _warn(
            f"the last step of {len(paid)} episodes has a reward but no next observation, and is left out; if a row's "
            f"reward is for reaching its observation, open the dataset with pairing={REWARD_ARRIVING!r}"
        )
    return arriving


def _ending_at_flags(steps: Node, roles: list[str]) -> Node:
    """The same rows, with an episode's end after each flag, so that no window and no sum runs past one."""
    if steps.live or not len(steps) or not roles:
        return steps
    rows = np.arange(len(steps))
    is_last = np.zeros(len(rows), bool)
    for role in roles:
        is_last |= _values(steps, (role,), rows).reshape(len(rows), -1).all(1)
    episodes = steps.episodes
    if not np.delete(is_last, _last_rows(steps)).any():
        return steps
    is_last[_last_rows(steps)] = True
    stops = np.flatnonzero(is_last) + 1
    lengths = np.diff(stops, prepend=0)
    return SubsetNode(steps, Runs(episodes, episodes.parts.find(stops - 1), stops - lengths, lengths))


def _outcome_paths(space: CompositeSpace, reward: Any) -> dict[str, KeyPath]:
    """The keys of the reward and of the flags, for those that the source has."""
    parts = {role: _find(space, role) for role in ("terminated", "truncated")}
    parts["reward"] = None if isinstance(reward, int | float) else _find(space, "reward", reward)
    found = {role: part[1] for role, part in parts.items() if part is not None}
    several = [role for role, leaves in found.items() if () not in leaves]
    if several:
        raise ValueError(f"a reward or a flag is one array, but {several} is not")
    return {role: leaves[()] for role, leaves in found.items()}


def transitions(node: Node, obs: Any, action: Any, reward: Any, keep_terminal: bool) -> Node:
    if isinstance(node, CombinedNode):  # Each source knows its own conventions.
        return CombinedNode([transitions(source, obs, action, reward, keep_terminal) for source in node.sources])
    _check_one_convention(node)
    space = node.space
    usual = node.metadata.get("transition_keys", {})
    obs, action = (
        given or [pattern for pattern in usual.get(role, ()) if find_nodes(space.leaves, pattern)] or None
        for role, given in (("obs", obs), ("action", action))
    )
    actions = _find(space, "action", action) if isinstance(space, CompositeSpace) else None
    if not isinstance(space, CompositeSpace) or actions is None:
        raise KeyError(f"no key holds the action; name it with action=. The keys are {keys_of(node.space)}")
    observations = _find(space, "obs", obs) or _other_keys(space, actions)
    paths = _outcome_paths(space, reward)
    following = _stored_next(space, observations)
    arriving = set() if following else _arriving_roles(node, observations, paths)

    needed = [*observations[1].values(), *(paths[role] for role in paths if role in arriving)]
    needed += actions[1].values() if "action" in arriving else ()
    now = node
    later = node if following else node.next_values(needed)
    absent = np.zeros(0, np.int64)
    if later is None:
        if "reward" in paths and "reward" not in arriving:
            arriving = _mind_last_rewards(node, paths, arriving, keep_terminal)
        last = _last_rows(node)
        has_flag = "terminated" in paths and "terminated" not in arriving
        ended = _has_terminated(node, paths, last) if has_flag else np.zeros(len(last), bool)
        now, later, absent = _without_last_steps(node, ended, keep_terminal)

    def rows_of(role: str) -> Node:
        return later if role in arriving else now

    sources = {("obs", *path): Source(now, leaf) for path, leaf in observations[1].items()}
    sources |= {("action", *path): Source(rows_of("action"), leaf) for path, leaf in actions[1].items()}
    next_leaves = following or observations[1]
    for path, leaf in next_leaves.items():
        blank = partial(_blanked, absent, space.leaves[leaf]) if len(absent) else None
        sources["next_obs", *path] = Source(later, leaf, blank)
    spaces: dict[str, Space] = {"reward": BoxSpace(None, None, ()), "terminated": _FLAG, "truncated": _FLAG}
    for role, found in paths.items():
        stored = space.leaves[found]
        shape = () if stored.shape == (1,) else stored.shape
        dtype = stored.dtype if role == "reward" else bool
        spaces[role] = BoxSpace(None, None, shape, dtype)
        compute: Any = partial(reshaped, shape, dtype)
        if role == "terminated" and _includes_time_limits(paths):
            compute = partial(_unless_truncated, rows_of("truncated"), paths["truncated"], shape)
        sources[role,] = Source(rows_of(role), found, compute)
    if "reward" not in paths:
        if reward is None:
            warnings.warn("no key holds a reward, so it is 0; pass reward= to choose", DataWarning, stacklevel=3)
        sources["reward",] = Source(now, None, partial(_constant, reward or 0, np.float32))
    sources.setdefault(("terminated",), Source(now, None, partial(_constant, False, bool)))
    sources.setdefault(("truncated",), sources["terminated",]._replace(compute=partial(_cut_off, now)))

    next_space = observations[0].with_leaves({path: space.leaves[leaf] for path, leaf in next_leaves.items()})
    spaces |= {"obs": observations[0], "action": actions[0], "next_obs": next_space}
    steps = AssembledNode(now, DictSpace({role: spaces[role] for role in _NAMES}), sources)
    steps.metadata = {name: value for name, value in node.metadata.items() if name not in CONVENTIONS}
    return _ending_at_flags(steps, [role for role in ("terminated", "truncated") if role in paths])
