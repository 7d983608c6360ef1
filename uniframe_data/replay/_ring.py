"""A ring's lock, and the steps that wait outside it."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from uniframe_interface.arrays import Host, Leaves

from ..batches import Batch
from ..common import Request, Rows
from ..samplers._holding import raise_hidden_interrupt
from ..samplers._steps import Steps
from ._contents import Contents, Insertion

T = TypeVar("T")

_rings: "weakref.WeakSet[Ring]" = weakref.WeakSet()


class Ring:
    """Holding it commits the steps in `pending`, and keeps other threads from changing anything.

    `add` only checks a step and appends its bytes there, which needs no lock. Prefer `call` to a `with` block, which
    Ctrl-C can leave just before the ring is let go.
    """

    def __init__(self, envs: int) -> None:
        self.contents: Contents | None = None
        # The bytes of each step. The first entry may be an Insertion instead, which an interrupt has cut short.
        self.pending: list[Any] = []
        self.streams: Rows = np.arange(envs)  # The stream of each row of a pending step.
        self._make_lock()
        _rings.add(self)

    def _make_lock(self) -> None:
        self._lock: Any = threading.RLock()
        self.is_held_by_caller: Callable[[], bool] = self._lock._is_owned
        self._inner_blocks = 0

    def call(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """Calls `function` with the ring held."""
        if self.is_held_by_caller():
            return function(*arguments)
        try:
            self._take()
            result = function(*arguments)
            self._let_go()
        except BaseException as error:
            try:
                self._let_go_if_held()
            except BaseException:  # An interrupt came on top of an error.
                self._let_go_if_held()
                raise
            if isinstance(error, SystemError):
                raise_hidden_interrupt(error)
            raise
        return result

    def _take(self) -> None:
        self._lock.acquire()
        contents = self.contents
        if contents is None:
            return
        if self.pending:
            self.commit_pending(contents)
        else:
            contents.memory.check_unchanged()

    def _let_go(self) -> None:
        self._lock.release()

    def _let_go_if_held(self) -> None:
        if self.is_held_by_caller():
            self._inner_blocks = 0
            self._let_go()

    def commit_pending(self, contents: Contents) -> None:
        """The steps stay in `pending` until they are stored, so the next call finishes an interrupted one."""
        pending = self.pending
        if pending and type(pending[0]) is Insertion:
            self._store_first(contents)
        if count := len(pending):
            envs = len(self.streams)
            pending[:count] = [Insertion(b"".join(pending[:count]), envs, count * envs, self.streams)]
            self._store_first(contents)

    def _store_first(self, contents: Contents) -> None:
        try:
            contents.store(self.pending[0])
        except (MemoryError, OSError):  # Trying for ever would keep the caller from saving what is there.
            del self.pending[0]
            raise
        del self.pending[0]

    def __enter__(self) -> None:
        if self.is_held_by_caller():
            self._inner_blocks += 1
            return
        try:
            self._take()
        except BaseException:
            self._let_go_if_held()
            raise

    def __exit__(self, *exception: object) -> None:
        if self._inner_blocks:
            self._inner_blocks -= 1
        else:
            self._let_go()

    def _after_fork(self) -> None:
        self._make_lock()


class RingSteps(Steps):
    """What samplers see of a buffer. The ring must be held, and is not empty unless `ids` is."""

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
