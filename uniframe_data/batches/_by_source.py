"""Parts a view of a CombinedBatch by the source that each row comes from."""

import numpy as np

from uniframe_interface.arrays import KeyPath

from ..common import Request, Rows
from ._base import Batch
from ._combined import CombinedBatch
from ._plan import Finish, ReadPlan
from ._view import ComputedView, View


class _SourceThroughViews(ComputedView):
    """One source's rows, as the views on top of the CombinedBatch show them.

    Its parent is the source, so that a sampler finds a buffer's own steps and priorities below it.
    """

    def __init__(self, top: Batch, combined: CombinedBatch, number: int) -> None:
        super().__init__(combined._sources[number], top.space, top.backend)
        self._top = top
        self._combined = combined
        self._number = number
        self._is_random = top._is_random
        self._reads_in_bulk = top._reads_in_bulk

    def _in_top(self, rows: Rows) -> Rows:
        return rows + self._combined._parts.starts[self._number]

    def _padding(self, path: KeyPath, rows: Rows) -> np.ndarray | None:
        return self._top._padding(path, self._in_top(rows))

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self._top._plan(plan.moved(self._in_top, request, self._is_random), plan)


def split_by_source(batch: Batch) -> list[Batch]:
    """For each source of the outermost CombinedBatch in `batch`, the rows of `batch` that come from it."""
    views: list[View] = []
    combined = batch
    while isinstance(combined, View):
        views.append(combined)
        combined = combined._parent
    if not isinstance(combined, CombinedBatch):
        raise TypeError("a MixtureSampler samples a CombinedBatch, or a view of one")
    if not views:
        return list(combined._sources)
    numbers = range(len(combined._sources))
    if all(view._keeps_rows for view in views):
        return [_SourceThroughViews(batch, combined, number) for number in numbers]
    if batch._live:
        raise TypeError(
            "a MixtureSampler cannot follow a replay buffer through a view that leaves rows out; "
            "put that view on the sources of the CombinedBatch"
        )

    # An episode lies within one source, so its first row tells which.
    episodes = np.flatnonzero(batch.episodes.lengths)
    rows = batch.episodes.starts[episodes]
    for view in views:
        rows = view._to_parent(rows)
    sources = combined._parts.find(rows)
    return [batch.subset(episodes=episodes[sources == number]) for number in numbers]
