"""The column whose rows lie in one `.npy` file."""

from collections.abc import Iterable
from typing import Any

from uniframe_interface.arrays import Host
from uniframe_interface.backends import NUMPY
from uniframe_interface.spaces import LeafSpace

from ..common import Rows
from ..files import Folder, GrowingArray
from ._column import Column, Options, State
from ._encoding import joined


class ArrayColumn(Column):
    """Rows of fixed size, one after another in `rows.npy`, which is read through a memory map."""

    space: LeafSpace

    def __init__(self, folder: Folder, space: LeafSpace, options: Options, state: State) -> None:
        super().__init__("tensor", folder, space, options, state)
        self.rewind(state)

    def state(self) -> dict[str, Any]:
        return {"rows": self._table.count}

    def rewind(self, state: State) -> None:
        self._table = GrowingArray(self.folder, "rows.npy", self.space.shape, self.space.dtype, state.get("rows", 0))

    def stored_rows(self) -> int:
        return self._table.count

    def tables(self) -> list[GrowingArray]:
        return [self._table]

    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        for leaves in joined(pieces):
            self._table.append(leaves[()])

    def _read(self, rows: Rows) -> Host:
        return NUMPY.take_rows(self._table.array(rows), rows)

    read = _read  # No rows ever wait, and this is the hottest path of all.

    def _overwrite(self, rows: Rows, prepared: Host) -> None:
        self._table.overwrite(rows, prepared)
