"""The view whose keys come from several nodes with the same rows, or are worked out from the row numbers."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Array, Host, KeyPath, Leaves
from uniframe_interface.backends import backend_of
from uniframe_interface.transforms import Stream

from ...common import Request, Rows
from ._live import Live, all_of
from ._node import Node
from ._plan import Finish, Origin, ReadPlan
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
        return None if leaf is None else node.padding(leaf, rows)

    def origin(self, path: KeyPath, rows: Rows) -> Origin:
        node, leaf, compute, _ = self.sources[path]
        return None if compute or leaf is None else node.origin(leaf, rows)

    def find_locks(self) -> Live:
        return all_of([self.parent.live, *(source.node.live for source in self.sources.values())])

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        # A request has room for one use of each leaf, so a second use starts another.
        below: dict[tuple[int, int], tuple[Node, Request]] = {}
        places = {}
        for path, rows in request.items():
            node, leaf, *_ = self.sources[path]
            if leaf is not None:
                use = 0
                while leaf in below.setdefault((id(node), use), (node, {}))[1]:
                    use += 1
                below[id(node), use][1][leaf] = rows
                places[path] = ((id(node), use), leaf)
        finishes = {place: node.plan(wanted, plan) for place, (node, wanted) in below.items()}

        given = request if self.noise is None or plan.is_dry else self.noise(request, plan)

        def finish() -> Leaves:
            answers = {place: answer() for place, answer in finishes.items()}
            leaves = {path: answers[place][leaf] for path, (place, leaf) in places.items()}
            for path, rows in given.items():
                compute = self.sources[path].compute
                if compute:
                    leaves[path] = compute(rows, leaves.get(path))
            return leaves

        return finish


def reshaped(shape: tuple[int, ...], dtype: object, rows: Rows, values: Array) -> Array:
    return backend_of(values).astype(values.reshape((len(rows), *shape)), dtype)
