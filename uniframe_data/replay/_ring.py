"""A ring's lock, and the steps that wait outside it."""

import os
import threading
import weakref

import numpy as np

from uniframe_interface._dtypes import Host
from uniframe_interface._trees import Leaves

from .._rows import Request, Rows
from ..batches import Batch
from ..samplers._steps import Steps
from ._contents import Contents

_rings: "weakref.WeakSet[Ring]" = weakref.WeakSet()


class Ring:
    """Entering it commits the steps in `pending`, and keeps other threads from changing anything.

    `add` only checks a step and appends its bytes there, which needs no lock.
    """

    def __init__(self, envs: int) -> None:
        self.contents: Contents | None = None
        self.pending: list[bytes] = []
        self.streams: Rows = np.arange(envs)  # The stream of each row of a pending step.
        self._lock, self._depth = threading.RLock(), 0
        _rings.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            try:
                self._begin()
            except BaseException:
                self.__exit__()
                raise

    def _begin(self) -> None:
        if (contents := self.contents) is not None:
            if self.pending:
                self.commit_pending(contents)
            else:
                contents.memory.check_unchanged()

    def commit_pending(self, contents: Contents) -> None:
        if count := len(self.pending):
            wire, envs = b"".join(self.pending[:count]), len(self.streams)
            del self.pending[:count]
            contents.commit(wire, envs, count * envs, self.streams)

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        self._lock.release()

    def _after_fork(self) -> None:
        self._lock, self._depth = threading.RLock(), 0


class RingSteps(Steps):
    """What samplers see of a buffer. The ring must have been entered, and is not empty unless `ids` is."""

    def __init__(self, batch: Batch, capacity: int, frame_stack: int) -> None:
        self.batch, self._capacity, self.frame_stack = batch, capacity, frame_stack
        self._contents: Contents | None = None

    def attach(self, contents: Contents) -> None:
        self._contents, self._ledger = contents, contents.ledger
        self._read, self._read_all, self._read_summed = contents.read, contents.read_all, contents.read_summed

    @property
    def ids(self) -> range:
        return range(0) if self._contents is None else self._ledger.ids

    @property
    def capacity(self) -> int:
        return self._capacity

    def ahead(self, ids: Rows, limit: int, crosses: bool = False) -> tuple[Rows, Host]:
        return self._ledger.ahead(ids, limit, crosses)

    def behind(self, ids: Rows) -> Rows:
        return self._ledger.behind(ids)

    def is_first(self, ids: Rows) -> Host:
        return self._ledger.is_first(ids)

    def shift(self, ids: Rows, offsets: Rows) -> Rows:
        return self._ledger.shift(ids, offsets)

    def uniform_slices(self, count: int, length: int, crosses: bool, rng: np.random.Generator) -> Rows | None:
        return self._ledger.slices(rng.random(2 * count + 16), count, length, crosses)

    def read_summed(self, ids: Rows, powers: Host) -> Leaves | None:
        return self._read_summed(ids, powers)

    def read(self, request: Request) -> Leaves:
        return self._read(request)

    def read_all(self, ids: Rows) -> Leaves:
        return self._read_all(ids)


# A fork waits until no ring is half changed.
def _before_fork() -> None:
    _held[:] = sorted(_rings, key=id)
    for ring in _held:
        ring._lock.acquire()


def _in_parent() -> None:
    while _held:
        _held.pop()._lock.release()


def _in_child() -> None:
    while _held:
        _held.pop()._after_fork()


_held: list[Ring] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
