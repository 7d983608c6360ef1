"""What a sampler sees of a Batch: steps with ids, and how they follow each other."""

import functools
from collections.abc import Callable
from typing import Self, TypeAlias

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Array, Host, Leaves, Tree

from ..batches import Batch, Episodes, is_live, node_of
from ..common import KeyNames, Request, Rows, map_shared

WHOLE_EPISODE = 1 << 60
"""A number of steps that no episode reaches."""

# For some ids: whether each may be drawn now, and whether one that may not could be drawn later.
Condition: TypeAlias = Callable[[Rows], tuple[Host, Host]]


class Timeline:
    """The steps that a sampler draws from. Nothing can be changed through it.

    Each step has an id. A dataset's ids are its row numbers. A replay buffer counts the steps of all envs as they are
    added, so an id names the same step until that is evicted, and the next step of an episode need not have the next
    id. Ids are passed as one-dimensional int64 arrays, and must be among `ids`.

    Args:
        batch: The Batch whose steps it shows. A sampler is given its timeline, so only a test has to make one.

    Examples:
        >>> timeline = ud.Timeline(ud.from_arrays({"n": np.arange(5)}, episode_lengths=[2, 3]))
        >>> timeline.ids, timeline.behind(np.array([1, 4])).tolist()
        (range(0, 5), [1, 2])
    """

    frame_stack = 1
    """How many frames each observation stacks."""

    condition: Condition | None = None
    """What `where` has asked of the steps. A sampler may ignore it: steps that fail it are then drawn again."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    @property
    def ids(self) -> range:
        """The steps that are there, oldest first."""
        return range(len(self._batch))

    @property
    def capacity(self) -> int:
        """The size of an array with an entry for each step, at `id % capacity`."""
        return len(self._batch)

    @property
    def space(self) -> Space:
        """The keys of a step."""
        return self._batch.space

    @property
    def names(self) -> KeyNames:
        """The key that has each role, such as `names.reward`."""
        return KeyNames.in_metadata(self._batch.metadata)

    @property
    def episodes(self) -> Episodes:
        """The episodes, in rows. `ids_of(episodes.starts)` are their oldest steps."""
        return self._batch.episodes

    @property
    def is_live(self) -> bool:
        """Whether steps may come and go between two draws."""
        return is_live(self._batch)

    @property
    def has_lasting_ids(self) -> bool:
        """Whether an id names the same step at the next draw. It does not in a view that moves a buffer's rows."""
        return not self.is_live

    def rows_of(self, ids: Rows) -> Rows:
        """The rows of the Batch that these steps are now."""
        return ids

    def ids_of(self, rows: Rows) -> Rows:
        """The ids of these rows of the Batch."""
        return rows

    def ahead(self, ids: Rows, limit: int = WHOLE_EPISODE, cross_episodes: bool = False) -> tuple[Rows, Host]:
        """How many steps, up to `limit`, follow each in its episode (or its env's stream), and if more may come."""
        last = len(self._batch) - 1 if cross_episodes else node_of(self._batch).bounds(ids)[1]
        return np.minimum(last - ids, limit), np.zeros(len(ids), bool)

    def behind(self, ids: Rows) -> Rows:
        """How many steps of its episode are there before each."""
        return ids - node_of(self._batch).bounds(ids)[0]

    def is_first(self, ids: Rows) -> Host:
        """Whether each step began its episode."""
        return self.behind(ids) == 0

    def shift(self, ids: Rows, offsets: Rows) -> Rows:
        """The steps that lie `offsets[i, j]` further on in the stream of `ids[i]`. They must be there."""
        return ids[:, None] + offsets

    def read(self, ids: Rows, key: str) -> Tree:
        """The values of one key at these steps."""
        paths = [path for path in self.space.leaves if path[0] == key]
        if not paths:
            raise KeyError(f"there is no key {key!r}; there are {self._batch.keys()}")
        return self.space.with_only(paths).assemble(self.read_leaves(dict.fromkeys(paths, ids)))[key]

    def read_leaves(self, request: Request) -> Leaves:
        """For each path in `request`, such as `("obs", "goal")`, its values at the ids that it maps to."""
        return node_of(self._batch).read(request)

    def read_steps(self, ids: Rows) -> Leaves:
        """The values of every path at these steps."""
        return self.read_leaves(dict.fromkeys(self.space.leaves, ids))

    def where(self, test: Callable[[Rows], Host | tuple[Host, Host]]) -> Self:
        """The same timeline, for a base that should draw only the steps for which `test(ids)` is true.

        `test` may give a second mask, which is false for a failing step that can never pass. A base may forget those.
        """
        narrowed = object.__new__(type(self))
        vars(narrowed).update(vars(self))  # A shallow copy, in a fifth of the time that `copy.copy` takes.
        narrowed.condition = functools.partial(_check_both, self.condition, test)
        return narrowed

    def uniform_slices(self, count: int, length: int, cross_episodes: bool, rng: np.random.Generator) -> Rows | None:
        """A shortcut to the ids of uniformly drawn slices. None if there is no shortcut, or it finds too few."""
        return None

    def ages_on_device(self, ids: Rows) -> Array | None:
        """How many steps of its episode came before each, as an array of the device that counts them, or None."""
        return None

    def read_sequences(self, ids: Rows) -> Leaves | None:
        """A shortcut to `read_steps` for ids of any shape, which is then the leading shape of each leaf; or None."""
        return None

    def read_summed(self, ids: Rows, powers: Host) -> Leaves | None:
        """A shortcut to n-step transitions, or None. `powers` are those of gamma, from 0 to n."""
        return None


class TimelineInTurn(Timeline):
    """A dataset whose uniform draws are made for the sampler: `next_steps(count)` goes on through a shuffled order."""

    def __init__(self, batch: Batch, next_steps: Callable[[int], Rows]) -> None:
        super().__init__(batch)
        self.next_steps = next_steps


def _check_both(
    earlier: Condition | None, test: Callable[[Rows], Host | tuple[Host, Host]], ids: Rows
) -> tuple[Host, Host]:
    result = test(ids)
    passes, may_pass_later = result if isinstance(result, tuple) else (np.asarray(result), np.ones(len(ids), bool))
    if passes.dtype != bool or passes.shape != ids.shape:
        raise ValueError(f"a test gives one boolean for each of {len(ids)} ids, got {passes.dtype} {passes.shape}")
    if earlier is None:
        return passes, may_pass_later
    passes_earlier, may_pass_earlier = earlier(ids)
    return passes & passes_earlier, (passes | may_pass_later) & (passes_earlier | may_pass_earlier)


class TimelineThroughViews(Timeline):
    """A buffer's steps, read through views that keep its rows."""

    def __init__(self, view: Batch, below: Timeline) -> None:
        super().__init__(view)
        self._below = below
        self.frame_stack = below.frame_stack

    @property
    def ids(self) -> range:
        return self._below.ids

    @property
    def capacity(self) -> int:
        return self._below.capacity

    @property
    def has_lasting_ids(self) -> bool:
        return self._below.has_lasting_ids

    def rows_of(self, ids: Rows) -> Rows:
        return self._below.rows_of(ids)

    def ids_of(self, rows: Rows) -> Rows:
        return self._below.ids_of(rows)

    def ahead(self, ids: Rows, limit: int = WHOLE_EPISODE, cross_episodes: bool = False) -> tuple[Rows, Host]:
        return self._below.ahead(ids, limit, cross_episodes)

    def behind(self, ids: Rows) -> Rows:
        return self._below.behind(ids)

    def is_first(self, ids: Rows) -> Host:
        return self._below.is_first(ids)

    def shift(self, ids: Rows, offsets: Rows) -> Rows:
        return self._below.shift(ids, offsets)

    def read_leaves(self, request: Request) -> Leaves:
        return super().read_leaves(map_shared(self._below.rows_of, request))


def allowed_ids(timeline: Timeline, enough: int | None = None) -> Rows:
    """Goes through the steps, and gives those that meet the timeline's condition: all, or at least `enough`."""
    there = timeline.ids
    found = [np.zeros(0, np.int64)]
    start = there.start
    size = 1024
    while start < there.stop and (enough is None or sum(map(len, found)) < enough):
        ids = np.arange(start, min(start + size, there.stop))
        found.append(ids if timeline.condition is None else ids[timeline.condition(ids)[0]])
        start += size
        size = min(4 * size, 1 << 20)
    return np.concatenate(found)
