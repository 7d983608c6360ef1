"""The decoded rows of a run. They lie below the views, so a frame that many windows show is held once."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Leaves, empty
from uniframe_interface.backends import to_host

from ...batches import Batch, Finish, ReadPlan, node_of
from ...common import Request, Rows, run_starts
from ...storages import Storage

_POOLED_ROW_BYTES = 1024  # Smaller rows are quick to read in any order.

Leaf: TypeAlias = tuple[int, KeyPath]  # With the identity of its storage.


class Wanted(NamedTuple):
    """Distinct rows of one leaf of a storage, in ascending order."""

    storage: Storage
    path: KeyPath
    rows: Rows

    @property
    def nbytes(self) -> int:
        return len(self.rows) * self.storage.space.leaves[self.path].row_bytes

    @property
    def is_pooled(self) -> bool:
        """Arrays of a framework are at hand already, unlike frames that are decoded on its device."""
        leaf = self.storage.space.leaves[self.path]
        is_at_hand = self.storage.backend.name != "numpy" and self.storage.can_overwrite_leaf(self.path)
        return leaf.row_bytes >= _POOLED_ROW_BYTES and not leaf.dtype.hasobject and not is_at_hand

    def read(self) -> Host:
        return to_host(self.storage.read_leaves({self.path: self.rows})[self.path])


class _Recorder(ReadPlan):
    """Notes what a read would want of each storage."""

    is_dry = True

    def __init__(self) -> None:
        super().__init__()
        self.wanted: dict[Leaf, tuple[Storage, list[Rows]]] = {}

    def add(self, storage: Storage, request: Request) -> Finish:
        for path, rows in request.items():
            self.wanted.setdefault((id(storage), path), (storage, []))[1].append(rows)
        return dict


def wanted_for(batch: Batch, rows: Rows) -> Iterator[Wanted]:
    recorder = _Recorder()
    node_of(batch).plan(dict.fromkeys(batch.space.leaves, rows), recorder)
    for (_, path), (storage, parts) in recorder.wanted.items():
        yield Wanted(storage, path, np.unique(np.concatenate(parts)))


class Run:
    """For each leaf, stretches of consecutive stored rows: the first of them, and their values.

    `is_intact` says whether the values are still there, since shared memory may go to another run at any time.
    """

    def __init__(self, parts: list[tuple[Wanted, Host]], is_intact: Callable[[], bool] = lambda: True) -> None:
        self.is_intact = is_intact
        self.stretches: dict[Leaf, list[tuple[int, Host]]] = {}
        for (storage, path, rows), values in parts:
            firsts = run_starts(rows)
            stretches = zip(rows[firsts].tolist(), np.split(values, firsts[1:]), strict=False)
            self.stretches[id(storage), path] = list(stretches)


def _gather(runs: list[Run], storage: Storage, path: KeyPath, rows: Rows) -> Host:
    held = [stretch for run in runs for stretch in run.stretches.get((id(storage), path), ())]
    held.sort(key=lambda stretch: stretch[0])
    starts = np.array([-1, *(start for start, _ in held)])
    ends = np.array([-1, *(start + len(values) for start, values in held)])
    # Stretches overlap where windows do. Of those that begin at or before a row, take the one that goes furthest.
    furthest = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))
    chosen = furthest[starts.searchsorted(rows, "right") - 1]
    is_held = rows < ends[chosen]
    leaf = storage.space.leaves[path]
    out = empty((len(rows), *leaf.shape), leaf.dtype)
    places = np.stack([np.arange(len(rows)), chosen - 1, rows - starts[chosen]], 1)
    for position, number, offset in places[is_held].tolist():
        out[position] = held[number][1][offset]
    if not all(run.is_intact() for run in runs):
        is_held[:] = False
    if not is_held.all():
        out[~is_held] = Wanted(storage, path, rows[~is_held]).read()
    return out


def read_from_runs(runs: list[Run], storage: Storage, request: Request) -> Leaves:
    """As `storage.read_leaves`, but the rows that these runs hold are not decoded again."""
    pooled = [path for path in request if any((id(storage), path) in run.stretches for run in runs)]
    others = {path: rows for path, rows in request.items() if path not in pooled}
    leaves = storage.read_leaves(others) if others else {}
    return leaves | {path: _gather(runs, storage, path, request[path]) for path in pooled}
