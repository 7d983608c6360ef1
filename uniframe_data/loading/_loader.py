"""The Loader."""

import operator
from collections.abc import Iterator

from uniframe_interface._trees import Tree

from ..batches import Batch
from ..batches._view import check_batch
from ._order import EpochOrder
from ._prefetch import prefetch


def _at_least(minimum: int, name: str, value: int) -> int:
    if operator.index(value) < minimum:
        raise ValueError(f"{name} must be {minimum} or more, got {value}")
    return int(value)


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

    def _order(self, epoch: int) -> EpochOrder:
        seed = (self._seed, epoch) if self._shuffle else None
        return EpochOrder(len(self._batch), self._batch_size, seed, self._drop_last, 0, 1)

    def __len__(self) -> int:
        return len(self._order(self._epoch))

    def __iter__(self) -> Iterator[Tree]:
        batch, order = self._batch, self._order(self._epoch)
        self._epoch += 1

        def read(number: int) -> Tree:
            return batch._read(order.rows(number))

        if not self._workers:
            return map(read, range(len(order)))
        return prefetch(read, 0, len(order), self._workers, self._prefetch, batch.backend._capture_settings())
