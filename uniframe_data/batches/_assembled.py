"""The view whose keys come from several Batches with the same rows, or are worked out from the row numbers."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from uniframe_interface import Space
from uniframe_interface._dtypes import Host
from uniframe_interface._trees import Array, KeyPath, Leaves
from uniframe_interface.backends._lookup import backend_of

from .._rows import Request, Rows
from ._base import Batch
from ._live import all_of
from ._plan import Finish, Origin, ReadPlan
from ._view import ComputedView


class Source(NamedTuple):
    """One leaf of `batch`, or none; and the function of the rows and that leaf, if any, that gives the values."""

    batch: Batch
    path: KeyPath | None
    compute: Callable[[Rows, Array], Array] | None = None
    is_padding: bool = False


class AssembledBatch(ComputedView):
    def __init__(self, parent: Batch, space: Space, sources: Mapping[KeyPath, Source]) -> None:
        super().__init__(parent, space)
        self._sources = dict(sources)
        self._live = all_of([parent._live, *(source.batch._live for source in sources.values())])

    def _one_step_on(self, paths: Collection[KeyPath]) -> Batch | None:
        sources = {path: self._sources[path] for path in paths}
        for path, (batch, leaf, *_) in sources.items():
            if leaf is None or (later := batch._one_step_on([leaf])) is None:
                return None
            sources[path] = sources[path]._replace(batch=later)
        return AssembledBatch(self._parent, self.space._keep(paths), sources)

    def _padding(self, path: KeyPath, rows: Rows) -> Host | None:
        batch, leaf, _, is_padding = self._sources[path]
        return np.ones(len(rows), bool) if is_padding else None if leaf is None else batch._padding(leaf, rows)

    def _origin(self, path: KeyPath, rows: Rows) -> Origin:
        batch, leaf, compute, _ = self._sources[path]
        return None if compute or leaf is None else batch._origin(leaf, rows)

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        # A request has room for one use of each leaf, so a second use starts another.
        below: dict[tuple[int, int], tuple[Batch, Request]] = {}
        places = {}
        for path, rows in request.items():
            batch, leaf, *_ = self._sources[path]
            if leaf is not None:
                use = 0
                while leaf in below.setdefault((id(batch), use), (batch, {}))[1]:
                    use += 1
                below[id(batch), use][1][leaf], places[path] = rows, ((id(batch), use), leaf)
        finishes = {place: batch._plan(wanted, plan) for place, (batch, wanted) in below.items()}

        def finish() -> Leaves:
            answers = {place: answer() for place, answer in finishes.items()}
            leaves = {path: answers[place][leaf] for path, (place, leaf) in places.items()}
            for path, rows in request.items():
                if compute := self._sources[path].compute:
                    leaves[path] = compute(rows, leaves.get(path))
            return leaves

        return finish


def reshaped(shape: tuple[int, ...], dtype: object, rows: Rows, values: Array) -> Array:
    return backend_of(values).astype(values.reshape((len(rows), *shape)), dtype)
