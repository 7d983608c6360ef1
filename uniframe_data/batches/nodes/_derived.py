"""Keys that are worked out as they are read."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, DictSpace, TextSpace, infer_space
from uniframe_interface.arrays import Array, Host, KeyPath, describe_key, is_float, match_leaves
from uniframe_interface.backends import NUMPY, to_host
from uniframe_interface.spaces import LeafSpace, merge

from ...common import KeyNames, Rows, groups
from ...files import Pool
from ._assembled import AssembledNode, Source
from ._live import LastResult
from ._node import Node
from ._transitions import usual_reward

INTEGER = BoxSpace(0, None, (), np.int64)
_KEPT_BYTES = 64 << 20
Added = tuple[LeafSpace, KeyPath | None, Callable[[Rows, Array], Array]]


def with_keys(node: Node, added: Mapping[str, Added]) -> Node:
    try:
        space = merge(node.space, DictSpace({name: entry[0] for name, entry in added.items()}))
    except ValueError as error:
        raise ValueError(f"{error}; give the new key another name") from None
    sources = {path: Source(node, path) for path in node.space.leaves}
    return AssembledNode(node, space, sources | {(name,): Source(node, *entry[1:]) for name, entry in added.items()})


def _episode_of(node: Node, rows: Rows, _: None) -> Rows:
    return node.episodes.parts.find(rows)


def _step_of(node: Node, rows: Rows, _: None) -> Rows:
    return rows - node.bounds(rows)[0]


def with_indices(node: Node, episode: str | None, step: str | None) -> Node:
    named = ((episode, _episode_of), (step, _step_of))
    return with_keys(node, {name: (INTEGER, None, partial(find, node)) for name, find in named if name is not None})


class _MetadataColumn:
    """One entry of each episode's metadata, as a value for each row."""

    def __init__(self, node: Node, name: str, default: Any) -> None:
        self._node = node
        self._name = name
        self._default = default
        self._known = LastResult[Any]()
        space = infer_space(self._stated(0))
        if not isinstance(space, LeafSpace):
            raise TypeError(f"the metadata {name!r} is {space}, not one array")
        if space.dtype.kind in "iu":  # A first value of 0 often stands among floats.
            later = (self._stated(number) for number in range(min(len(node.episodes), 100)))
            space = BoxSpace(None, None, space.shape, np.result_type(*{np.asarray(value).dtype for value in later}))
        self.space: LeafSpace = space

    def _stated(self, episode: int) -> Any:
        metadata = self._node.episodes.metadata(episode)
        stated = metadata.get(self._name)
        value = self._default if stated is None else stated
        if value is None:
            raise KeyError(f"episode {episode} has no {self._name!r} among {list(metadata)}; pass default=")
        return value

    def _checked(self, episode: int) -> Host:
        try:
            return self.space.check_rows(self._stated(episode), ())
        except ValueError as error:
            raise ValueError(f"the metadata {self._name!r} of episode {episode} {error}") from None

    def __call__(self, rows: Rows, _: None) -> Host:
        episodes, inverse = np.unique(self._node.episodes.parts.find(rows), return_inverse=True)
        values = self.space.blank_rows(len(episodes))
        known = self._known.get(self._node.episodes, _new_pool)  # A buffer's episodes change their numbers.
        for position, episode in enumerate(episodes.tolist()):
            values[position] = known.get(episode, partial(self._checked, episode))[()]
        return NUMPY.take_rows(values, inverse)


def _weight(array: Host) -> int:
    return array.nbytes + 256


def _new_pool() -> Any:
    return Pool(_KEPT_BYTES, _weight)


def with_metadata(node: Node, names: tuple[str, ...], default: Any) -> Node:
    columns = {name: _MetadataColumn(node, name, default) for name in names}
    return with_keys(node, {name: (column.space, None, column) for name, column in columns.items()})


def _looked_up(positions: Mapping[Any, int], table: Host, path: KeyPath, rows: Rows, values: Array) -> Host:
    values = to_host(values)
    try:
        found = np.array([positions[value] for value in values.reshape(-1).tolist()], np.int64)
    except KeyError as error:
        raise KeyError(f"the table has no entry for {error.args[0]!r}, a value of {describe_key(path)}") from None
    return NUMPY.take_rows(table, found).reshape(values.shape + table.shape[1:])


def one_leaf(node: Node, key: Any) -> KeyPath:
    path, *others = match_leaves(node.space.leaves, [key])
    if others:
        raise ValueError(f"{key!r} names {len(others) + 1} keys, not one")
    return path


def with_lookup(node: Node, name: str, table: Mapping[Any, Any], key: Any) -> Node:
    path = one_leaf(node, key)
    space = infer_space(next(iter(table.values()), None))
    if not isinstance(space, BoxSpace | TextSpace):
        raise TypeError(f"the entries of the table are arrays or texts, not {space}")
    try:
        values = space.check_rows(
            [value if isinstance(value, str) else to_host(value) for value in table.values()], (len(table),)
        )
    except ValueError as error:
        raise ValueError(f"the table {error}") from None
    look_up = partial(_looked_up, {entry: position for position, entry in enumerate(table)}, values, path)
    return with_keys(node, {name: (space.stacked(node.space.leaves[path].shape), path, look_up)})


class _Returns:
    """The discounted sum of the rewards from each row on. Those of the episodes that were read lately are kept."""

    def __init__(self, node: Node, path: KeyPath, gamma: float) -> None:
        leaf = node.space.leaves[path]
        is_wide = is_float(leaf.dtype) and leaf.dtype.itemsize > 4
        self.space = BoxSpace(None, None, leaf.shape, leaf.dtype if is_wide else np.float32)
        self._node = node
        self._path = path
        self._gamma = gamma
        self._known = LastResult[Any]()

    def _of_episode(self, first: int, last: int) -> Host:
        rewards = self._node.read({self._path: np.arange(first, last + 1)})[self._path]
        returns = np.array(to_host(rewards), float)
        reach = 1
        while reach < len(returns) and self._gamma**reach:  # Each pass doubles the steps that a sum covers.
            returns[:-reach] += self._gamma**reach * returns[reach:]
            reach *= 2
        return returns.astype(self.space.dtype)

    def __call__(self, rows: Rows, _: None) -> Host:
        node = self._node
        firsts, lasts = node.bounds(rows)
        # An episode of a buffer is known by the ids of its ends, which stay when its rows move.
        first_ids = node.ids_of(firsts) if node.live else firsts
        last_ids = node.ids_of(lasts) if node.live else lasts
        known = self._known.get(node.overwrites(), _new_pool)
        out = self.space.blank_rows(len(rows))
        for first, positions in groups(firsts):
            at = positions[0]
            last = int(lasts[at])
            episode = (int(first_ids[at]), int(last_ids[at]), last - first)
            returns = known.get(episode, partial(self._of_episode, first, last))
            out[positions] = returns[rows[positions] - first]
        return out


def with_returns(node: Node, gamma: float, reward: Any, name: str) -> Node:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma is from 0 to 1, got {gamma}")
    reward = reward or KeyNames.in_metadata(node.metadata).changed().get("reward")
    returns = _Returns(node, usual_reward(node) if reward is None else one_leaf(node, reward), float(gamma))
    return with_keys(node, {name: (returns.space, None, returns)})
