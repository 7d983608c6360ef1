"""The view whose keys come from several nodes with the same rows, or are worked out from the row numbers."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Array, Host, KeyPath, Leaves
from uniframe_interface.backends import backend_of
from uniframe_interface.transforms import PictureStep, Stream, pending

from ...common import Request, Rows, run_parallel
from ._device import finish_on
from ._live import Live, all_of
from ._node import Node
from ._plan import Finish, Origin, ReadPlan
from ._recipe import Recipe
from ._view import ComputedNode


class Source(NamedTuple):
    """One leaf of `node`, or none; and the function of the rows and that leaf, if any, that gives the values."""

    node: Node
    path: KeyPath | None
    compute: Callable[[Rows, Array], Array] | None = None
    is_padding: bool = False


class AssembledNode(ComputedNode):
    """The rows and episodes of `parent`, with each leaf taken from its own Source."""

    noise: Callable[[Request, ReadPlan], dict[KeyPath, Host]] | None = None
    """Gives `compute` random numbers in place of the rows."""
    stream: Stream | None = None
    """Which random numbers those are."""
    is_on_device = False
    """Whether values go to the backend's device before `compute` gets them."""
    made_by: Recipe | None = None
    """The transform whose routes the sources are."""

    def __init__(self, parent: Node, space: Space, sources: Mapping[KeyPath, Source]) -> None:
        super().__init__(parent, space)
        self.sources = dict(sources)
        self.live = self.find_locks()

    def next_values(self, paths: Collection[KeyPath]) -> Node | None:
        sources = {}
        for path in paths:
            source = self.sources[path]
            following = None if source.path is None else source.node.next_values([source.path])
            if following is None:
                return None
            sources[path] = source._replace(node=following)
        return self._with_sources(self.space.with_only(paths), sources)

    def _with_sources(self, space: Space, sources: dict[KeyPath, Source]) -> Node:
        view = copy.copy(self)
        view.space = space
        view.sources = sources
        view.made_by = None
        return view

    def scaled(self, path: KeyPath, size: tuple[int, int]) -> Node | None:
        node, leaf, compute, _ = self.sources[path]
        if compute or leaf is None:
            return None
        scaled = node.scaled(leaf, size)
        if scaled is None:
            return None
        space = self.space.with_leaves({path: scaled.space.leaves[leaf]})
        return self._with_sources(space, {path: Source(scaled, leaf)})

    def padding(self, path: KeyPath, rows: Rows) -> Host | None:
        node, leaf, _, is_padding = self.sources[path]
        if is_padding:
            return np.ones(len(rows), bool)
        padding = None if leaf is None else node.padding(leaf, rows)
        if padding is None or padding.ndim != 2:
            return padding
        added = sum(self.space.leaves[path].shape[:1]) - padding.shape[1]  # FillMissing may lengthen a window.
        return np.pad(padding, ((0, 0), (0, added)), constant_values=True) if added > 0 else padding

    def recipe(self) -> object:
        return self.made_by and self.made_by.as_it_is_now()

    def origin(self, path: KeyPath, rows: Rows) -> Origin:
        node, leaf, compute, _ = self.sources[path]
        return None if compute or leaf is None else node.origin(leaf, rows)

    def find_locks(self) -> Live:
        return all_of([self.parent.live, *(source.node.live for source in self.sources.values())])

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self.plan_lazily(request, plan, ())

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        # A request has room for one use of each leaf, so a second use starts another.
        below: dict[tuple[int, int], tuple[Node, Request, set[KeyPath]]] = {}
        places = {}
        for path, rows in request.items():
            node, leaf, compute, _ = self.sources[path]
            if leaf is not None:
                use = 0
                while leaf in below.setdefault((id(node), use), (node, {}, set()))[1]:
                    use += 1
                _, wanted, lazy_there = below[id(node), use]
                wanted[leaf] = rows
                if isinstance(compute, PictureStep) or (compute is None and path in lazy):
                    lazy_there.add(leaf)
                places[path] = ((id(node), use), leaf)
        finishes = {place: node.plan_lazily(wanted, plan, paths) for place, (node, wanted, paths) in below.items()}

        given = request if self.noise is None or plan.is_dry else self.noise(request, plan)

        def finish() -> Leaves:
            answers = {place: answer() for place, answer in finishes.items()}
            leaves = {path: answers[place][leaf] for path, (place, leaf) in places.items()}
            for path, rows in given.items():
                compute = self.sources[path].compute
                if compute:
                    leaves[path] = self._computed(compute, rows, leaves.get(path), path in lazy)
            return leaves

        return finish

    def _computed(self, compute: Callable[[Rows, Array], Array], rows: Rows, values: Array, is_lazy: bool) -> Array:
        if not isinstance(compute, PictureStep):
            return compute(rows, self.backend.adopt_array(values) if self.is_on_device else values)
        pictures = pending(values).then(compute, rows)
        if is_lazy:
            return pictures
        return finish_on(self.backend, pictures) if self.is_on_device else pictures.finish(run_parallel)


def reshaped(shape: tuple[int, ...], dtype: object, rows: Rows, values: Array) -> Array:
    return backend_of(values).astype(values.reshape((len(rows), *shape)), dtype)
