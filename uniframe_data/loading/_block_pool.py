"""Holds the decoded rows of the open runs. It lies below the views, so a frame that many windows show is held once."""

import functools
from collections.abc import Iterator

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Leaves, empty

from ..batches import Batch, Finish, ReadPlan, node_of
from ..common import Request, Rows, run_parallel, run_starts
from ..files import Pool
from ..storages import Storage
from ._block_order import BlockOrder

BATCHES_AHEAD = 2
BATCHES_UNDER_WAY = 6
_FEWEST_LANES = 56
_MOST_LANES = 4096
_LONG_RUN_ROWS = 256
_LONG_RUN_BYTES = 1 << 20
_POOLED_ROW_BYTES = 1024  # Smaller rows are quick to read in any order.

Leaf = tuple[int, KeyPath]  # With the identity of its storage.
Run = dict[Leaf, list[tuple[int, Host]]]  # Stretches of consecutive stored rows: the first, and the values.


class _Recorder(ReadPlan):
    """Notes what a read would want of each storage."""

    is_dry = True

    def __init__(self, batch: Batch, rows: Rows) -> None:
        super().__init__()
        self._wanted: dict[Leaf, tuple[Storage, list[Rows]]] = {}
        node_of(batch).plan(dict.fromkeys(batch.space.leaves, rows), self)

    def add(self, storage: Storage, request: Request) -> Finish:
        for path, rows in request.items():
            self._wanted.setdefault((id(storage), path), (storage, []))[1].append(rows)
        return dict

    def wanted(self) -> Iterator[tuple[Storage, KeyPath, Rows]]:
        return ((storage, leaf[1], np.unique(np.concatenate(rows))) for leaf, (storage, rows) in self._wanted.items())


def _is_pooled(storage: Storage, path: KeyPath) -> bool:
    leaf = storage.space.leaves[path]
    return leaf.row_bytes >= _POOLED_ROW_BYTES and not leaf.dtype.hasobject and storage.backend.name == "numpy"


def _run_bytes(batch: Batch, length: int) -> int:
    sizes = [1]
    for start in np.linspace(0, len(batch) - length, 5).astype(np.int64).tolist():
        wanted = _Recorder(batch, np.arange(start, start + length)).wanted()
        sizes.append(sum(len(rows) * storage.space.leaves[path].row_bytes for storage, path, rows in wanted))
    return max(sizes)


def plan_blocks(batch: Batch, pool_bytes: int, batch_size: int) -> tuple[int, int]:
    """The rows of a run and the number of lanes: the longest runs of which enough fit in the pool."""
    one = _run_bytes(batch, 1)
    length = max(1, min(max(_LONG_RUN_ROWS, _LONG_RUN_BYTES // one), len(batch) // _FEWEST_LANES))
    while True:
        # Runs are loaded before they are needed, and must stay until the slowest thread is done with them.
        spare = 2 + (BATCHES_AHEAD + BATCHES_UNDER_WAY) * batch_size // length
        lanes = pool_bytes // _run_bytes(batch, length) - spare
        if lanes >= _FEWEST_LANES:
            return length, min(lanes, _MOST_LANES)
        if length == 1:
            return 1, _FEWEST_LANES
        length = length * 15 // 16


def _weight(run: Run) -> int:
    return 256 + sum(values.nbytes for stretches in run.values() for _, values in stretches)


class _FromRuns(ReadPlan):
    """A read that takes large rows from runs which are decoded already, and the rest from the storages."""

    def __init__(self, runs: list[Run]) -> None:
        super().__init__()
        self._runs = runs

    def _gather(self, storage: Storage, path: KeyPath, rows: Rows) -> Host:
        held = sorted(
            (s for run in self._runs for s in run.get((id(storage), path), ())), key=lambda stretch: stretch[0]
        )
        starts = np.array([-1, *(start for start, _ in held)])
        ends = np.array([-1, *(start + len(values) for start, values in held)])
        # Stretches overlap where windows do. Of those that begin at or before a row, take the one that goes furthest.
        furthest = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))
        chosen = furthest[starts.searchsorted(rows, "right") - 1]
        if (rows >= ends[chosen]).any():
            return storage.read_leaves({path: rows})[path]
        leaf = storage.space.leaves[path]
        out = empty((len(rows), *leaf.shape), leaf.dtype)
        for target, number, offset in zip(out, (chosen - 1).tolist(), (rows - starts[chosen]).tolist(), strict=True):
            target[...] = held[number][1][offset]
        return out

    def add(self, storage: Storage, request: Request) -> Finish:
        pooled = {path: rows for path, rows in request.items() if _is_pooled(storage, path)}
        others = super().add(storage, {path: rows for path, rows in request.items() if path not in pooled})
        return lambda: others() | {path: self._gather(storage, path, rows) for path, rows in pooled.items()}


class BlockPool:
    """Reads batches through a bounded pool of runs, each of which is decoded in one go."""

    def __init__(self, batch: Batch, order: BlockOrder, pool_bytes: int) -> None:
        self._batch = batch
        self._order = order
        self._runs = Pool(pool_bytes, _weight)

    @staticmethod
    def helps(batch: Batch) -> bool:
        wanted = _Recorder(batch, np.array([0, len(batch) - 1])).wanted()
        return batch.read_node.is_remote or any(_is_pooled(storage, path) for storage, path, _ in wanted)

    def _load(self, number: int) -> Run:
        run: Run = {}
        for storage, path, rows in _Recorder(self._batch, self._order.rows_of(number)).wanted():
            if _is_pooled(storage, path):
                firsts = run_starts(rows)
                values = storage.read_leaves({path: rows})[path]
                run[id(storage), path] = list(zip(rows[firsts].tolist(), np.split(values, firsts[1:]), strict=True))
            elif self._batch.read_node.is_remote:
                storage.read_leaves({path: rows})  # One large range is fetched, in place of many small ones.
        return run

    def _get(self, number: int) -> Run:
        return self._runs.get(number, functools.partial(self._load, number))

    def _load_ahead(self, number: int) -> None:
        try:
            if not self._runs.has(number):  # Another thread may have begun it since it was listed.
                self._get(number)
        except Exception:  # The fault belongs to the batch that needs the run, and comes again there.
            return

    def read(self, rows: Rows, later: Rows) -> Leaves:
        """The leaves of `rows`. The runs of `later` are loaded too, so that threads seldom wait for each other."""
        now = self._order.runs_of(rows)
        wanted = dict.fromkeys(now + self._order.runs_of(later))
        run_parallel(self._load_ahead, [number for number in wanted if not self._runs.has(number)])
        plan = _FromRuns(list(map(self._get, now)))
        return node_of(self._batch).plan(dict.fromkeys(self._batch.space.leaves, rows), plan)()
