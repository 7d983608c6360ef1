"""Which steps a ring holds, and how they follow each other.

A step's id counts all the steps ever added, and its slot is that modulo the capacity: the oldest step of any stream is
evicted first. `order` has the slot of each place of each stream; a single stream needs none.
"""

import functools
import importlib
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..batches import Episodes
from ..common import Parts, Rows, ranges, uninterrupted
from ._memory import Memory
from ._tables import AGE, END, FIRST, FREE, HIGH, NEXT_AGE, OLDEST, PLACE, SAMPLED, STOP, STREAM, WRITING

_AT_ONCE = 1 << 18


@functools.cache
def kernels() -> Any:
    # An import of numba that Ctrl-C cuts short cannot be repeated.
    return uninterrupted(lambda: importlib.import_module("._kernels", __package__))


class Ledger:
    """`refs` has the frames of each slot, and `tails` those of each stream's newest step. `uses` counts both."""

    def __init__(self, capacity: int, streams: int, depth: int, last_bytes: int, memory: Memory) -> None:
        self.capacity, self.most_frames = capacity, self.frames_for(capacity, streams, depth)
        self.head = memory.table((SAMPLED + 1,), np.int64)
        self.streams, self.steps = memory.table((streams, 3), np.int64), memory.table((capacity, 3), np.int64)
        places = 0 if streams == 1 else capacity if memory.is_fixed else min(capacity, capacity // streams + 2)
        self.order = memory.table((streams, places), np.int32)
        self.last = memory.table((streams, last_bytes), np.uint8)
        self.refs, self.tails = memory.table((capacity, depth), np.int32), memory.table((streams, depth), np.int32)
        self.uses, self.free = memory.table((self.most_frames,), np.int32), memory.table((self.most_frames,), np.int32)
        if not memory.is_attached:
            self.tails[...] = -1
        self._counters = self.head.data  # Reads a Python integer several times as fast as the array does.
        self._episodes: tuple[range, Episodes] | None = None

    @staticmethod
    def frames_for(capacity: int, streams: int, depth: int) -> int:
        """The most that can be in use: two for each step, and what lingers at both ends of each stream."""
        return 2 * capacity + 2 * streams * depth + 2 if depth else 0

    @staticmethod
    def step_bytes(streams: int, depth: int) -> int:
        return 24 + 4 * (streams > 1) + 4 * depth + 4 * (depth > 0)

    def arrays(self) -> tuple[Host, ...]:
        return self.head, self.streams, self.steps, self.order, self.last, self.refs, self.tails, self.uses, self.free

    @property
    def next_id(self) -> int:
        return self._counters[STOP]

    @property
    def ids(self) -> range:
        return range(self._counters[FIRST], self._counters[STOP])

    def _ids_of(self, slots: Host) -> Rows:
        first = self._counters[FIRST]
        return (slots.astype(np.int64) - first) % self.capacity + first

    def _ids_at(self, streams: Rows, places: Rows) -> Rows:
        return places if len(self.streams) == 1 else self._ids_of(self.order[streams, places % self.order.shape[1]])

    def _parts(self) -> Parts:
        return Parts(self.streams[:, END] - self.streams[:, OLDEST])

    def ids_of_rows(self, rows: Rows) -> Rows:
        if len(self.streams) == 1:
            return rows + self._counters[FIRST]
        parts = self._parts()
        streams = parts.ends.searchsorted(rows, "right")
        return self._ids_at(streams, rows + (self.streams[:, OLDEST] - parts.starts)[streams])

    def rows_of_ids(self, ids: Rows) -> Rows:
        steps = self.steps.take(ids % self.capacity, 0)
        return steps[:, PLACE] + (self._parts().starts - self.streams[:, OLDEST])[steps[:, STREAM]]

    def ahead(self, ids: Rows, limit: int, crosses: bool = False) -> tuple[Rows, Host]:
        return kernels().ahead(ids, limit, crosses, self.streams, self.steps, self.order)

    def slices(self, fractions: Host, count: int, length: int, crosses: bool) -> Rows | None:
        out = np.empty((count, length), np.int64)
        return (
            out if kernels().slices(fractions, out, crosses, self.head, self.streams, self.steps, self.order) else None
        )

    def behind(self, ids: Rows) -> Rows:
        steps = self.steps.take(ids % self.capacity, 0)
        return np.minimum(steps[:, AGE], steps[:, PLACE] - self.streams[steps[:, STREAM], OLDEST])

    def is_first(self, ids: Rows) -> Host:
        return self.steps[ids % self.capacity, AGE] == 0

    def shift(self, ids: Rows, offsets: Rows) -> Rows:
        if len(self.streams) == 1:
            return ids[:, None] + offsets
        steps = self.steps.take(ids % self.capacity, 0)
        return self._ids_at(steps[:, STREAM, None], steps[:, PLACE, None] + offsets)

    def episodes(self) -> Episodes:
        if self._episodes is None or self._episodes[0] != self.ids:
            count = len(self.ids)
            begins = np.append(self.is_first(self.ids_of_rows(np.arange(count))), True)
            begins[self._parts().starts] = True
            self._episodes = self.ids, Episodes(np.diff(np.flatnonzero(begins)))
        return self._episodes[1]

    def widen_order(self) -> None:
        """Makes room if a stream has outgrown its share."""
        lengths, width = self._parts().lengths, self.order.shape[1]
        if len(self.streams) > 1 and lengths.max() == width < self.capacity:
            streams, places = np.arange(len(lengths)).repeat(lengths), ranges(self.streams[:, OLDEST], lengths)
            wider = np.zeros((len(lengths), min(self.capacity, 2 * width)), np.int32)
            wider[streams, places % wider.shape[1]] = self.order[streams, places % width]
            self.order = wider

    def clear(self) -> None:
        self.head[WRITING] = 1
        self.head[FIRST], self.streams[:, NEXT_AGE], self.head[HIGH] = self.head[STOP], 0, 0
        self.rebuild()

    def rebuild(self) -> None:
        """Works the rest out from the live steps: after loading, or after a process has died in a commit."""
        streams, ids = self.streams, self.ids
        if self.head[WRITING]:
            streams[self.head[WRITING] - 1, NEXT_AGE] = 0
        if not 0 <= self.head[HIGH] <= self.most_frames:
            raise ValueError(f"{self.head[HIGH]} frames cannot be in use")
        self.tails[streams[:, NEXT_AGE] == 0] = -1
        self.uses[: self.head[HIGH]] = 0
        self._count_uses(self.tails[self.tails != -1])
        counts, ends = np.zeros(len(streams), np.int64), np.zeros(len(streams), np.int64)
        spans = [slice(start, min(start + _AT_ONCE, ids.stop)) for start in ids[::_AT_ONCE]]
        for span in spans:
            slots = np.arange(span.start, span.stop) % self.capacity
            counts += np.bincount(self.steps[slots, STREAM], minlength=len(streams))
            np.maximum.at(ends, self.steps[slots, STREAM], self.steps[slots, PLACE] + 1)
            self._count_uses(self.refs[slots].ravel())
        streams[:, END] = ends if len(streams) > 1 else ids.stop
        streams[:, OLDEST] = streams[:, END] - counts
        if len(streams) > 1:
            if counts.max() > self.order.shape[1]:
                self.order = np.zeros((len(streams), counts.max()), np.int32)
            for span in spans:
                slots = np.arange(span.start, span.stop) % self.capacity
                self.order[self.steps[slots, STREAM], self.steps[slots, PLACE] % self.order.shape[1]] = slots
        unused = np.flatnonzero(self.uses[: self.head[HIGH]] == 0)
        self.uses[self.head[HIGH] :][: self.most_frames if not ids else 2] = 0
        self.free[: len(unused)], self.head[FREE], self.head[WRITING] = unused, len(unused), 0

    def _count_uses(self, frames: Host) -> None:
        if len(frames) and not 0 <= frames.min() <= frames.max() < self.head[HIGH]:
            raise ValueError("a step refers to a frame that is not there")
        np.add.at(self.uses, frames, np.int32(1))
