"""What views and samplers see of a core: its Node, and its Timeline."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from uniframe_interface.arrays import Array, Host, Leaves

from ..batches import Batch, BufferNode, Episodes, Finish, ReadPlan, node_of
from ..common import KeyNames, Request, Rows, map_shared
from ..samplers import WHOLE_EPISODE, Timeline
from ._core import ReplayCore
from ._tables import FIRST, STOP


def _rows_of(core: ReplayCore, ids: Rows) -> Rows:
    if len(ids) and ids.min() < core.ids.start:
        raise IndexError("a step of the subset has been evicted from the buffer")
    return core.index.rows_of_ids(ids)


class CoreNode(BufferNode):
    """A buffer with a core in this process, as the root of views. It pickles as the buffer does."""

    def __init__(self, buffer: Batch, core: ReplayCore) -> None:
        super().__init__(buffer, core)
        self.core = core

    def __reduce__(self) -> tuple[Any, ...]:
        return node_of, (self.buffer,)

    def __len__(self) -> int:
        return self.core.call(self.core.count_steps)

    @property
    def episodes(self) -> Episodes:
        core = self.core
        return core.call(lambda: Episodes([]) if core.store is None else core.index.episodes())

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return lambda: self.core.known_store().read(map_shared(self.ids_of, request)) if request else {}

    def bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        index = self.core.index
        ids = index.ids_of_rows(rows)
        return rows - index.behind(ids), rows + index.ahead(ids, WHOLE_EPISODE)[0]

    def ids_of(self, rows: Rows) -> Rows:
        return self.core.index.ids_of_rows(rows)

    def rows_of(self, ids: Rows) -> Rows:
        return _rows_of(self.core, ids)

    def route_write(self, rows: Rows, leaves: Leaves) -> list[Callable[[], None]]:
        return [self.core.known_store().prepare_write(self.ids_of(rows), leaves)]

    def overwrites(self) -> int:
        return 0 if self.core.store is None else self.core.store.overwrites


def core_of(buffer: Batch) -> ReplayCore:
    """The core of a ReplayBuffer."""
    return cast(CoreNode, node_of(buffer)).core


class BufferTimeline(Timeline):
    """A buffer as samplers see it. The core must be held."""

    has_lasting_ids = True

    def __init__(self, buffer: Batch, core: ReplayCore) -> None:
        super().__init__(buffer)
        self.frame_stack = core.front.frame_stack
        self._core = core

    @property
    def ids(self) -> range:
        store = self._core.store  # Sampling asks twice, so this is spared two calls.
        if store is None:
            return range(0)
        counters = store.index.counters
        return range(counters[FIRST], counters[STOP])

    @property
    def names(self) -> KeyNames:
        return self._core.names

    @property
    def capacity(self) -> int:
        return self._core.capacity

    def ids_of(self, rows: Rows) -> Rows:
        return self._core.index.ids_of_rows(rows)

    def rows_of(self, ids: Rows) -> Rows:
        return _rows_of(self._core, ids)

    def ahead(self, ids: Rows, limit: int = WHOLE_EPISODE, cross_episodes: bool = False) -> tuple[Rows, Host]:
        return self._core.index.ahead(ids, limit, cross_episodes)

    def behind(self, ids: Rows) -> Rows:
        return self._core.index.behind(ids)

    def is_first(self, ids: Rows) -> Host:
        return self._core.index.is_first(ids)

    def shift(self, ids: Rows, offsets: Rows) -> Rows:
        return self._core.index.shift(ids, offsets)

    def uniform_slices(self, count: int, length: int, cross_episodes: bool, rng: np.random.Generator) -> Rows | None:
        return self._core.index.slices(rng.random(2 * count + 16), count, length, cross_episodes)

    def ages_on_device(self, ids: Rows) -> Array | None:
        return self._core.index.ages_on_device(ids)

    def read_summed(self, ids: Rows, powers: Host) -> Leaves | None:
        return self._core.known_store().read_summed(ids, powers)

    def read_sequences(self, ids: Rows) -> Leaves | None:
        return self._core.known_store().read_sequences(ids)

    def read_leaves(self, request: Request) -> Leaves:
        return self._core.known_store().read(request)

    def read_steps(self, ids: Rows) -> Leaves:
        return self._core.known_store().read_steps(ids)
