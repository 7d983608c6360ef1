"""Runs in memory that all the workers of a Loader share, so that each run is decoded by only one of them."""

import functools
import os
import time
from collections.abc import Callable

import numpy as np

from uniframe_interface.arrays import Host

from ...files import SharedFile
from ._runs import Run, Wanted

_SLOT = np.dtype([(name, np.int64) for name in ("run", "loader", "version", "used")])
_ALIGNMENT = 64
_POLL_SECONDS = 0.002


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


class SharedRuns:
    """Slots of one size. A slot names its run (plus one), and the process that is still loading it, if any.

    The slot whose last known `used` batch is earliest goes to the next run. Readers take no lock. A slot's
    `version` rises when it goes to another run, so they can tell afterwards.
    """

    def __init__(self, file: SharedFile, count: int, run_bytes: int, wanted: Callable[[int], list[Wanted]]) -> None:
        self._file = file
        self._wanted = wanted
        self._size = run_bytes + 64 * _ALIGNMENT
        self._size -= self._size % _ALIGNMENT
        self._slots = np.frombuffer(file.reserve(count * _SLOT.itemsize), _SLOT)
        self._versions = self._slots["version"]
        self._memory = np.frombuffer(file.reserve(count * self._size), np.uint8)
        self._known: dict[int, tuple[int, Run]] = {}  # The run that this process last found in each slot.

    def lacking(self, numbers: list[int]) -> list[int]:
        """Those of the runs that are neither there nor being loaded."""
        there = set(self._slots["run"].tolist())
        return [number for number in numbers if number + 1 not in there]

    def get(self, numbers: list[int], batch: int) -> list[Run]:
        """The runs. This process loads those that no other has begun, and waits for the rest."""
        found = self._file.holding(self._find_loaded, numbers, batch)
        return [self._run_in(*found[n], n) if n in found else self._wait_for(n, batch) for n in numbers]

    def _find_loaded(self, numbers: list[int], batch: int) -> dict[int, tuple[int, int]]:
        slots = np.flatnonzero(np.isin(self._slots["run"] - 1, numbers) & (self._slots["loader"] == 0))
        self._slots["used"][slots] = np.maximum(self._slots["used"][slots], batch + 1)
        columns = slots.tolist(), self._slots["run"][slots].tolist(), self._versions[slots].tolist()
        return {run - 1: (slot, version) for slot, run, version in zip(*columns, strict=True)}

    def _wait_for(self, number: int, batch: int) -> Run:
        while True:
            has_loaded = self.load(number, batch)
            found = self._file.holding(self._find_loaded, [number], batch)
            if found or has_loaded:
                return self._run_in(*found[number], number) if found else Run([])
            time.sleep(_POLL_SECONDS)

    def load(self, number: int, batch: int) -> bool:
        """Loads the run, unless it is there or on its way."""
        slot = self._file.holding(self._claim, number)
        if slot is None:
            return False
        try:
            for wanted, values in self._lay_out(slot, number):
                values[...] = wanted.read()
        except BaseException:
            self._file.holding(self._release, slot, 0, 0)
            raise
        self._file.holding(self._release, slot, number + 1, batch + 1)
        return True

    def _claim(self, number: int) -> int | None:
        slots = self._slots
        for slot in np.flatnonzero(slots["loader"]).tolist():
            if not _is_alive(int(slots["loader"][slot])):
                self._release(slot, 0, 0)
        idle = np.flatnonzero(slots["loader"] == 0)
        if (slots["run"] == number + 1).any() or not len(idle):
            return None
        slot = int(idle[slots["used"][idle].argmin()])
        # In this order, a worker that is killed on the way leaves no slot that looks loaded.
        slots["loader"][slot] = os.getpid()
        self._versions[slot] += 1
        slots["run"][slot] = number + 1
        return slot

    def _release(self, slot: int, run: int, used: int) -> None:
        self._slots["run"][slot] = run
        self._slots["used"][slot] = used
        self._slots["loader"][slot] = 0

    def _lay_out(self, slot: int, number: int) -> list[tuple[Wanted, Host]]:
        """Where each leaf of a run lies in a slot. Rows for which there is no room are left to be read one by one."""
        parts = []
        position = slot * self._size
        end = position + self._size
        for whole in self._wanted(number):
            leaf = whole.storage.space.leaves[whole.path]
            wanted = whole._replace(rows=whole.rows[: (end - position) // leaf.row_bytes])
            if len(wanted.rows):
                parts.append((wanted, np.ndarray((len(wanted.rows), *leaf.shape), leaf.dtype, self._memory, position)))
                position += wanted.nbytes + -wanted.nbytes % _ALIGNMENT
        return parts

    def _run_in(self, slot: int, version: int, number: int) -> Run:
        known = self._known.get(slot)
        if known is None or known[0] != version:
            is_intact = functools.partial(_has_version, self._versions, slot, version)
            known = self._known[slot] = version, Run(self._lay_out(slot, number), is_intact)
        return known[1]


def _has_version(versions: Host, slot: int, version: int) -> bool:
    return bool(versions[slot] == version)
