"""The trainer's side of a worker's arena."""

import os
import select
import weakref
from collections import deque
from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host, Lease

from ...files import SharedFile
from ._arena import ARENA_BYTES
from ._messages import Loan

_borrowers: "weakref.WeakSet[Borrower]" = weakref.WeakSet()


class _Child:
    """A forked child of the trainer. It holds the other end of a pipe, which closes when it ends."""

    def __init__(self) -> None:
        self._our_end, self.its_end = os.pipe()
        weakref.finalize(self, os.close, self._our_end)

    def has_ended(self) -> bool:
        waiting = select.poll()
        waiting.register(self._our_end)
        return bool(waiting.poll(0))


class _Inherited(NamedTuple):
    """The loans that a child may still be looking at."""

    child: _Child
    loans: frozenset[int]


class Borrower:
    """Makes arrays of loans, and knows which can be returned.

    A batch belongs to its caller, also in a child that the caller forks. So the loans that were out at a fork are not
    returned until that child has ended.
    """

    def __init__(self, file: SharedFile) -> None:
        self._memory = np.frombuffer(file.reserve(ARENA_BYTES), np.uint8)
        self._out: set[int] = set()
        self._ended: deque[int] = deque()
        self._inherited: deque[_Inherited] = deque()
        _borrowers.add(self)

    def borrow(self, loan: Loan) -> Host:
        self._out.add(loan.number)
        return np.asarray(Lease(self._memory[loan.offset : loan.offset + loan.size], loan.number, self._ended))

    def returned(self) -> list[int]:
        """The loans that have ended since the last call."""
        ended = {self._ended.popleft() for _ in range(len(self._ended))}
        for inherited in list(self._inherited):
            if inherited.child.has_ended():
                self._inherited.remove(inherited)
            else:
                self._ended.extend(ended & inherited.loans)
                ended -= inherited.loans
        self._out -= ended
        return list(ended)

    def note_fork(self, child: _Child) -> None:
        self._inherited.append(_Inherited(child, frozenset(self._out.copy() - set(self._ended.copy()))))


_forking: list[_Child] = []


def _before_fork() -> None:
    if _borrowers:
        _forking.append(_Child())
        for borrower in list(_borrowers):
            borrower.note_fork(_forking[-1])


def _after_fork_in_parent() -> None:
    if _forking:
        os.close(_forking.pop().its_end)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_forking.clear)
