"""The batches of one epoch, each a function of its number alone, so that any thread or process can read any."""

import contextvars
import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from uniframe_interface.arrays import Leaves

from ..batches import READ_KEY, Batch, ReadPlan, node_of
from ..common import Permutation, Rows
from ..samplers import Reader
from ._order import EpochOrder
from .blocks import BlockOptions, Blocks

IDS = ("\0",)  # Where the ids of a sample travel among its leaves.


@dataclass(frozen=True)
class Settings:
    """What decides the rows of each batch. With `is_lazy`, the last steps on pictures are left for a device to do."""

    batch_size: int
    shuffle: bool | str
    seed: int
    rank: int
    world_size: int
    pool_bytes: int
    is_lazy: bool


def _of_rank(permutation: Permutation | None, settings: Settings, positions: Rows) -> Rows:
    positions = positions * settings.world_size + settings.rank
    return positions if permutation is None else permutation(positions)


def _generator(key: tuple[int, ...]) -> np.random.Generator:
    """`default_rng(key)`. Most of that time goes to turning each number into 32-bit words, which a small one is."""
    return np.random.Generator(np.random.PCG64(np.array(key, np.uint32) if max(key) < 1 << 32 else key))


class Epoch:
    """Reads the batches of one epoch of one rank, by number."""

    def __init__(
        self, batch: Batch, reader: Reader | None, settings: Settings, number: int, options: BlockOptions
    ) -> None:
        self._node = node_of(batch)
        self._settings = settings
        self._key = (settings.seed, number, settings.rank)
        size = len(batch)
        share = size // settings.world_size
        is_in_blocks = settings.shuffle == "blocks" and share
        self._blocks = Blocks(settings.batch_size, settings.pool_bytes, options) if is_in_blocks else None
        self._reader = reader
        if reader is not None:
            self._reader = reader if self._blocks is None else self._blocks.sampled(reader, self._key)
            return
        seed = (settings.seed, number)
        rows_at: Callable[[Rows], Rows] | None = None
        if self._blocks is not None:
            rows_at = self._blocks.cut(batch, seed, settings.rank, share)
        if rows_at is None:
            rows_at = functools.partial(_of_rank, Permutation(size, seed) if settings.shuffle else None, settings)
        self._order = EpochOrder(share, settings.batch_size, rows_at)

    def _read_one(self, number: int) -> Leaves:
        # In a context of its own, the key cannot outlast the read, however that ends.
        return contextvars.copy_context().run(self._read_with_key, number)

    def _read_with_key(self, number: int) -> Leaves:
        READ_KEY.set((*self._key, number))
        if self._reader is not None:
            if self._blocks is not None:
                self._blocks.open_for_sample(number)
            rng = _generator((*self._key, number))
            leaves, ids = self._reader.read_on_any_thread(self._settings.batch_size, rng)
            return leaves | {IDS: ids}
        rows = self._order.rows(number)
        if self._blocks is not None:
            self._blocks.open_runs(rows, self._order.rows, number)
        if self._settings.is_lazy:
            request = dict.fromkeys(self._node.space.leaves, rows)
            return self._node.plan_lazily(request, ReadPlan(), request)()
        return self._node.read_leaves(rows)

    def _read_together(self, numbers: range) -> list[Leaves]:
        batches = list(map(self._order.rows, numbers))
        leaves = self._node.read_leaves(np.concatenate(batches))
        ends = np.cumsum(list(map(len, batches))).tolist()
        return [
            {path: v[start:end] for path, v in leaves.items()} for start, end in zip([0, *ends], ends, strict=False)
        ]

    def read(self, numbers: range) -> Iterable[Leaves]:
        """Small batches are read together, which shares the cost of going through the views."""
        has_pool = self._blocks is not None and self._blocks.has_pool
        if len(numbers) > 1 and self._node.reads_in_bulk and self._reader is None and not has_pool:
            with suppress(Exception):  # One by one, the fault comes at the batch that has it.
                return self._read_together(numbers)
        return map(self._read_one, numbers)

    def close(self) -> None:
        """It holds nothing that outlasts a read."""
