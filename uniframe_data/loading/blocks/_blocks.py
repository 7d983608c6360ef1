"""The order and the pools of one epoch that is shuffled in blocks."""

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from ...batches import STORAGE_READER, Batch
from ...common import Rows
from ...files import SharedFile
from ...samplers import Reader
from ._order import BlockOrder
from ._pool import BATCHES_AHEAD, BATCHES_UNDER_WAY, BlockPool, Source, plan_runs, spare_runs
from ._runs import Run, read_from_runs

# For the batch that is being read: the next position in the order of each source that a sampler draws from.
_POSITIONS: ContextVar[list[int]] = ContextVar("_POSITIONS")


class BlockOptions(NamedTuple):
    """What bears on the pools, but never on the order."""

    batches_under_way: int = BATCHES_UNDER_WAY
    shared: SharedFile | None = None


class _Drawn(NamedTuple):
    """A source that a sampler draws from. It goes round its order, by `rate` positions in each batch."""

    order: BlockOrder
    size: int
    rate: float
    pool: BlockPool | None

    def rows_at(self, position: int, count: int) -> Rows:
        return self.order((position + np.arange(count)) % self.size)

    def next_rows(self, number: int, count: int) -> Rows:
        positions = _POSITIONS.get()
        positions[number] += count
        return self.rows_at(positions[number] - count, count)


class Blocks:
    """Call `cut` or `sampled` once, and then `open_runs` or `open_for_sample` in the context of each read."""

    def __init__(self, batch_size: int, pool_bytes: int, options: BlockOptions) -> None:
        self._batch_size = batch_size
        self._pool_bytes = pool_bytes
        self._options = options
        self._pool: BlockPool | None = None
        self._drawn: list[_Drawn] = []

    @property
    def has_pool(self) -> bool:
        return self._pool is not None

    def _plan(self, source: Source, seed: tuple[int, ...], rank: int, share: int) -> tuple[BlockOrder, bool]:
        """Makes the source's pool. Returns its order, and whether all its rows fit in the pool."""
        batch_rows = math.ceil(self._batch_size * source.share)
        size = plan_runs(source, self._pool_bytes, batch_rows)
        order = BlockOrder(len(source.batch), size.rows, size.lanes, seed, rank, share)
        under_way = max(BATCHES_UNDER_WAY, self._options.batches_under_way)
        count = size.lanes + spare_runs(under_way, batch_rows, size.rows)
        if size.rows == 1:  # A run of one row is seldom wanted twice, and the pool may be tiny.
            count = min(count, size.lanes + 3 * batch_rows)
        helps = BlockPool.helps(source.batch)
        self._pool = BlockPool(source, order, size, count, self._options.shared) if helps else None
        return order, size.rows * size.lanes >= len(source.batch)

    def cut(self, batch: Batch, seed: tuple[int, ...], rank: int, share: int) -> Callable[[Rows], Rows] | None:
        """The row at each of a rank's positions. None if all the rows fit in the pool, so that any order will do."""
        order, all_fit = self._plan(Source(batch), seed, rank, share)
        return None if all_fit else order

    def sampled(self, reader: Reader, seed: tuple[int, ...]) -> Reader:
        """A reader whose uniform draws go through each source in blocks."""

        def steps_of(batch: Batch, share: float, reach: int) -> Callable[[int], Rows]:
            number = len(self._drawn)
            order, _ = self._plan(Source(batch, share, reach), (*seed, number), 0, len(batch))
            self._drawn.append(_Drawn(order, len(batch), self._batch_size * share, self._pool))
            return functools.partial(self._drawn[number].next_rows, number)

        return reader.in_turn(steps_of, 1.0)

    def open_runs(self, rows: Rows, rows_of_batch: Callable[[int], Rows], number: int) -> None:
        if self._pool is not None:
            _read_from(self._pool.runs_for(rows, rows_of_batch(number + BATCHES_AHEAD), number))

    def open_for_sample(self, number: int) -> None:
        _POSITIONS.set([int(number * drawn.rate) for drawn in self._drawn])
        runs = []
        for drawn in self._drawn:
            if drawn.pool is not None:
                now = int(number * drawn.rate)
                count = math.ceil(drawn.rate)
                later = int((number + BATCHES_AHEAD) * drawn.rate)
                left = drawn.size - now % drawn.size - (later - now)  # Another round would begin with all new runs.
                runs += drawn.pool.runs_for(drawn.rows_at(now, count), drawn.rows_at(later, min(count, left)), number)
        _read_from(runs)


def _read_from(runs: list[Run]) -> None:
    STORAGE_READER.set(functools.partial(read_from_runs, runs))
