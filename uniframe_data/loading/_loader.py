"""The Loader."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import suppress

from uniframe_interface._trees import Tree

from .._rows import Rows
from ..batches import Batch
from ..batches._view import check_batch
from ._order import EpochOrder
from ._prefetch import Pace, prefetch

_MOST_PER_TURN, _TURN_BYTES = 64, 2 << 20  # A batch keeps alive those that were read with it.


def _at_least(minimum: int, name: str, value: int) -> int:
    if operator.index(value) < minimum:
        raise ValueError(f"{name} must be {minimum} or more, got {value}")
    return int(value)


def _read_batches(batch: Batch, batches: list[Rows]) -> Iterable[Tree]:
    """Small batches are read together, which shares the cost of going through the views."""
    if batch._reads_in_bulk and len(batches) > 1:
        with suppress(Exception):  # One by one, the fault comes at the batch that has it.
            return batch._read_several(batches)
    return map(batch._read, batches)


class Loader:
    """Batches of rows, read ahead in the background. Each iteration is the next epoch.

    The order is a function of `seed`, the epoch and the position alone. `workers` threads read at most `prefetch`
    batches ahead (more, if a batch takes under a few milliseconds); with `workers=0` the caller's thread reads.
    """

    def __init__(
        self,
        batch: Batch,
        batch_size: int = 64,
        shuffle: bool = True,
        seed: int = 0,
        *,
        drop_last: bool = False,
        workers: int = 2,
        prefetch: int = 3,
    ) -> None:
        if not isinstance(shuffle, bool):
            raise ValueError(f"shuffle is True or False, got {shuffle!r}")
        self._batch, self._shuffle, self._drop_last = check_batch(batch), shuffle, drop_last
        self._batch_size, self._seed = _at_least(1, "batch_size", batch_size), _at_least(0, "seed", seed)
        self._workers, self._prefetch = _at_least(0, "workers", workers), _at_least(1, "prefetch", prefetch)
        self._epoch = 0
        batch_bytes = batch_size * sum(leaf._row_bytes for leaf in batch.space._leaves.values())
        self._pace = Pace(max(1, min(_MOST_PER_TURN, _TURN_BYTES // max(1, batch_bytes))))

    def _order(self, epoch: int) -> EpochOrder:
        seed = (self._seed, epoch) if self._shuffle else None
        return EpochOrder(len(self._batch), self._batch_size, seed, self._drop_last, 0, 1)

    def __len__(self) -> int:
        return len(self._order(self._epoch))

    def __iter__(self) -> Iterator[Tree]:
        batch, order = self._batch, self._order(self._epoch)
        self._epoch += 1

        def read(numbers: range) -> Iterable[Tree]:
            return _read_batches(batch, list(map(order.rows, numbers)))

        if not self._workers:
            return (batch._read(order.rows(number)) for number in range(len(order)))
        settings = batch.backend._capture_settings()
        return prefetch(read, range(len(order)), self._workers, self._prefetch, self._pace, settings)
