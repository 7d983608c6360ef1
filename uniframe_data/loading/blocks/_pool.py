"""How long the runs of one source are, and the bounded pool that holds those which are open."""

import functools
import heapq
import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...batches import Batch
from ...common import Rows, run_parallel
from ...files import Pool, SharedFile
from ._order import BlockOrder
from ._runs import Run, Wanted, wanted_for
from ._shared_runs import SharedRuns

BATCHES_AHEAD = 2
BATCHES_UNDER_WAY = 6
_FEWEST_LANES = 56
_MOST_LANES = 4096
_LONG_RUN_ROWS = 256
_LONG_RUN_BYTES = 1 << 20
_REQUEST_SECONDS = 0.01


class Source(NamedTuple):
    """A Batch that gives `share` of the rows of each batch. A sample takes `reach` more rows after its first."""

    batch: Batch
    share: float = 1.0
    reach: int = 0


class RunSize(NamedTuple):
    """The rows and the bytes of a run, and how many runs are open at a time."""

    rows: int
    nbytes: int
    lanes: int


def _run_bytes(source: Source, length: int) -> int:
    length = min(length + source.reach, len(source.batch))
    starts = np.linspace(0, len(source.batch) - length, 5).astype(np.int64).tolist()
    runs = (wanted_for(source.batch, np.arange(start, start + length)) for start in starts)
    return max(1, *(sum(wanted.nbytes for wanted in run) for run in runs))


def spare_runs(batches_under_way: int, batch_rows: int, run_rows: int) -> int:
    """Runs are loaded before they are needed, and must stay until the slowest reader is done with them."""
    return 2 + (BATCHES_AHEAD + batches_under_way) * batch_rows // run_rows


def plan_runs(source: Source, pool_bytes: int, batch_rows: int) -> RunSize:
    """The longest runs of which enough fit in the source's share of the pool."""
    fewest = math.ceil(_FEWEST_LANES * source.share)
    length = max(1, min(max(_LONG_RUN_ROWS, _LONG_RUN_BYTES // _run_bytes(source, 1)), len(source.batch) // fewest))
    while True:
        nbytes = _run_bytes(source, length)
        lanes = int(pool_bytes * source.share) // nbytes - spare_runs(BATCHES_UNDER_WAY, batch_rows, length)
        if lanes >= fewest or length == 1:
            return RunSize(length, nbytes, min(max(lanes, fewest), _MOST_LANES))
        length = length * 15 // 16


class _OwnRuns:
    """Runs in this process's own memory. It has the methods of SharedRuns."""

    def __init__(self, count: int, wanted: Callable[[int], list[Wanted]]) -> None:
        self._count = count
        self._wanted = wanted
        # A Pool's own eviction would take a run that was loaded ahead before one that is used up.
        self._runs = Pool(sys.maxsize)
        self._used: dict[int, int] = {}  # The last batch that is known to need each run.

    def lacking(self, numbers: list[int]) -> list[int]:
        return [number for number in numbers if not self._runs.has(number)]

    def get(self, numbers: list[int], batch: int) -> list[Run]:
        self._note_use(numbers, batch)
        runs = [self._runs.get(number, functools.partial(self._read, number)) for number in numbers]
        self._note_use(numbers, batch)  # Another thread may have evicted one while it was being read.
        return runs

    def load(self, number: int, batch: int) -> None:
        self.get(self.lacking([number]), batch)  # Another thread may have begun it since it was listed.

    def _note_use(self, numbers: list[int], batch: int) -> None:
        self._used.update({number: max(batch, self._used.get(number, 0)) for number in numbers})

    def _read(self, number: int) -> Run:
        used = self._used.copy()
        for oldest in heapq.nsmallest(len(used) - self._count, used, used.__getitem__):
            self._used.pop(oldest, None)
            self._runs.take(oldest)
        return Run([(wanted, wanted.read()) for wanted in self._wanted(number)])


def _rows_of(source: Source, order: BlockOrder, run: int) -> Rows:
    rows = order.rows_of(run)
    return np.append(rows, (rows[-1] + 1 + np.arange(source.reach)) % len(source.batch))


def _pooled_in(source: Source, order: BlockOrder, run: int) -> list[Wanted]:
    return [wanted for wanted in wanted_for(source.batch, _rows_of(source, order, run)) if wanted.is_pooled]


class BlockPool:
    """Holds `count` runs of one source, in `shared` memory if it is given."""

    def __init__(self, source: Source, order: BlockOrder, size: RunSize, count: int, shared: SharedFile | None) -> None:
        self._source = source
        self._order = order
        self._is_remote = source.batch.read_node.is_remote
        wanted = functools.partial(_pooled_in, source, order)
        count = min(count, len(source.batch) // size.rows + 2)
        self._runs = _OwnRuns(count, wanted) if shared is None else SharedRuns(shared, count, size.nbytes, wanted)

    @staticmethod
    def helps(batch: Batch) -> bool:
        ends = np.array([0, len(batch) - 1])
        return batch.read_node.is_remote or any(wanted.is_pooled for wanted in wanted_for(batch, ends))

    def runs_for(self, rows: Rows, later: Rows, batch: int) -> list[Run]:
        """The runs of `rows`. Those of `later` are loaded too, so that readers seldom wait for each other."""
        now = self._order.runs_of(rows)
        wanted = list(dict.fromkeys(now + self._order.runs_of(later)))
        load = functools.partial(self._load_ahead, batch + BATCHES_AHEAD)
        run_parallel(load, self._runs.lacking(wanted), waits=self._is_remote)
        return self._runs.get(now, batch)

    def _fetch_small_keys(self, number: int) -> None:
        """One large range of each is fetched, in place of many small ones. Threads join in once one has had to wait."""
        everything = wanted_for(self._source.batch, _rows_of(self._source, self._order, number))
        small = [wanted for wanted in everything if not wanted.is_pooled]
        began = time.perf_counter()
        while small and time.perf_counter() - began < _REQUEST_SECONDS:
            small.pop().read()
        run_parallel(Wanted.read, small, waits=True)

    def _load_ahead(self, batch: int, number: int) -> None:
        try:
            self._runs.load(number, batch)
            if self._is_remote:
                self._fetch_small_keys(number)
        except Exception:  # The fault belongs to the batch that needs the run, and comes again there.
            return
