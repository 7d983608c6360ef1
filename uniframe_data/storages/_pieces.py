"""A key that lies in one piece for each episode, and is loaded a piece at a time."""

from collections.abc import Callable
from typing import Any

from uniframe_interface.arrays import Host, empty
from uniframe_interface.spaces import LeafSpace

from ..common import Parts, Rows, run_parallel
from ._resident import FileStorage

# Gives some rows of the piece with this number. It must pickle.
Load = Callable[[int, Rows], Any]


class PieceStorage(FileStorage):
    """`lengths[i]` rows of piece i, from its row `start` on. `is_packed` pieces are worth a thread each."""

    def __init__(self, space: LeafSpace, lengths: Any, load: Load, start: int = 0, is_packed: bool = False) -> None:
        self._parts = Parts(lengths)
        self._load = load
        self._start = start
        self._is_packed = is_packed
        super().__init__(space, self._parts.total)

    def _read_files(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.space.shape), self.space.dtype)

        def fill(task: tuple[int, Rows, Rows]) -> None:
            out[task[1]] = self._load(task[0], task[2] + self._start)

        if self._is_packed:
            run_parallel(fill, list(self._parts.split(rows)))
        else:
            for task in self._parts.split(rows):
                fill(task)
        return out

    def equivalent_spec(self) -> str:
        return "compressed" if self._is_packed and self.space.row_bytes >= 1024 else "tensor"


class PieceBlobs:
    """Rows of bytes that lie in pieces, as those of a PieceStorage do. `origins` names the file of each piece."""

    def __init__(self, lengths: Any, load: Load, origins: list[str], start: int = 0) -> None:
        self._parts = Parts(lengths)
        self._load = load
        self._origins = origins
        self._start = start

    def __len__(self) -> int:
        return self._parts.total

    def fetch(self, rows: Rows) -> list[Any]:
        found: list[Any] = [None] * len(rows)
        for part, positions, local in self._parts.split(rows):
            for position, item in zip(positions.tolist(), self._load(part, local + self._start), strict=True):
                found[position] = item
        return found

    def origin(self, row: int) -> str:
        return self._origins[int(self._parts.ends.searchsorted(row, "right"))]
