"""Keys that are worked out as they are read."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, DictSpace, TextSpace, infer_space
from uniframe_interface.arrays import Array, Host, KeyPath, describe_key, is_float, match_leaves
from uniframe_interface.backends import NUMPY, to_host
from uniframe_interface.spaces import LeafSpace, merge

from ..common import Rows, groups, ranges
from ..files import Pool
from ._assembled import AssembledBatch, Source
from ._base import Batch
from ._plan import ReadPlan
from ._transitions import usual_reward

_INTEGER = BoxSpace(0, None, (), np.int64)
_KEPT_BYTES = 64 << 20
Added = tuple[LeafSpace, KeyPath | None, Callable[[Rows, Array], Array]]


def _with(batch: Batch, added: Mapping[str, Added]) -> Batch:
    try:
        space = merge(batch.space, DictSpace({name: entry[0] for name, entry in added.items()}))
    except ValueError as error:
        raise ValueError(f"{error}; give the new key another name") from None
    sources = {path: Source(batch, path) for path in batch.space.leaves}
    return AssembledBatch(batch, space, sources | {(name,): Source(batch, *entry[1:]) for name, entry in added.items()})


def _episode_of(batch: Batch, rows: Rows, _: None) -> Rows:
    return batch.episodes._parts.find(rows)


def _step_of(batch: Batch, rows: Rows, _: None) -> Rows:
    return rows - batch._bounds(rows)[0]


def with_indices(batch: Batch, episode: str | None, step: str | None) -> Batch:
    named = ((episode, _episode_of), (step, _step_of))
    return _with(batch, {name: (_INTEGER, None, partial(find, batch)) for name, find in named if name is not None})


class _MetadataColumn:
    def __init__(self, batch: Batch, name: str, default: Any) -> None:
        self._batch, self._name, self._default = batch, name, default
        self._known = Pool(_KEPT_BYTES, _weight)
        space = infer_space(self._stated(0))
        if not isinstance(space, LeafSpace):
            raise TypeError(f"the metadata {name!r} is {space}, not one array")
        if space.dtype.kind in "iu":  # A first value of 0 often stands among floats.
            later = (self._stated(number) for number in range(min(len(batch.episodes), 100)))
            space = BoxSpace(None, None, space.shape, np.result_type(*{np.asarray(value).dtype for value in later}))
        self.space: LeafSpace = space

    def _stated(self, episode: int) -> Any:
        metadata = self._batch.episodes.metadata(episode)
        if (value := metadata.get(self._name, self._default)) is None:
            raise KeyError(f"episode {episode} has no {self._name!r} among {list(metadata)}; pass default=")
        return value

    def _checked(self, episode: int) -> Host:
        try:
            return self.space.check_rows(self._stated(episode), ())
        except ValueError as error:
            raise ValueError(f"the metadata {self._name!r} of episode {episode} {error}") from None

    def __call__(self, rows: Rows, _: None) -> Host:
        episodes, inverse = np.unique(self._batch.episodes._parts.find(rows), return_inverse=True)
        values = self.space.blank_rows(len(episodes))
        for position, episode in enumerate(episodes.tolist()):
            values[position] = self._known.get(episode, partial(self._checked, episode))[()]
        return NUMPY.take_rows(values, inverse)


def _weight(array: Host) -> int:
    return array.nbytes + 256


def with_metadata(batch: Batch, names: tuple[str, ...], default: Any) -> Batch:
    columns = {name: _MetadataColumn(batch, name, default) for name in names}
    return _with(batch, {name: (column.space, None, column) for name, column in columns.items()})


def _looked_up(positions: Mapping[Any, int], table: Host, path: KeyPath, rows: Rows, values: Array) -> Host:
    values = to_host(values)
    try:
        found = np.array([positions[value] for value in values.reshape(-1).tolist()], np.int64)
    except KeyError as error:
        raise KeyError(f"the table has no entry for {error.args[0]!r}, a value of {describe_key(path)}") from None
    return NUMPY.take_rows(table, found).reshape(values.shape + table.shape[1:])


def _one_leaf(batch: Batch, key: Any) -> KeyPath:
    path, *others = match_leaves(batch.space.leaves, [key])
    if others:
        raise ValueError(f"{key!r} names {len(others) + 1} keys, not one")
    return path


def with_lookup(batch: Batch, name: str, table: Mapping[Any, Any], key: Any) -> Batch:
    path, space = _one_leaf(batch, key), infer_space(next(iter(table.values()), None))
    if not isinstance(space, BoxSpace | TextSpace):
        raise TypeError(f"the entries of the table are arrays or texts, not {space}")
    try:
        values = space.check_rows(
            [value if isinstance(value, str) else to_host(value) for value in table.values()], (len(table),)
        )
    except ValueError as error:
        raise ValueError(f"the table {error}") from None
    look_up = partial(_looked_up, {entry: position for position, entry in enumerate(table)}, values, path)
    return _with(batch, {name: (space.stacked(batch.space.leaves[path].shape), path, look_up)})


class _Returns:
    """The returns of the episodes that were read lately are kept."""

    def __init__(self, batch: Batch, path: KeyPath, gamma: float) -> None:
        leaf = batch.space.leaves[path]
        self._batch, self._path, self._gamma, self._known = batch, path, gamma, Pool(_KEPT_BYTES, _weight)
        self.space = BoxSpace(
            None, None, leaf.shape, leaf.dtype if is_float(leaf.dtype) and leaf.dtype.itemsize > 4 else "f4"
        )

    def _of_episode(self, first: int, last: int) -> Host:
        rows = ranges(np.array([first]), np.array([last + 1 - first]))
        returns, reach = np.array(to_host(self._batch._plan({self._path: rows}, ReadPlan())()[self._path]), float), 1
        while reach < len(returns) and self._gamma**reach:  # Each pass doubles the steps that a sum covers.
            returns[:-reach] += self._gamma**reach * returns[reach:]
            reach *= 2
        return returns.astype(self.space.dtype)

    def __call__(self, rows: Rows, _: None) -> Host:
        (firsts, lasts), out = self._batch._bounds(rows), self.space.blank_rows(len(rows))
        for first, positions in groups(firsts):
            compute = partial(self._of_episode, first, lasts[positions[0]])
            out[positions] = (compute() if self._batch._live else self._known.get(first, compute))[
                rows[positions] - first
            ]
        return out


def with_returns(batch: Batch, gamma: float, reward: Any, name: str) -> Batch:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma is from 0 to 1, got {gamma}")
    returns = _Returns(batch, usual_reward(batch) if reward is None else _one_leaf(batch, reward), float(gamma))
    return _with(batch, {name: (returns.space, None, returns)})
