"""The view whose keys come from several Batches with the same rows, or are worked out from the row numbers."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Array, Host, KeyPath, Leaves
from uniframe_interface.backends import backend_of
from uniframe_interface.transforms import Stream

from ..common import Request, Rows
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
    _noise: Callable[[Request, ReadPlan], dict[KeyPath, Host]] | None = None
    """Gives `compute` random numbers in place of the rows."""
    _stream: Stream | None = None
    """Which random numbers those are."""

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
        return self._with_sources(self.space.with_only(paths), sources)

    def _with_sources(self, space: Space, sources: dict[KeyPath, Source]) -> Batch:
        view = copy.copy(self)
        view.space, view._sources = space, sources
        return view

    def _scaled(self, path: KeyPath, size: tuple[int, int]) -> Batch | None:
        batch, leaf, compute, _ = self._sources[path]
        if compute or leaf is None or (scaled := batch._scaled(leaf, size)) is None:
            return None
        return self._with_sources(
            self.space.with_leaves({path: scaled.space.leaves[leaf]}), {path: Source(scaled, leaf)}
        )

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

        given = request if self._noise is None or plan.is_dry else self._noise(request, plan)

        def finish() -> Leaves:
            answers = {place: answer() for place, answer in finishes.items()}
            leaves = {path: answers[place][leaf] for path, (place, leaf) in places.items()}
            for path, rows in given.items():
                if compute := self._sources[path].compute:
                    leaves[path] = compute(rows, leaves.get(path))
            return leaves

        return finish


def reshaped(shape: tuple[int, ...], dtype: object, rows: Rows, values: Array) -> Array:
    return backend_of(values).astype(values.reshape((len(rows), *shape)), dtype)
