"""Encoded rows in memory that processes share."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from uniframe_interface.arrays import Array, Host

from ..common import Rows
from ..storages import MemoryColumn, Storage
from ._slots import EncodedSlots, join_items, split_items

_START, _SIZE, _ROOM = range(3)
_HEAP_BYTES = 1 << 40  # Each key's rows lie in a range of the file of their own. Only what is written takes memory.
_ALIGNMENT = 64


class _SharedBlobs:
    """Each slot keeps its place for as long as its rows fit, and then gets a larger one at the end of the heap."""

    def __init__(self, descriptor: int, heap: int, places: Host, end: Host) -> None:
        self._descriptor = descriptor
        self._heap = heap
        self.places = places
        self.end = end

    def __len__(self) -> int:
        return len(self.places)

    def origin(self, row: int) -> str:
        return "<shared memory>"

    def fetch(self, rows: Rows) -> list[Any]:
        return [os.pread(self._descriptor, size, self._heap + start) for start, size, _ in self.places[rows].tolist()]

    def overwrite(self, rows: Rows, items: Sequence[bytes]) -> None:
        for row, item in zip(rows.tolist(), items, strict=True):
            start, _, room = self.places[row].tolist()
            if len(item) > room:
                start = int(self.end[0])
                room = -(-(len(item) * 5 // 4) // _ALIGNMENT) * _ALIGNMENT
                self.end[0] += room
                self.places[row, _ROOM] = 0  # A process may die between any two of these.
                self.places[row, _START] = start
                self.places[row, _ROOM] = room
            if os.pwrite(self._descriptor, item, self._heap + start) != len(item):
                raise MemoryError("the shared memory is full")
            self.places[row, _SIZE] = len(item)


class SharedEncodedSlots(EncodedSlots):
    """No dictionary is trained, so each process can decode what any other has encoded."""

    def __init__(self, storage: Storage, column: MemoryColumn, most_rows: int, memory: Any, number: int) -> None:
        super().__init__(storage, column, most_rows)
        column.set_codec_state({"dictionary": "", "is_trained": False, "may_train": False})
        tables = memory.table((most_rows, 3), np.int64), memory.table((1,), np.int64)
        self._blobs = _SharedBlobs(memory.descriptor, (number + 1) * _HEAP_BYTES, *tables)

    def _put(self, slots: Rows, items: Array, streams: Rows | None) -> None:
        self._blobs.overwrite(slots, items)

    def get(self, slots: Rows) -> Array:
        return self.column.codec.decode(self._blobs, slots)

    def settle(self, ended: Host) -> None:
        """There is nothing to train."""

    def clear(self) -> None:
        """The slots keep their places."""

    def bytes_of(self, rows: int) -> int:
        used = int(np.count_nonzero(self._blobs.places[:, _ROOM]))
        return rows * (24 + (int(self._blobs.end[0]) // used if used else self.space.row_bytes))

    def dump(self, start: int, stop: int) -> Any:
        return join_items(self._blobs.fetch(np.arange(start, min(stop, len(self._blobs)))), stop - start)

    def restore(self, start: int, stop: int, data: Any) -> None:
        self._blobs.overwrite(np.arange(start, stop), split_items(data, stop - start))
