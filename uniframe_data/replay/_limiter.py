"""Keeps the rows that are sampled in a ratio to those that are added."""

import math
import time
from collections.abc import Callable

from ._core import ReplayCore
from ._tables import SAMPLED, STOP

_FIRST_WAIT = 5e-5
_LONGEST_WAIT = 5e-3


class Limiter:
    """Makes whichever of adding and sampling is ahead wait for the other.

    It polls: a condition variable would be left in any state by a process that is killed while it waits.
    """

    def __init__(self, core: ReplayCore, ratio: float, slack: int, timeout: float) -> None:
        if not 0 < ratio < math.inf or slack < 0 or not timeout >= 0:
            raise ValueError(
                f"samples_per_insert is positive, slack and timeout not negative; got {ratio, slack, timeout}"
            )
        self._core = core
        self._ratio = ratio
        self._slack = slack
        self._timeout = timeout

    def _lead(self) -> float:
        """By how many steps adding is ahead of sampling."""
        if self._core.store is None:
            return 0
        counters = self._core.store.index.counters
        return counters[STOP] - counters[SAMPLED] / self._ratio

    def _wait(self, may_go: Callable[[], bool], complaint: str) -> None:
        began = time.monotonic()
        pause = _FIRST_WAIT
        while not may_go():
            if time.monotonic() - began >= self._timeout:
                raise TimeoutError(f"{complaint} for {self._timeout} s, at samples_per_insert={self._ratio}")
            pause = min(2 * pause, _LONGEST_WAIT)
            time.sleep(pause)

    def before_adding(self) -> None:
        self._wait(lambda: self._lead() <= self._slack, "too little has been sampled")

    def before_sampling(self, count: int) -> None:
        self._wait(lambda: self._lead() > 0, "too little has been added")
        self._core.call(self._count_samples, count)

    def _count_samples(self, count: int) -> None:
        if self._core.store is not None:
            self._core.store.index.head[SAMPLED] += max(count, 0)
