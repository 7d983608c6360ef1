"""The threads and processes that read one epoch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Leaves

from ..common import retire_helpers
from ._epoch import IDS, Epoch
from ._prefetch import Pace, Prefetcher

if TYPE_CHECKING:
    from ._processes import Processes


@dataclass(frozen=True)
class Workers:
    """Who reads the batches, and how far ahead. With a `count` of 0, the caller does."""

    count: int
    are_processes: bool
    depth: int
    pin_memory: bool
    pace: Pace


class Reading:
    """Gives the batches of an epoch that have these numbers, in order. Nothing is started before the first `take`."""

    def __init__(self, epoch: Epoch, numbers: range, backend: ComputeBackend, workers: Workers) -> None:
        self._epoch = epoch
        self._backend = backend
        self._pin_memory = workers.pin_memory
        self._numbers = iter(numbers)
        self._processes: Processes | None = None
        self._prefetcher: Prefetcher | None = None
        if workers.count and workers.are_processes:
            from . import _processes

            self._processes = _processes.Processes(epoch, workers.count, backend.worker_environment())
        if workers.count:
            settings = backend.capture_settings()
            self._prefetcher = Prefetcher(self._read, numbers, workers.count, workers.depth, workers.pace, settings)

    def take(self) -> tuple[Leaves, Any]:
        """The next batch's leaves, and its ids if a sampler drew it."""
        if self._prefetcher is not None:
            return self._prefetcher.take()
        number = next(self._numbers)
        (batch,) = self._read(range(number, number + 1))
        return batch

    def _read(self, numbers: range) -> Iterable[tuple[Leaves, Any]]:
        return map(self._sent, (self._processes or self._epoch).read(numbers))

    def _sent(self, leaves: Leaves) -> tuple[Leaves, Any]:
        ids = leaves.pop(IDS, None)
        return self._backend.send_ahead(leaves, self._pin_memory), ids

    def close(self) -> None:
        """Ends every thread and process. It may be repeated."""
        if self._prefetcher is not None:
            self._prefetcher.stop()
            if self._processes is not None:
                self._processes.stop()
            self._prefetcher.join()
        if self._processes is not None:
            self._processes.close()
        self._prefetcher = None  # It refers back to this object, and holds the batches that were read ahead.
        retire_helpers()
