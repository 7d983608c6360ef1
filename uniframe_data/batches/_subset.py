"""Views of some of the rows."""

import hashlib
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Leaves

from ..common import Permutation, Request, Rows
from ._base import Batch
from ._episodes import Episodes
from ._index import check_index
from ._plan import Finish, Origin, ReadPlan, Write
from ._view import View


class Runs:
    """Runs of consecutive rows, each within one episode of a Batch, as episodes of their own."""

    def __init__(self, source: Episodes, origins: Rows, starts: Rows, lengths: Rows) -> None:
        self.episodes = source._pieces(origins, lengths)
        self._shifts = starts - self.episodes._parts.starts

    def to_source(self, rows: Rows) -> Rows:
        return rows + self._shifts[self.episodes._parts.find(rows)]

    def from_source(self, rows: Rows) -> Rows:
        """The inverse, for runs in ascending order. A row that is in none is an IndexError."""
        parts = self.episodes._parts
        runs = (parts.starts + self._shifts).searchsorted(rows, "right") - 1
        if (runs < 0).any() or (rows - self._shifts[runs] >= parts.ends[runs]).any():
            raise IndexError("a step of the subset, or of its window, has left the buffer")
        return rows - self._shifts[runs]


class SubsetBatch(View):
    _keeps_rows = False

    def __init__(self, parent: Batch, runs: Runs) -> None:
        super().__init__(parent)
        self._runs = runs
        self._pins = parent._pin(runs.to_source(np.arange(len(self)))) if self._live else None

    def _to_parent(self, rows: Rows) -> Rows:
        return self._runs.to_source(rows) if self._pins is None else self._parent._unpin(self._pins[rows])

    @property
    def episodes(self) -> Episodes:
        return self._runs.episodes

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self._parent._plan(plan.moved(self._to_parent, request, self._is_random), plan)

    def _padding(self, path: KeyPath, rows: Rows) -> Host | None:
        return self._parent._padding(path, self._to_parent(rows))

    def _recipe(self) -> object:
        return hashlib.sha256(np.concatenate([self._runs._shifts, self.episodes.lengths]).tobytes()).hexdigest()

    def _origin(self, path: KeyPath, rows: Rows) -> Origin:
        return self._parent._origin(path, self._to_parent(rows))

    def _route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        return self._parent._route_write(self._to_parent(rows), leaves)


def subset_of_episodes(parent: Batch, index: Any) -> Batch:
    source = parent.episodes
    chosen = check_index(list(index) if isinstance(index, tuple) else index, len(source), "episodes").reshape(-1)
    return SubsetBatch(parent, Runs(source, chosen, source.starts[chosen], source.lengths[chosen]))


def subset_of_rows(parent: Batch, index: Any) -> Batch:
    source = parent.episodes
    parts = source._parts
    span = range(parts.total)[index] if isinstance(index, slice) else index
    if isinstance(span, range) and span.step == 1 and span.start >= 0 and span.stop <= parts.total:
        starts, ends = np.maximum(parts.starts, span.start), np.minimum(parts.ends, span.stop)
        origins = np.flatnonzero(ends > starts)
        return SubsetBatch(parent, Runs(source, origins, starts[origins], (ends - starts)[origins]))
    rows = check_index(list(index) if isinstance(index, tuple) else index, parts.total)
    if rows.ndim > 1:
        raise ValueError(f"the rows of a subset lie along one axis, got shape {rows.shape}")
    return SubsetBatch(parent, runs_of_rows(source, rows.reshape(-1)))


def runs_of_rows(source: Episodes, rows: Rows) -> Runs:
    origins = source._parts.find(rows)
    firsts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (np.diff(origins, prepend=-1) != 0))
    return Runs(source, origins[firsts], rows[firsts], np.diff(firsts, append=len(rows)))


def filter_episodes(batch: Batch, keep: Any, equal: dict[str, Any]) -> Batch:
    chosen, seen = [], set[str]()
    for number in range(len(batch.episodes)):
        metadata = batch.episodes.metadata(number)
        seen.update(metadata)
        is_equal = all(name in metadata and np.array_equal(metadata[name], value) for name, value in equal.items())
        if is_equal and (keep is None or keep(metadata)):
            chosen.append(number)
    if unknown := sorted(set(equal) - seen):
        raise KeyError(f"no episode has the metadata {unknown}; they have {sorted(seen)}")
    return batch.subset(episodes=chosen)


def split(batch: Batch, validation: float, seed: int) -> tuple[Batch, Batch]:
    if not 0 < validation < 1 or (count := len(batch.episodes)) < 2:
        raise ValueError(f"a split needs two episodes and a share between 0 and 1; got {batch.episodes}, {validation}")
    order, held_out = Permutation(count, (seed,))(np.arange(count)), min(max(1, round(validation * count)), count - 1)
    return batch.subset(episodes=np.sort(order[held_out:])), batch.subset(episodes=np.sort(order[:held_out]))
