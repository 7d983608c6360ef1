"""Batch, the front that users hold, and the way from it to its node and back."""

import operator
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from uniframe_interface import ComputeBackend, Space, Transform, get_backend
from uniframe_interface.arrays import Pattern, Tree, match_leaves
from uniframe_interface.backends import backend_of, warn_if_traced

from ..common import DataWarning, completely
from .display import as_html, as_text
from .nodes import (
    BufferLock,
    Episodes,
    Node,
    RegroupedNode,
    Write,
    cached,
    check_index,
    filter_episodes,
    in_backend,
    keys_of,
    map_node,
    selected,
    split,
    stats,
    subset_of_episodes,
    subset_of_rows,
    transitions,
    while_held,
    with_advantages,
    with_indices,
    with_lookup,
    with_metadata,
    with_returns,
    without_idle,
)
from .timed import resampled


class Batch(ABC):  # Users' subclasses may have abstract methods.
    """Rows of one `space`, grouped in `episodes`, that read as arrays of `backend`.

    You get a Batch from `open_dataset`, from `from_arrays` or from a view of another Batch, and every replay buffer is
    one.

    `batch[i]` is one row. A slice, a mask or an integer array of any shape gives rows stacked on leading axes, as numpy
    would. What a read returns belongs to the caller. The methods that return a Batch return views, which hold no data
    and nest in any order.

    Raises:
        IndexError: If an index is out of range.
        KeyError: If a key or a pattern matches nothing.
        UniframeError: If a read meets a damaged file or a failing disk.

    Examples:
        >>> dataset = ud.open_dataset("demo")
        >>> dataset[[0, 40]]["camera"].shape
        (2, 96, 96, 3)
        >>> len(dataset.select("action").episode(1))
        30
    """

    space: Space
    backend: ComputeBackend
    metadata: dict[str, Any]
    """What the source says of itself as a whole, such as "format" and "fps". A view has a copy of its own."""

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise TypeError("a Batch is made by open_dataset, from_arrays or StorageBatch; for a view, subclass View")
        self._read_node = node
        self.space = node.space
        self.backend = node.backend
        self.metadata = node.metadata

    @property
    def read_node(self) -> Node:
        """What the library reads this Batch through. Its members are internal, and may change in any version."""
        return self._read_node

    @property
    def episodes(self) -> Episodes:
        """How the rows are grouped."""
        return self.read_node.episodes

    def __len__(self) -> int:
        return len(self.read_node)

    def keys(self) -> list[Any]:
        """The path of each leaf, with levels joined by "/". A path that this would confuse with another is a tuple."""
        return keys_of(self.space)

    def __getitem__(self, index: Any) -> Tree:
        node = self.read_node
        if node.live or node.is_random:
            warn_if_traced("reading a replay buffer or a random transform")
        return while_held(node.live, _read, self, node, index)

    def __setitem__(self, index: Any, values: Tree) -> None:
        node = self.read_node
        while_held(node.live, _write, self, node, index, values)

    def __iter__(self) -> Iterator[Tree]:
        return (self[row] for row in range(len(self)))

    def episode(self, number: int) -> "Batch":
        """One episode."""
        return self.subset(episodes=[operator.index(number)])

    def subset(self, rows: Any = None, episodes: Any = None) -> "Batch":
        """The given rows or episodes, in the given order. A gap in `rows` starts a new episode."""
        if (rows is None) == (episodes is None):
            raise ValueError("pass either rows= or episodes=")
        parent = parent_node(self)
        if rows is None:
            return Batch(while_held(parent.live, subset_of_episodes, parent, episodes))
        return Batch(while_held(parent.live, subset_of_rows, parent, rows))

    def select(self, *paths: Pattern) -> "Batch":
        """Only these leaves or subtrees. `*` matches any characters; no match is a KeyError."""
        return Batch(selected(parent_node(self), match_leaves(self.space.leaves, list(paths))))

    def exclude(self, *paths: Pattern) -> "Batch":
        """All but these leaves or subtrees."""
        unwanted = match_leaves(self.space.leaves, list(paths))
        return Batch(selected(parent_node(self), [path for path in self.space.leaves if path not in unwanted]))

    def to(self, backend: str | ComputeBackend | None = None, device: Any = None) -> "Batch":
        """The same rows as arrays of another backend, or on another device."""
        if backend is None:
            backend = self.backend if device is None else self.backend.name
        return Batch(in_backend(parent_node(self), get_backend(backend, device)))

    def map(self, fn: Transform | Callable[[Tree], Tree], keys: Pattern | Iterable[Pattern] | None = None) -> "Batch":
        """Rows passed through `fn` as they are read.

        `fn` gets the part of the rows that `keys` names (all by default), in this Batch's backend and with one
        leading axis. What it returns takes that part's place. A plain function is tried on one row now, to learn
        the space of its output. A built-in transform leaves alone the keys that it has no use for. One that
        treats each leaf by itself treats `next_obs` as it does `obs`; see `Transform.on`.
        """
        return Batch(map_node(parent_node(self), fn, keys))

    def transitions(
        self,
        *,
        obs: Pattern | list[Pattern] | None = None,
        action: Pattern | list[Pattern] | None = None,
        reward: Pattern | float | None = None,
        keep_terminal: bool = False,
    ) -> "Batch":
        """Rows of obs, action, reward, next_obs, terminated and truncated, put together as they are read.

        Keys are found by their usual names, unless they are named here; `reward` may be a constant. Where the source
        lacks the observation after an episode's last action, that step is left out. `keep_terminal` keeps it if it
        terminated, with zeros as its next_obs.
        """
        return Batch(transitions(parent_node(self), obs, action, reward, keep_terminal))

    def stats(self, keys: Pattern | Iterable[Pattern] | None = None, *, frames: int = 512) -> dict[str, dict[str, Any]]:
        """For each key of numbers: mean, std, min, max, q01, q10, q50, q90, q99, nan_count and inf_count.

        Each has the shape of a row; for pictures it is per channel, over `frames` random rows. `count` is the rows that
        were used, and `quantile_rows` those that the quantiles are of. Padding, NaN and infinity are left out.
        """
        return stats(node_of(self), keys, frames)

    def cache(self, keys: Pattern | Iterable[Pattern] | None = None) -> "Batch":
        """The same rows, with `keys` (all by default) loaded into memory now. What was compressed stays so."""
        return Batch(cached(node_of(self), match_leaves(self.space.leaves, keys)))

    def with_indices(self, episode: str | None = "episode_index", step: str | None = "step_index") -> "Batch":
        """Adds the number of each row's episode, and that of its step in it, under these names; None leaves one out."""
        return Batch(with_indices(parent_node(self), episode, step))

    def with_metadata(self, *names: str, default: Any = None) -> "Batch":
        """Adds entries of each episode's metadata as keys. An episode that lacks one gets `default`, if it is given."""
        return Batch(with_metadata(parent_node(self), names, default))

    def with_lookup(self, name: str, table: Mapping[Any, Any], key: Pattern = "task") -> "Batch":
        """Adds the entry of `table` for each row's `key`, such as the embedding of its task."""
        return Batch(with_lookup(parent_node(self), name, table, key))

    def with_returns(self, gamma: float = 0.99, reward: Pattern | None = None, name: str = "return_to_go") -> "Batch":
        """Adds the discounted sum of the rewards from each row to the end of its episode."""
        return Batch(with_returns(parent_node(self), gamma, reward, name))

    def with_advantages(
        self,
        gamma: float = 0.99,
        lam: float = 0.95,
        value: Pattern = "value",
        next_value: Pattern = "next_value",
        *,
        reward: Pattern | None = None,
    ) -> "Batch":
        """Adds `advantage`, by generalised advantage estimation, and `value_target`, which is that plus the value.

        `next_value` is the value of a step's own `next_obs`. It counts unless the step is `terminated`, so the estimate
        is right at a truncation and at the newest step. Over a buffer, both keys follow the steps and their values.
        """
        return Batch(with_advantages(parent_node(self), gamma, lam, value, next_value, reward))

    def filter_episodes(self, keep: Callable[[dict[str, Any]], Any] | None = None, /, **equal: Any) -> "Batch":
        """The episodes whose metadata `keep` accepts, and has the values in `equal`."""
        parent = parent_node(self)
        return Batch(while_held(parent.live, filter_episodes, parent, keep, equal))

    def without_idle(self, keys: Pattern | Iterable[Pattern], tolerance: float | None = None) -> "Batch":
        """Each episode without the steps at its start and end in which `keys` stand still. They are read once, now.

        A value stands still while it is within `tolerance` of the first or the last one; by default that is 1% of its
        range, or half of a usual step if that is less. An episode in which nothing moves is left out.
        """
        parent = parent_node(self)
        return Batch(while_held(parent.live, without_idle, parent, keys, tolerance))

    def resample(self, fps: float, method: str = "previous", tolerance: float | None = None) -> "Batch":
        """Each episode at `fps` rows a second from its first row on, by `timestamp`, `time_ns` or the stated rate.

        `method` and `tolerance` are those of `align`. Rewards are not summed, and a flag on a skipped row is not kept.
        """
        node, left_out = resampled(parent_node(self), fps, method, tolerance)
        if left_out:
            warnings.warn(f"{left_out} rows are left out, since no value lies within the tolerance", DataWarning, 2)
        return Batch(node)

    def split(self, validation: float = 0.1, seed: int = 0) -> tuple["Batch", "Batch"]:
        """Training and validation episodes, chosen at random. `validation` is a share; each part gets at least one."""
        parent = parent_node(self)
        training, held_out = while_held(parent.live, split, parent, validation, seed)
        return Batch(training), Batch(held_out)

    def __repr__(self) -> str:
        return as_text(node_of(self), type(self).__name__)

    def _repr_html_(self) -> str:
        return as_html(node_of(self), type(self).__name__)


class BufferNode(Node):
    """The base of a replay buffer's node. `lock.call` holds the buffer still, and may be called again inside.

    A buffer makes a new one each time that `read_node` is asked for. So its views keep it alive and pickle with it,
    yet no cycle delays the return of its memory. Views keep what they work out until the buffer has changed, and
    learn of that from three things: `episodes` is a new object, `overwrites` has risen, or a step has another id.
    """

    def __init__(self, buffer: Batch, lock: BufferLock) -> None:
        super().__init__(buffer.space, buffer.backend, buffer.metadata)
        self.buffer = buffer
        self.live = (lock,)

    @abstractmethod
    def overwrites(self) -> int: ...


def node_of(batch: Batch) -> Node:
    """The node of a Batch, with what a user has assigned to the Batch or overridden in a subclass."""
    node = batch.read_node
    if batch.__class__.episodes is not Batch.episodes and not node.live:
        node = RegroupedNode(node, batch.episodes)
    node.space = batch.space
    node.backend = batch.backend
    node.metadata = batch.metadata
    return node


def batch_of(node: Node) -> Batch:
    """A Batch that reads a node: the buffer itself, if it is a buffer's."""
    return node.buffer if isinstance(node, BufferNode) else Batch(node)


def check_batch(batch: object) -> Batch:
    """Refuses what is not a Batch, and a buffer whose keys are not known yet."""
    if not isinstance(batch, Batch):
        raise TypeError(f"expected a Batch, got {type(batch).__name__}; see from_arrays and StorageBatch")
    if not batch.space.leaves and batch.read_node.live:
        raise ValueError("the buffer has no keys yet; give it space=, or add a step first")
    return batch


def parent_node(batch: object) -> Node:
    """The node of a Batch that a view is about to be made of."""
    return node_of(check_batch(batch))


def _read(batch: Batch, node: Node, index: Any) -> Tree:
    rows = check_index(index, len(node))
    if rows.ndim == 1:
        return batch.space.assemble(batch.backend.hand_over(node.read_leaves(rows)))
    leaves = node.read_leaves(rows.reshape(-1))
    leaves = {path: value.reshape(rows.shape + tuple(value.shape[1:])) for path, value in leaves.items()}
    leaves = batch.backend.hand_over(leaves)
    if rows.ndim == 0:
        leaves = {path: value[()] if isinstance(value, np.ndarray) else value for path, value in leaves.items()}
    return batch.space.assemble(leaves)


def _write(batch: Batch, node: Node, index: Any, values: Tree) -> None:
    rows = check_index(index, len(node))
    leaves = batch.space.coerce(values, rows.shape)
    # As in numpy, the last value for a repeated row wins; on a device that would be left to chance.
    distinct, from_end = np.unique(rows.reshape(-1)[::-1], return_index=True)
    for path, value in leaves.items():
        value = value.reshape((rows.size, *batch.space.leaves[path].shape))
        leaves[path] = backend_of(value).take_rows(value, rows.size - 1 - from_end)
    writes = node.route_write(distinct, leaves)
    completely(lambda: _carry_out(writes))  # So that no row is left with only some of its keys new.


def _carry_out(writes: list[Write]) -> None:
    for write in writes:
        write()
