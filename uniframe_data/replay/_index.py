"""Which steps a buffer holds, and how they follow each other."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Array, Host

from ..batches import Episodes
from ..common import Parts, Rows, ranges, uninterrupted
from ._memory import Memory
from ._tables import AGE, END, FIRST, FREE, HIGH, NEXT_AGE, OLDEST, PLACE, SAMPLED, STOP, STREAM, WRITING

_AT_ONCE = 1 << 18


_ROWS_OF_A_CALL: dict[str, Callable[..., int]] = {
    "commit": lambda payload, block_rows, spacing, has_next, start, stop, *_: stop - start,
    "confirm": lambda first, ages, *_: len(ages),
    "gather": lambda table, ids, *_: len(ids),
    "scatter": lambda table, slots, *_: len(slots),
    "ahead": lambda ids, *_: len(ids),
    "slices": lambda fractions, out, *_: out.size,
    "sum_rewards": lambda ids, *_: len(ids),
}


def _load_kernels() -> Any:
    from uniframe_interface.compiled import warming

    from . import _kernels

    return warming(_kernels, _ROWS_OF_A_CALL, f"{__package__}._warm_up")


@functools.cache
def kernels() -> Any:
    """The compiled loops. They are imported late, since numba is slow to import."""
    # An import of numba that Ctrl-C cuts short cannot be repeated.
    return uninterrupted(_load_kernels)


def most_frames(capacity: int, streams: int, depth: int) -> int:
    """How many frames can be in use: two for each step, and what lingers at both ends of each stream."""
    return 2 * capacity + 2 * streams * depth + 2 if depth else 0


def index_bytes_per_step(streams: int, depth: int) -> int:
    return 24 + 4 * (streams > 1) + 4 * depth + 4 * (depth > 0)


def _places_per_stream(capacity: int, streams: int, can_grow: bool) -> int:
    if streams == 1:
        return 0  # A single stream's order is that of the ids.
    if not can_grow:
        return capacity
    return min(capacity, capacity // streams + 2)


class _KnownEpisodes(NamedTuple):
    """The episodes when the index held `ids`, and the id of each step among those that begins one."""

    ids: range
    first_steps: Rows
    episodes: Episodes


class StepIndex:
    """Maps the ids of a buffer's steps to ring slots, streams, episodes and frames.

    A step's id counts all the steps ever added, and its slot is that modulo the capacity, so the oldest step of any
    stream is evicted first. A stream is the steps of one env of one writer, and a step's place is its number there.
    A frame is an observation that is stored once; each step shows `depth` of them. `_tables` names the entries of
    `head`, `streams` and `steps`.
    """

    def __init__(self, capacity: int, streams: int, depth: int, last_bytes: int, memory: Memory) -> None:
        self.capacity = capacity
        self.most_frames = most_frames(capacity, streams, depth)
        places = _places_per_stream(capacity, streams, can_grow=not memory.is_fixed)
        self.head = memory.table((SAMPLED + 1,), np.int64)
        self.streams = memory.table((streams, 3), np.int64)
        self.steps = memory.table((capacity, 3), np.int64)
        self.order = memory.table((streams, places), np.int32)  # The slot of each place of each stream.
        self.last = memory.table((streams, last_bytes), np.uint8)  # Each stream's newest next_obs.
        self.refs = memory.table((capacity, depth), np.int32)  # The frames of each slot.
        self.tails = memory.table((streams, depth), np.int32)  # The frames of each stream's newest step.
        self.uses = memory.table((self.most_frames,), np.int32)  # How often `refs` and `tails` name each frame.
        self.free = memory.table((self.most_frames,), np.int32)  # A stack of the frames that nothing names.
        if not memory.is_attached:
            self.tails[...] = -1
        self.counters = self.head.data  # Reads an entry of `head` several times as fast as the array does.
        self._known = _KnownEpisodes(range(0), np.zeros(0, np.int64), Episodes([]))

    def arrays(self) -> tuple[Host, ...]:
        """The tables, in the order in which the `commit` kernel takes them."""
        return self.head, self.streams, self.steps, self.order, self.last, self.refs, self.tails, self.uses, self.free

    @property
    def next_id(self) -> int:
        return self.counters[STOP]

    @property
    def ids(self) -> range:
        """Those of the steps that are there."""
        return range(self.counters[FIRST], self.counters[STOP])

    @property
    def frames_in_use(self) -> int:
        return self.counters[HIGH] - self.counters[FREE]

    def catch_up(self) -> None:
        """Comes before the tables are read directly. Only the index of a device has anything to do."""

    def ages_on_device(self, ids: Rows) -> Array | None:
        """How many steps of its episode came before each, if a device keeps count of that."""
        return None

    def _ids_at(self, streams: Rows, places: Rows) -> Rows:
        if len(self.streams) == 1:
            return places
        first = self.counters[FIRST]
        slots = self.order[streams, places % self.order.shape[1]]
        return (slots.astype(np.int64) - first) % self.capacity + first

    def stream_rows(self) -> Parts:
        """The rows of each stream. Rows are ordered by stream, then oldest first."""
        return Parts(self.streams[:, END] - self.streams[:, OLDEST])

    def ids_of_rows(self, rows: Rows) -> Rows:
        if len(self.streams) == 1:
            return rows + self.counters[FIRST]
        parts = self.stream_rows()
        streams = parts.ends.searchsorted(rows, "right")
        return self._ids_at(streams, rows + (self.streams[:, OLDEST] - parts.starts)[streams])

    def rows_of_ids(self, ids: Rows) -> Rows:
        steps = self.steps.take(ids % self.capacity, 0)
        return steps[:, PLACE] + (self.stream_rows().starts - self.streams[:, OLDEST])[steps[:, STREAM]]

    def ahead(self, ids: Rows, limit: int, crosses: bool = False) -> tuple[Rows, Host]:
        """How many steps, up to `limit`, follow each in its episode (or stream, if `crosses`); and if more may come."""
        return kernels().ahead(ids, limit, crosses, self.streams, self.steps, self.order)

    def behind(self, ids: Rows) -> Rows:
        """How many steps of its episode are there before each."""
        steps = self.steps.take(ids % self.capacity, 0)
        return np.minimum(steps[:, AGE], steps[:, PLACE] - self.streams[steps[:, STREAM], OLDEST])

    def is_first(self, ids: Rows) -> Host:
        return self.steps[ids % self.capacity, AGE] == 0

    def shift(self, ids: Rows, offsets: Rows) -> Rows:
        """The steps that lie `offsets[i, j]` further on in the stream of `ids[i]`. They must be there."""
        if len(self.streams) == 1:
            return ids[:, None] + offsets
        steps = self.steps.take(ids % self.capacity, 0)
        return self._ids_at(steps[:, STREAM, None], steps[:, PLACE, None] + offsets)

    def slices(self, fractions: Host, count: int, length: int, crosses: bool) -> Rows | None:
        """The ids of `count` slices that start at these fractions of the ring; None if too few of them fit."""
        out = np.empty((count, length), np.int64)
        is_filled = kernels().slices(fractions, out, crosses, self.head, self.streams, self.steps, self.order)
        return out if is_filled else None

    def episodes(self) -> Episodes:
        """The same object until a step is added or evicted. Only the steps added since the last call are visited."""
        ids = self.ids
        known = self._known
        if known.ids != ids:
            new = np.arange(max(known.ids.stop, ids.start), ids.stop)
            kept = known.first_steps[known.first_steps.searchsorted(ids.start) :]
            first_steps = np.concatenate([kept, new[self.is_first(new)]])
            # A stream's oldest step begins an episode too, even if the earlier ones have been evicted.
            bounds = np.sort(np.concatenate([self.rows_of_ids(first_steps), self.stream_rows().starts, [len(ids)]]))
            lengths = np.diff(bounds)
            known = self._known = _KnownEpisodes(ids, first_steps, Episodes(lengths[lengths > 0]))
        return known.episodes

    def take_frames(self, count: int) -> Rows:
        """Frames that nothing names yet. The caller has made room for them."""
        head = self.head
        reused = min(count, int(head[FREE]))
        head[FREE] -= reused
        head[HIGH] += count - reused
        return np.append(self.free[head[FREE] :][:reused], np.arange(head[HIGH] - count + reused, head[HIGH]))

    def end_episodes(self, streams: Rows) -> None:
        """Makes the next step of these streams begin an episode."""
        self.streams[streams, NEXT_AGE] = 0

    def has_ended(self) -> Host:
        """For each stream, whether it has no open episode."""
        return self.streams[:, NEXT_AGE] == 0

    def _enter_in_order(self, order: Host, slots: Rows) -> None:
        order[self.steps[slots, STREAM], self.steps[slots, PLACE] % order.shape[1]] = slots

    def widen_order(self) -> None:
        """Makes room if a stream has outgrown its share."""
        lengths = self.stream_rows().lengths
        width = self.order.shape[1]
        if len(self.streams) > 1 and lengths.max() == width < self.capacity:
            streams = np.arange(len(lengths)).repeat(lengths)
            places = ranges(self.streams[:, OLDEST], lengths)
            wider = np.zeros((len(lengths), min(self.capacity, 2 * width)), np.int32)
            wider[streams, places % wider.shape[1]] = self.order[streams, places % width]
            self.order = wider

    def clear(self) -> None:
        self.head[WRITING] = 1
        self.head[FIRST] = self.head[STOP]
        self.streams[:, NEXT_AGE] = 0
        self.head[HIGH] = 0
        self.rebuild()

    def rebuild(self) -> None:
        """Works the rest out from the live steps: after loading, or after a process has died in a commit."""
        if self.head[WRITING] > 0:
            self.streams[self.head[WRITING] - 1, NEXT_AGE] = 0
        if not 0 <= self.head[HIGH] <= self.most_frames:
            raise ValueError(f"{self.head[HIGH]} frames cannot be in use")
        self._rebuild_streams()
        self._rebuild_frames()
        self.head[WRITING] = 0

    def _live_slots(self) -> Iterator[Rows]:
        ids = self.ids
        for start in ids[::_AT_ONCE]:
            yield np.arange(start, min(start + _AT_ONCE, ids.stop)) % self.capacity

    def _rebuild_streams(self) -> None:
        streams = self.streams
        counts = np.zeros(len(streams), np.int64)
        ends = np.zeros(len(streams), np.int64)
        for slots in self._live_slots():
            counts += np.bincount(self.steps[slots, STREAM], minlength=len(streams))
            np.maximum.at(ends, self.steps[slots, STREAM], self.steps[slots, PLACE] + 1)
        streams[:, END] = ends if len(streams) > 1 else self.next_id
        streams[:, OLDEST] = streams[:, END] - counts
        if len(streams) == 1:
            return
        if counts.max() > self.order.shape[1]:
            self.order = np.zeros((len(streams), counts.max()), np.int32)
        for slots in self._live_slots():
            self._enter_in_order(self.order, slots)

    def _rebuild_frames(self) -> None:
        high = self.head[HIGH]
        self.tails[self.has_ended()] = -1
        self.uses[:high] = 0
        self._count_uses(self.tails[self.tails != -1])
        for slots in self._live_slots():
            self._count_uses(self.refs[slots].ravel())
        # A commit that died may have counted two frames beyond those in use; after `clear`, any may be counted.
        self.uses[high:][: 2 if self.ids else self.most_frames] = 0
        unused = np.flatnonzero(self.uses[:high] == 0)
        self.free[: len(unused)] = unused
        self.head[FREE] = len(unused)

    def _count_uses(self, frames: Host) -> None:
        if len(frames) and not 0 <= frames.min() <= frames.max() < self.head[HIGH]:
            raise ValueError("a step refers to a frame that is not there")
        np.add.at(self.uses, frames, np.int32(1))
