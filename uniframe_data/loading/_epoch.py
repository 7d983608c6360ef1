"""The batches of one epoch, each a function of its number alone, so that any thread or process can read any."""

import contextvars
import functools
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface.arrays import Leaves

from ..batches import READ_KEY, Batch, node_of
from ..common import Permutation, Rows
from ..samplers import Reader
from ._block_order import BlockOrder
from ._block_pool import BATCHES_AHEAD, BlockPool, plan_blocks
from ._order import EpochOrder

IDS = ("\0",)  # Where the ids of a sample travel among its leaves.


@dataclass(frozen=True)
class Settings:
    """What decides the rows of each batch."""

    batch_size: int
    shuffle: bool | str
    seed: int
    rank: int
    world_size: int
    pool_bytes: int


def _of_rank(permutation: Permutation | None, settings: Settings, positions: Rows) -> Rows:
    positions = positions * settings.world_size + settings.rank
    return positions if permutation is None else permutation(positions)


class Epoch:
    """Reads the batches of one epoch of one rank, by number."""

    def __init__(self, batch: Batch, settings: Settings, number: int, reader: Reader | None) -> None:
        self._arguments = batch, settings, number, reader
        self._node = node_of(batch)
        self._settings = settings
        self._reader = reader
        self._key = (settings.seed, number, settings.rank)
        self._pool = None
        if reader is not None:
            return
        size = len(batch)
        seed = (settings.seed, number)
        share = size // settings.world_size
        permutation = Permutation(size, seed) if settings.shuffle else None
        rows_at: Any = functools.partial(_of_rank, permutation, settings)
        if settings.shuffle == "blocks" and share:
            run_rows, lanes = plan_blocks(batch, settings.pool_bytes, settings.batch_size)
            blocks = BlockOrder(size, run_rows, lanes, seed, settings.rank, share)
            if run_rows * lanes < size:  # Otherwise all the rows fit in the pool, and any order costs the same.
                rows_at = blocks
            self._pool = BlockPool(batch, blocks, settings.pool_bytes) if BlockPool.helps(batch) else None
        self._order = EpochOrder(share, settings.batch_size, rows_at)

    def __reduce__(self) -> tuple[Any, ...]:
        return Epoch, self._arguments

    def _read_one(self, number: int) -> Leaves:
        # In a context of its own, the key cannot outlast the read, however that ends.
        return contextvars.copy_context().run(self._read_with_key, number)

    def _read_with_key(self, number: int) -> Leaves:
        READ_KEY.set((*self._key, number))
        if self._reader is not None:
            rng = np.random.default_rng([*self._key, number])
            leaves, ids = self._reader.read_on_any_thread(self._settings.batch_size, rng)
            return leaves | {IDS: ids}
        if self._pool is not None:
            return self._pool.read(self._order.rows(number), self._order.rows(number + BATCHES_AHEAD))
        return self._node.read_leaves(self._order.rows(number))

    def _read_together(self, numbers: range) -> list[Leaves]:
        batches = list(map(self._order.rows, numbers))
        leaves = self._node.read_leaves(np.concatenate(batches))
        ends = np.cumsum(list(map(len, batches))).tolist()
        return [
            {path: v[start:end] for path, v in leaves.items()} for start, end in zip([0, *ends], ends, strict=False)
        ]

    def read(self, numbers: range) -> Iterable[Leaves]:
        """Small batches are read together, which shares the cost of going through the views."""
        if len(numbers) > 1 and self._node.reads_in_bulk and self._reader is None and self._pool is None:
            with suppress(Exception):  # One by one, the fault comes at the batch that has it.
                return self._read_together(numbers)
        return map(self._read_one, numbers)
