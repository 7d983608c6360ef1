"""The Batch abstraction."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import ComputeBackend, Space, Transform, get_backend
from uniframe_interface.arrays import Host, KeyPath, Leaves, Pattern, Tree, describe_key, match_leaves, path_text
from uniframe_interface.backends import backend_of, warn_if_traced

from ..common import Request, Rows
from ._episodes import Episodes
from ._index import check_index
from ._live import Live, while_held
from ._plan import Finish, Origin, ReadPlan, Write


def _carry_out(writes: list[Write]) -> None:
    for write in writes:
        write.storage._write_leaves(write.rows, write.leaves)


class RowsBelow(NamedTuple):
    """Those of a view's rows, at `positions` among them, that are these `rows` of `batch`."""

    batch: "Batch"
    positions: Rows | slice
    rows: Rows


class Batch(ABC):
    """Rows of one `space`, grouped in `episodes`, that read as arrays of `backend`.

    `batch[i]` is one row. A slice, a mask or an integer array of any shape gives rows stacked on leading axes, as
    numpy would. What a read returns belongs to the caller. Views hold no data and nest in any order.
    """

    space: Space
    backend: ComputeBackend
    metadata: dict[str, Any]
    """What the source says of itself as a whole, such as "format" and "fps". A view has a copy of its own."""

    _reads_in_bulk = False
    """Whether one read of several batches, cut up, is the same as reading each, and cheaper."""
    _is_random = False
    """Whether a random transform lies below, which must be told the rows that belong to one sample."""
    _is_remote = False
    _live: Live = ()
    """The buffers below this Batch, whose rows change."""

    @property
    @abstractmethod
    def episodes(self) -> Episodes: ...

    @abstractmethod
    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        """Tells `plan` which stored rows `request` needs, and returns the function that builds the answer."""

    def _route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        """Where these values would go. Nothing is written yet, so a refusal changes nothing."""
        raise TypeError(f"a {type(self).__name__} is read-only; write to the Batch that it was made from")

    def _origin(self, path: KeyPath, rows: Rows) -> Origin:
        """Where rows of one episode are stored, so that their encoded form can be copied."""
        return None

    def _rows_below(self, rows: Rows) -> list[RowsBelow]:
        """Each Batch that this one takes its rows from, even if it has none of these; nothing if it stores them."""
        return []

    def _bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        """The first and the last row of each row's episode."""
        parts = self.episodes._parts
        episodes = parts.find(rows)
        return parts.starts[episodes], parts.ends[episodes] - 1

    def _pin(self, rows: Rows) -> Rows:
        """Numbers that go on standing for these steps while a buffer moves their rows."""
        return rows

    def _unpin(self, pins: Rows) -> Rows:
        """The rows of pinned steps now. An IndexError if one is gone."""
        return pins

    def _one_step_on(self, paths: Collection[KeyPath]) -> "Batch | None":
        """A Batch with the next value of these leaves, if the source holds them once more than it has steps."""
        return None

    def _padding(self, path: KeyPath, rows: Rows) -> Host | None:
        """Which entries of a leaf are padding, on its leading axes; None if it never has any."""
        return None

    def _scaled(self, path: KeyPath, size: tuple[int, int]) -> "Batch | None":
        """A Batch with this leaf at another size, if a video decoder can scale it on the way."""
        return None

    def _cached(self, paths: Collection[KeyPath]) -> "Batch":
        from ._cache import cached

        return cached(self, paths)

    def _provenance(self) -> object:
        """Something whose repr changes whenever the rows do; None if nothing short of the rows can tell."""
        return None

    def __len__(self) -> int:
        return self.episodes._parts.total

    def keys(self) -> list[Any]:
        """The path of each leaf, with levels joined by "/". A path that this would confuse with another is a tuple."""
        texts = [path_text(path) for path in self.space.leaves]
        return [
            path if texts.count(text) > 1 and "/" in "".join(path) else text
            for path, text in zip(self.space.leaves, texts, strict=True)
            if path
        ]

    def __getitem__(self, index: Any) -> Tree:
        if self._live or self._is_random:
            warn_if_traced("reading a replay buffer or a random transform")
        return while_held(self._live, self._read_index, index)

    def _read_index(self, index: Any) -> Tree:
        rows = check_index(index, len(self))
        if rows.ndim == 1:
            return self._read(rows)
        leaves = self._read_leaves(rows.reshape(-1))
        leaves = {path: value.reshape(rows.shape + tuple(value.shape[1:])) for path, value in leaves.items()}
        leaves = self.backend.hand_over(leaves)
        if rows.ndim == 0:
            leaves = {path: value[()] if isinstance(value, np.ndarray) else value for path, value in leaves.items()}
        return self.space.assemble(leaves)

    def _read(self, rows: Rows) -> Tree:
        """Reads a vector of rows that are known to be valid."""
        return self.space.assemble(self.backend.hand_over(self._read_leaves(rows)))

    def _read_leaves(self, rows: Rows) -> Leaves:
        """The leaves as the storages and views give them, before the hand-over to `backend`."""
        return self._plan(dict.fromkeys(self.space.leaves, rows), ReadPlan())()

    def __setitem__(self, index: Any, values: Tree) -> None:
        while_held(self._live, self._write, index, values)

    def _write(self, index: Any, values: Tree) -> None:
        rows = check_index(index, len(self))
        leaves = self.space.coerce(values, rows.shape)
        # As in numpy, the last value for a repeated row wins; on a device that would be left to chance.
        distinct, from_end = np.unique(rows.reshape(-1)[::-1], return_index=True)
        for path, value in leaves.items():
            value = value.reshape((rows.size, *self.space.leaves[path].shape))
            leaves[path] = backend_of(value).take_rows(value, rows.size - 1 - from_end)
        writes = self._route_write(distinct, leaves)
        for write in writes:
            for path in write.leaves:
                if not write.storage._can_overwrite(path):
                    raise TypeError(f"{describe_key(path)} is in a storage that cannot be overwritten")
        try:
            _carry_out(writes)
        except KeyboardInterrupt:
            _carry_out(writes)  # Writing twice does no harm, and no row is left with only some of its keys new.
            raise

    def __iter__(self) -> Iterator[Tree]:
        return (self[row] for row in range(len(self)))

    def episode(self, number: int) -> "Batch":
        """One episode."""
        return self.subset(episodes=[operator.index(number)])

    def subset(self, rows: Any = None, episodes: Any = None) -> "Batch":
        """The given rows or episodes, in the given order. A gap in `rows` starts a new episode."""
        from ._subset import subset_of_episodes, subset_of_rows

        if (rows is None) == (episodes is None):
            raise ValueError("pass either rows= or episodes=")
        if rows is None:
            return while_held(self._live, subset_of_episodes, self, episodes)
        return while_held(self._live, subset_of_rows, self, rows)

    def select(self, *paths: Pattern) -> "Batch":
        """Only these leaves or subtrees. `*` matches any characters; no match is a KeyError."""
        from ._view import View

        return View(self, self.space.with_only(match_leaves(self.space.leaves, list(paths))))

    def exclude(self, *paths: Pattern) -> "Batch":
        """All but these leaves or subtrees."""
        from ._view import View

        unwanted = match_leaves(self.space.leaves, list(paths))
        return View(self, self.space.with_only([path for path in self.space.leaves if path not in unwanted]))

    def to(self, backend: str | ComputeBackend | None = None, device: Any = None) -> "Batch":
        """The same rows as arrays of another backend, or on another device."""
        from ._view import View

        if backend is None:
            backend = self.backend if device is None else self.backend.name
        return View(self, backend=get_backend(backend, device))

    def map(self, fn: Transform | Callable[[Tree], Tree], keys: Pattern | Iterable[Pattern] | None = None) -> "Batch":
        """Rows passed through `fn` as they are read.

        `fn` gets the part of the rows that `keys` names (all by default), in this Batch's backend and with one
        leading axis. What it returns takes that part's place. A plain function is tried on one row now, to learn
        the space of its output. A built-in transform leaves alone the keys that it has no use for.
        """
        from ._transformed import mapped

        return mapped(self, fn, keys)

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
        from ._transitions import transitions

        return transitions(self, obs, action, reward, keep_terminal)

    def stats(self, keys: Pattern | Iterable[Pattern] | None = None, *, frames: int = 512) -> dict[str, dict[str, Any]]:
        """For each key of numbers: mean, std, min, max, q01, q10, q50, q90, q99, nan_count and inf_count.

        Each has the shape of a row; for pictures it is per channel, over `frames` random rows. `count` is the rows that
        were used, and `quantile_rows` those that the quantiles are of. Padding, NaN and infinity are left out.
        """
        from ._stats import stats

        return stats(self, keys, frames)

    def cache(self, keys: Pattern | Iterable[Pattern] | None = None) -> "Batch":
        """The same rows, with `keys` (all by default) loaded into memory now. What was compressed stays so."""
        return self._cached(match_leaves(self.space.leaves, keys))

    def with_indices(self, episode: str | None = "episode_index", step: str | None = "step_index") -> "Batch":
        """Adds the number of each row's episode, and that of its step in it, under these names; None leaves one out."""
        from ._derived import with_indices

        return with_indices(self, episode, step)

    def with_metadata(self, *names: str, default: Any = None) -> "Batch":
        """Adds entries of each episode's metadata as keys. An episode that lacks one gets `default`, if it is given."""
        from ._derived import with_metadata

        return with_metadata(self, names, default)

    def with_lookup(self, name: str, table: Mapping[Any, Any], key: Pattern = "task") -> "Batch":
        """Adds the entry of `table` for each row's `key`, such as the embedding of its task."""
        from ._derived import with_lookup

        return with_lookup(self, name, table, key)

    def with_returns(self, gamma: float = 0.99, reward: Pattern | None = None, name: str = "return_to_go") -> "Batch":
        """Adds the discounted sum of the rewards from each row to the end of its episode."""
        from ._derived import with_returns

        return with_returns(self, gamma, reward, name)

    def filter_episodes(self, keep: Callable[[dict[str, Any]], Any] | None = None, /, **equal: Any) -> "Batch":
        """The episodes whose metadata `keep` accepts, and has the values in `equal`."""
        from ._subset import filter_episodes

        return filter_episodes(self, keep, equal)

    def split(self, validation: float = 0.1, seed: int = 0) -> tuple["Batch", "Batch"]:
        """Training and validation episodes, chosen at random. `validation` is a share; each part gets at least one."""
        from ._subset import split

        return split(self, validation, seed)

    def __repr__(self) -> str:
        from ._display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ._display import as_html

        return as_html(self)
