"""The views that keep their parent's rows."""

import copy
from collections.abc import Collection, Sequence
from typing import Self

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import KeyPath, Leaves
from uniframe_interface.transforms import with_size

from ...common import Request, Rows
from ._episodes import Episodes
from ._metadata import own_copy
from ._node import Node, RowsBelow, Write
from ._plan import Finish, Origin, ReadPlan


class ViewNode(Node):
    """A view of one parent. As it stands, it changes nothing but the choice of keys or the backend."""

    keeps_rows = True
    """Whether row i is the parent's row i."""
    computes_in_backend = False

    def __init__(self, parent: Node, space: Space | None = None, backend: ComputeBackend | None = None) -> None:
        super().__init__(parent.space if space is None else space, backend or parent.backend, own_copy(parent.metadata))
        self.parent = parent
        self.reads_in_bulk = parent.reads_in_bulk
        self.is_random = parent.is_random
        self.is_remote = parent.is_remote
        self.live = parent.live

    @property
    def episodes(self) -> Episodes:
        return self.parent.episodes

    def __len__(self) -> int:
        return len(self.parent)

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self.parent.plan(request, plan)

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        return self.parent.plan_lazily(request, plan, lazy)

    def to_parent(self, rows: Rows) -> Rows:
        """The parent's rows that these are."""
        return rows

    def parents(self) -> Sequence[Node]:
        return (self.parent,)

    def rows_below(self, rows: Rows) -> list[RowsBelow]:
        return [RowsBelow(self.parent, slice(None), self.to_parent(rows))]

    def bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        return self.parent.bounds(rows)

    def ids_of(self, rows: Rows) -> Rows:
        return self.parent.ids_of(rows)

    def rows_of(self, ids: Rows) -> Rows:
        return self.parent.rows_of(ids)

    def over(self, parent: Node) -> Self:
        """This view of another parent with the same rows."""
        view = copy.copy(self)
        view.parent = parent
        view.metadata = own_copy(self.metadata)
        return view

    def next_values(self, paths: Collection[KeyPath]) -> Node | None:
        parent = self.parent.next_values(paths)
        return None if parent is None else self.over(parent)

    def scaled(self, path: KeyPath, size: tuple[int, int]) -> Node | None:
        parent = self.parent.scaled(path, size)
        if parent is None:
            return None
        view = self.over(parent)
        view.space = self.space.with_leaves({path: with_size(self.space.leaves[path], size)})
        return view

    def recipe(self) -> object:
        """What this view does to its parent's rows, for `provenance`: () for nothing, and None if it cannot say."""
        return ()

    def provenance(self) -> object:
        recipe = self.recipe()
        below = self.parent.provenance()
        if recipe is None or not below:
            return None
        return [below, recipe] if recipe else below


class ComputedNode(ViewNode):
    """A view whose values are worked out, and so cannot be written back."""

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        return self.plan(request, plan)

    def passes_on(self, path: KeyPath) -> bool:
        """Whether this leaf is the parent's, row for row."""
        return False

    def origin(self, path: KeyPath, rows: Rows) -> Origin:
        return self.parent.origin(path, rows) if self.passes_on(path) else None

    def route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        raise TypeError("a view that works out its values is read-only; write to the Batch that it was made from")

    def recipe(self) -> object:
        return None


class RegroupedNode(ViewNode):
    """The same rows in other episodes, or in episodes with other metadata. The parent must not change."""

    def __init__(self, parent: Node, episodes: Episodes) -> None:
        super().__init__(parent)
        self._episodes = episodes

    @property
    def episodes(self) -> Episodes:
        return self._episodes

    def bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        return Node.bounds(self, rows)

    def recipe(self) -> object:
        return () if self._episodes.lengths.tobytes() == self.parent.episodes.lengths.tobytes() else None


def selected(node: Node, paths: Collection[KeyPath]) -> Node:
    """A view of only these leaves."""
    return ViewNode(node, node.space.with_only(paths))


def below_views(node: Node, same_rows: bool = False) -> Node:
    """The first node down that is not a view of one parent; with `same_rows`, or that is one that moves rows."""
    while isinstance(node, ViewNode) and (node.keeps_rows or not same_rows):
        node = node.parent
    return node
