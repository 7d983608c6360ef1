"""The base of the views whose rows are other rows of their parent."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Protocol

import numpy as np

from uniframe_interface.arrays import KeyPath

from ...common import Request, Rows
from ._episodes import Episodes, cut_from
from ._live import LastResult, while_held
from ._node import Node
from ._plan import Finish, ReadPlan
from ._view import ViewNode

STEP_IS_GONE = "a step of the subset, or of its window, has left the buffer"
_MOST_TABLE_ROWS = 1 << 22
_COST_OF_A_CALL = 2000  # In rows of a table that could be filled in that time.


class RowMap(Protocol):
    """The episodes of a view, and which row of its parent each of its rows is."""

    episodes: Episodes

    def to_parent(self, rows: Rows) -> Rows: ...

    def from_parent(self, rows: Rows) -> Rows:
        """The inverse. A row that the view does not show is an IndexError."""


class Runs:
    """A RowMap of runs of consecutive rows. Each lies in the episode that `origins` gives, and is an episode."""

    _table: Rows | None = None
    _searched = 0

    def __init__(self, parent: Episodes, origins: Rows, starts: Rows, lengths: Rows) -> None:
        self.episodes = cut_from(parent, origins, lengths)
        self.origins = origins
        self.starts = starts
        self.shifts = starts - self.episodes.parts.starts

    def to_parent(self, rows: Rows) -> Rows:
        if self._table is not None:
            return self._table.take(rows)
        parts = self.episodes.parts
        self._searched += rows.size + _COST_OF_A_CALL
        if parts.total <= min(self._searched, _MOST_TABLE_ROWS):  # By now a table would have paid for itself.
            self._table = np.arange(parts.total) + self.shifts.repeat(parts.lengths)
        return rows + self.shifts[parts.find(rows)]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_table": None}

    def from_parent(self, rows: Rows) -> Rows:
        """The runs must be in ascending order."""
        runs = self.starts.searchsorted(rows, "right") - 1
        if (runs < 0).any() or (rows - self.shifts[runs] >= self.episodes.parts.ends[runs]).any():
            raise IndexError(STEP_IS_GONE)
        return rows - self.shifts[runs]


def runs_of_rows(parent: Episodes, rows: Rows) -> Runs:
    """These rows, with a new run at each gap and at each of the parent's episodes."""
    origins = parent.parts.find(rows)
    firsts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (np.diff(origins, prepend=-1) != 0))
    return Runs(parent, origins[firsts], rows[firsts], np.diff(firsts, append=len(rows)))


class RowMapNode(ViewNode):
    """A view that maps rows to rows. A subclass gives `make_map`, which is called again after a buffer has changed."""

    keeps_rows = False

    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        self._fixed_map: RowMap | None = None
        self._live_map = LastResult[RowMap]()

    @abstractmethod
    def make_map(self) -> RowMap:
        """The map for the parent's episodes as they are now. It should visit no more than each episode."""

    def row_map(self) -> RowMap:
        if self._fixed_map is None:
            if self.live:
                return while_held(self.live, self._current_map)
            self._fixed_map = self.make_map()
        return self._fixed_map

    def _current_map(self) -> RowMap:
        return self._live_map.get((self.parent.episodes, self.parent.overwrites()), self.make_map)

    @property
    def episodes(self) -> Episodes:
        return self.row_map().episodes

    def __len__(self) -> int:
        return self.row_map().episodes.parts.total

    def to_parent(self, rows: Rows) -> Rows:
        return self.row_map().to_parent(rows)

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self.parent.plan(plan.moved(self.to_parent, request, self.is_random), plan)

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        return self.parent.plan_lazily(plan.moved(self.to_parent, request, self.is_random), plan, lazy)

    def bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        return Node.bounds(self, rows)

    def ids_of(self, rows: Rows) -> Rows:
        return self.parent.ids_of(self.to_parent(rows)) if self.live else rows

    def rows_of(self, ids: Rows) -> Rows:
        return self.row_map().from_parent(self.parent.rows_of(ids)) if self.live else ids
