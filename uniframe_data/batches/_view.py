"""The view that changes nothing but the choice of keys or the backend. The other views build on it."""

from uniframe_interface import ComputeBackend, Space
from uniframe_interface._trees import KeyPath, Leaves

from .._rows import Request, Rows
from ._base import Batch
from ._episodes import Episodes
from ._plan import Finish, Origin, ReadPlan, Write


def check_batch(batch: object) -> Batch:
    if not isinstance(batch, Batch):
        raise TypeError(f"expected a Batch, got {type(batch).__name__}; see from_arrays and StorageBatch")
    return batch


class View(Batch):
    def __init__(self, parent: Batch, space: Space | None = None, backend: ComputeBackend | None = None) -> None:
        self._parent = check_batch(parent)
        self.space = parent.space if space is None else space
        self.backend = backend or parent.backend
        self.metadata, self._reads_in_bulk = parent.metadata, parent._reads_in_bulk

    @property
    def episodes(self) -> Episodes:
        return self._parent.episodes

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

    def _passes_on(self, path: KeyPath) -> bool:
        """Whether this leaf is the parent's, row for row."""
        return False
