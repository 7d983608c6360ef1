"""Keeps the rows that are sampled in a ratio to those that are added."""

import math
import time
from collections.abc import Callable

from ._ring import Ring
from ._tables import SAMPLED, STOP

_FIRST_WAIT, _LONGEST_WAIT = 5e-5, 5e-3


class Limiter:
    """It polls: a condition variable would be left in any state by a process that is killed while it waits."""

    def __init__(self, ring: Ring, ratio: float, slack: int, timeout: float) -> None:
        if not 0 < ratio < math.inf or slack < 0 or not timeout >= 0:
            raise ValueError(
                f"samples_per_insert is positive, slack and timeout not negative; got {ratio, slack, timeout}"
            )
        self._ring, self._ratio, self._slack, self._timeout = ring, ratio, slack, timeout

    def _lead(self) -> float:
        """By how many steps adding is ahead of sampling."""
        if self._ring.contents is None:
            return 0
        counters = self._ring.contents.ledger._counters
        return counters[STOP] - counters[SAMPLED] / self._ratio

    def _wait(self, may_go: Callable[[], bool], complaint: str) -> None:
        began, pause = time.monotonic(), _FIRST_WAIT
        while not may_go():
            if time.monotonic() - began >= self._timeout:
                raise TimeoutError(f"{complaint} for {self._timeout} s, at samples_per_insert={self._ratio}")
            time.sleep(pause := min(2 * pause, _LONGEST_WAIT))

    def before_adding(self) -> None:
        self._wait(lambda: self._lead() <= self._slack, "too little has been sampled")

    def before_sampling(self, count: int) -> None:
        self._wait(lambda: self._lead() > 0, "too little has been added")
        self._ring.call(self._count_samples, count)

    def _count_samples(self, count: int) -> None:
        if self._ring.contents is not None:
            self._ring.contents.ledger.head[SAMPLED] += max(count, 0)
