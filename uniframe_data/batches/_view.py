"""The view that changes nothing but the choice of keys or the backend. The other views build on it."""

import copy
from collections.abc import Collection

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import Host, KeyPath, Leaves
from uniframe_interface.transforms import with_size

from ..common import Request, Rows
from ._base import Batch, RowsBelow
from ._episodes import Episodes
from ._metadata import own_copy
from ._plan import Finish, Origin, ReadPlan, Write


def check_batch(batch: object) -> Batch:
    if not isinstance(batch, Batch):
        raise TypeError(f"expected a Batch, got {type(batch).__name__}; see from_arrays and StorageBatch")
    if batch._live and not batch.space.leaves:
        raise ValueError("the buffer has no keys yet; give it space=, or add a step first")
    return batch


class View(Batch):
    _keeps_rows = True
    """Whether row i is the parent's row i."""

    def __init__(self, parent: Batch, space: Space | None = None, backend: ComputeBackend | None = None) -> None:
        self._parent = check_batch(parent)
        self.space = parent.space if space is None else space
        self.backend = backend or parent.backend
        self.metadata = own_copy(parent.metadata)
        self._reads_in_bulk = parent._reads_in_bulk
        self._live = parent._live
        self._is_random, self._is_remote = parent._is_random, parent._is_remote

    @property
    def episodes(self) -> Episodes:
        return self._parent.episodes

    def __len__(self) -> int:
        return len(self._parent) if self._keeps_rows else super().__len__()

    def _to_parent(self, rows: Rows) -> Rows:
        """The parent's rows that these are."""
        return rows

    def _rows_below(self, rows: Rows) -> list[RowsBelow]:
        return [RowsBelow(self._parent, slice(None), self._to_parent(rows))]

    def _bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        return self._parent._bounds(rows) if self._keeps_rows else super()._bounds(rows)

    def _pin(self, rows: Rows) -> Rows:
        return self._parent._pin(rows) if self._keeps_rows else rows

    def _unpin(self, pins: Rows) -> Rows:
        return self._parent._unpin(pins) if self._keeps_rows else pins

    def _one_step_on(self, paths: Collection[KeyPath]) -> Batch | None:
        return None if (parent := self._parent._one_step_on(paths)) is None else self._over(parent)

    def _over(self, parent: Batch) -> Batch:
        """This view of another parent with the same rows."""
        view = copy.copy(self)
        view._parent = parent
        view.metadata = own_copy(self.metadata)
        return view

    def _scaled(self, path: KeyPath, size: tuple[int, int]) -> Batch | None:
        if (parent := self._parent._scaled(path, size)) is None:
            return None
        view = self._over(parent)
        view.space = self.space.with_leaves({path: with_size(self.space.leaves[path], size)})
        return view

    def _padding(self, path: KeyPath, rows: Rows) -> Host | None:
        return self._parent._padding(path, rows)

    def _cached(self, paths: Collection[KeyPath]) -> Batch:
        return self._over(self._parent._cached(paths)) if type(self) is View else super()._cached(paths)

    def _recipe(self) -> object:
        """What this view does to its parent's rows, for `_provenance`."""
        return ()

    def _provenance(self) -> object:
        recipe = self._recipe()
        return (
            None
            if recipe is None or not (parent := self._parent._provenance())
            else [parent, recipe]
            if recipe
            else parent
        )

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self._parent._plan(request, plan)

    def _origin(self, path: KeyPath, rows: Rows) -> Origin:
        return self._parent._origin(path, rows)

    def _route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        return self._parent._route_write(rows, leaves)


class ComputedView(View):
    """A view whose values are worked out, and so cannot be written back."""

    def _route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        return Batch._route_write(self, rows, leaves)

    def _origin(self, path: KeyPath, rows: Rows) -> Origin:
        return self._parent._origin(path, rows) if self._passes_on(path) else None

    def _recipe(self) -> object:
        return None

    def _passes_on(self, path: KeyPath) -> bool:
        """Whether this leaf is the parent's, row for row."""
        return False
