"""Takes the batches of one epoch from whatever reads them, and sends them on to their device."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Leaves
from uniframe_interface.transforms import PendingPictures

from ..common import retire_helpers
from ._epoch import IDS
from ._prefetch import Prefetcher
from ._workers import Workers


class Batches(Protocol):
    """An Epoch, or the worker processes that read one."""

    def read(self, numbers: range) -> Iterable[Leaves]: ...

    def close(self) -> None: ...


class Reading:
    """Gives the batches of an epoch that have these numbers, in order. Nothing is started before the first `take`."""

    def __init__(self, batches: Batches, numbers: range, backend: ComputeBackend, workers: Workers) -> None:
        self._batches = batches
        self._backend = backend
        self._workers = workers
        self._numbers = iter(numbers)
        self._prefetcher: Prefetcher | None = None
        if workers.threads:
            settings = backend.capture_settings()
            self._prefetcher = Prefetcher(self._read, numbers, workers.threads, workers.depth, workers.pace, settings)

    def take(self) -> tuple[Leaves, Any]:
        """The next batch's leaves, and its ids if a sampler drew it."""
        if self._prefetcher is not None:
            return self._prefetcher.take()
        number = next(self._numbers)
        (batch,) = self._read(range(number, number + 1))
        return batch

    def _read(self, numbers: range) -> Iterable[tuple[Leaves, Any]]:
        return map(self._sent, self._batches.read(numbers))

    def _sent(self, leaves: Leaves) -> tuple[Leaves, Any]:
        ids = leaves.pop(IDS, None)
        pin = self._workers.pin_memory
        if not self._workers.is_for_device:
            return self._backend.send_ahead(leaves, pin), ids
        pending = {path: value for path, value in leaves.items() if isinstance(value, PendingPictures)}
        sent = self._backend.send_ahead(leaves | {path: value.values for path, value in pending.items()}, pin)
        self._backend.receive_sent({path: sent[path] for path in pending})
        return sent | {path: replace(value, values=sent[path]).finish() for path, value in pending.items()}, ids

    def close(self) -> None:
        """Ends every thread. It may be repeated."""
        if self._prefetcher is not None:
            self._prefetcher.stop()
        self._batches.close()  # A thread may be waiting for a worker process.
        if self._prefetcher is not None:
            self._prefetcher.join()
        self._prefetcher = None  # It refers back to this object, and holds the batches that were read ahead.
        retire_helpers()
