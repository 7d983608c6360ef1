"""The work that the trainer has for its workers."""

import itertools
from dataclasses import dataclass, field

from uniframe_interface.arrays import Leaves

from ...common import Latch
from ...files import SharedFile
from ._messages import BeginEpoch

_tickets = itertools.count()


@dataclass(eq=False)
class Assignment:
    """An epoch, with all that a worker needs to begin it. A worker that replaces another is told it all again."""

    message: BeginEpoch
    described: bytes
    shared_pool: SharedFile | None
    has_ended: bool = False


@dataclass(eq=False)
class Task:
    """One batch. `deaths` counts the workers that ended while they were reading it."""

    assignment: Assignment
    number: int
    ticket: int = field(default_factory=lambda: next(_tickets))
    deaths: int = 0
    outcome: Leaves | BaseException | None = None
    done: Latch = field(default_factory=Latch)

    def finish(self, outcome: Leaves | BaseException) -> None:
        """The first outcome counts. An answer may come just as the epoch is closed."""
        if self.outcome is None:
            self.outcome = outcome
        self.done.set()

    def result(self) -> Leaves:
        self.done.wait()
        outcome = self.outcome or {}
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
