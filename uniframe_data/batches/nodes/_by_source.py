"""Parts a view of a CombinedBatch by the source that each row comes from."""

import numpy as np

from uniframe_interface.arrays import KeyPath

from ...common import Request, Rows
from ._combined import CombinedNode
from ._node import Node
from ._plan import Finish, ReadPlan
from ._subset import subset_of_episodes
from ._view import ComputedNode, ViewNode


class _SourceThroughViews(ComputedNode):
    """One source's rows, as the views on top of the CombinedBatch show them.

    Its parent is the source, so that a sampler finds a buffer's own steps and priorities below it.
    """

    def __init__(self, top: Node, combined: CombinedNode, number: int) -> None:
        super().__init__(combined.sources[number], top.space, top.backend)
        self._top = top
        self._combined = combined
        self._number = number
        self.is_random = top.is_random
        self.reads_in_bulk = top.reads_in_bulk

    def _in_top(self, rows: Rows) -> Rows:
        return rows + self._combined.parts.starts[self._number]

    def padding(self, path: KeyPath, rows: Rows) -> np.ndarray | None:
        return self._top.padding(path, self._in_top(rows))

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self._top.plan(plan.moved(self._in_top, request, self.is_random), plan)


def nodes_by_source(node: Node) -> list[Node]:
    """For each source of the outermost CombinedBatch in `node`, the rows of `node` that come from it."""
    views: list[ViewNode] = []
    combined = node
    while isinstance(combined, ViewNode):
        views.append(combined)
        combined = combined.parent
    if not isinstance(combined, CombinedNode):
        raise TypeError("a MixtureSampler samples a CombinedBatch, or a view of one")
    if not views:
        return list(combined.sources)
    numbers = range(len(combined.sources))
    if all(view.keeps_rows for view in views):
        return [_SourceThroughViews(node, combined, number) for number in numbers]
    if node.live:
        raise TypeError(
            "a MixtureSampler cannot follow a replay buffer through a view that leaves rows out; "
            "put that view on the sources of the CombinedBatch"
        )

    # An episode lies within one source, so its first row tells which.
    episodes = np.flatnonzero(node.episodes.lengths)
    rows = node.episodes.starts[episodes]
    for view in views:
        rows = view.to_parent(rows)
    sources = combined.parts.find(rows)
    return [subset_of_episodes(node, episodes[sources == number]) for number in numbers]
