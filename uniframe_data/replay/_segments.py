"""A ring over storages that can only be appended to, such as video and HDF5.

A stream's new rows wait in memory as they came. Enough of them become a segment, which is a small storage of its own,
and a segment is removed when its last row has been overwritten.
"""

import secrets
import shutil
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uniframe_interface.arrays import Array, Host, empty, object_array
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ..common import Rows, groups, uninterrupted
from ..files import Folder, MemoryFolder
from ..storages import Column, StorageSpec, create_column, from_bytes, restore_column, storage_over, to_bytes
from ._slots import STAMPED_ROWS, Slots, join_items, split_items

_WAITING = b"w"
_SEALED = b"s"
_PLACE = struct.Struct("<cqq")  # _SEALED, the segment, and the row in it.
_SEALED_AT_AN_END = 32
_MOST_ROWS = 1024
_MOST_BYTES = 32 << 20
_OBJECT_OVERHEAD = 8 + 33 + 8  # A list's pointer, the header of a bytes object, and the allocator's rounding.


def restore_segments(state: Mapping[str, Any], space: LeafSpace, folder: Folder) -> dict[int, Column]:
    """The segments that a saved state lists, by number. Their directories must be in `folder`."""
    return {
        number: restore_column(description, space, folder.sub(str(int(number))))
        for number, _, description in state["segments"]
    }


def read_items(items: Sequence[Any], segments: Mapping[int, Column], space: LeafSpace) -> Host:
    """The rows that these items stand for. An item is a row's own bytes while it waits, and then its place."""
    out = empty((len(items), *space.shape), space.dtype)
    places = np.array([_PLACE.unpack(item)[1:] if item[:1] == _SEALED else (-1, 0) for item in items], np.int64)
    for number, positions in groups(places.reshape(-1, 2)[:, 0]):
        if number >= 0:
            out[positions] = segments[number].read(places[positions, 1])
        elif space.dtype.hasobject:
            out[positions] = from_bytes(space, [items[position][1:] for position in positions])
        else:
            for position in positions.tolist():
                out[position] = np.frombuffer(items[position], space.dtype, offset=1).reshape(space.shape)
    return out


class SegmentedSlots(Slots):
    """For a storage that can only append. `storage` is an empty one; the rows are in segments under `folder`."""

    has_fixed_rows = False

    def __init__(self, spec: StorageSpec, space: LeafSpace, most_rows: int, folder: Folder) -> None:
        nowhere = MemoryFolder()
        nowhere.access.allow_pickle = True
        self._example = create_column(spec, space, nowhere)
        super().__init__(storage_over(self._example), most_rows)
        self.folder = folder
        self._spec = spec
        self._items: list[bytes] = []
        self._segments: dict[int, Column] = {}
        self._live_rows: dict[int, int] = {}
        self._waiting: dict[int, dict[int, None]] = {}  # The slots of each stream, in order.
        self._stream_of: dict[int, int] = {}
        self._is_changing = False  # Stays true after an interrupt, when the counts may not match the rows.
        self._most = max(1, min(_MOST_ROWS, _MOST_BYTES // max(1, space.row_bytes)))
        # A file for each short episode would be slow to read, but only video gains from ending with one.
        self._fewest = min(self._most, _SEALED_AT_AN_END if self._example.kind == "video" else _MOST_ROWS // 4)

    def prepare(self, values: Array) -> Host:
        values = np.asarray(to_host(values), self.space.dtype)
        self._example.prepare({(): values})
        return object_array(_WAITING + row for row in to_bytes(self.space, values))

    def _begin_change(self) -> None:
        if self._is_changing:
            self._count_again()
        self._is_changing = True

    def _count_again(self) -> None:
        """Works out from the items which rows wait, and how many each segment holds."""
        waiting = {slot for slot, item in enumerate(self._items) if item[:1] == _WAITING}
        self._waiting = {
            stream: {slot: None for slot in slots if slot in waiting} for stream, slots in self._waiting.items()
        }
        self._stream_of = {slot: stream for stream, slots in self._waiting.items() for slot in slots}
        counts = Counter(_PLACE.unpack(item)[1] for item in self._items if item[:1] == _SEALED)
        self._live_rows = {number: counts[number] for number in self._segments}

    def _put(self, slots: Rows, items: Array, streams: Rows | None) -> None:
        self._begin_change()
        owners = [-1] * len(slots) if streams is None else streams.tolist()
        for slot, stream, item in zip(slots.tolist(), owners, items, strict=True):
            self._items.extend([b""] * (slot + 1 - len(self._items)))
            if slot in self._stream_of:
                del self._waiting[self._stream_of[slot]][slot]
            elif self._items[slot][:1] == _SEALED:
                self._live_rows[_PLACE.unpack(self._items[slot])[1]] -= 1
            self._stream_of[slot] = stream
            self._waiting.setdefault(stream, {})[slot] = None
            self._items[slot] = item
        self._is_changing = False

    def get(self, slots: Rows) -> Host:
        return read_items([self._items[slot] for slot in slots.tolist()], self._segments, self.space)

    def settle(self, ended: Host) -> None:
        self._begin_change()
        for stream, slots in self._waiting.items():
            enough = self._fewest if stream >= 0 and ended[stream] else self._most
            while len(slots) >= enough:
                self._seal(np.array(list(slots)[: self._most]))
        for number in [number for number, count in self._live_rows.items() if not count]:
            del self._live_rows[number]
            shutil.rmtree(self._segments.pop(number).folder.path, ignore_errors=True)
        self._is_changing = False

    def _write_segment(self, number: int, rows: Host) -> Column:
        segment = create_column(self._spec, self.space, self.folder.sub(str(number)))
        segment.append(segment.prepare({(): rows}))
        segment.settle()
        return segment

    def _seal(self, slots: Rows) -> None:
        number = secrets.randbits(62)  # Unique among all buffers, so a save can keep a segment that it has already.
        rows = self.get(slots)
        segment = uninterrupted(lambda: self._write_segment(number, rows))
        self.folder.access.unsynced.clear()
        self._segments[number] = segment
        self._live_rows[number] = len(slots)
        self.stamps[slots // STAMPED_ROWS] = self.clock
        for row, slot in enumerate(slots.tolist()):
            self._items[slot] = _PLACE.pack(_SEALED, number, row)
            del self._waiting[self._stream_of.pop(slot)][slot]

    def grow(self, rows: int) -> None:
        """The list of items grows as they are put."""

    def clear(self) -> None:
        self._items.clear()
        self._waiting = {}
        self._stream_of = {}
        self._live_rows = dict.fromkeys(self._live_rows, 0)
        self.settle(np.zeros(0, bool))

    def bytes_of(self, rows: int) -> int:
        if not self._items:  # All that is known is the size before encoding.
            return rows * (self.space.row_bytes + _OBJECT_OVERHEAD)
        in_memory = sum(map(len, self._items)) // len(self._items) + _OBJECT_OVERHEAD
        in_files = sum(segment.stored_size() for segment in self._segments.values())
        return rows * in_memory + in_files * rows // len(self._items)

    def dump(self, start: int, stop: int) -> Any:
        return join_items(self._items[start:stop], stop - start)

    def restore(self, start: int, stop: int, data: Any) -> None:
        self._items[start:stop] = split_items(data, stop - start)

    def state(self) -> dict[str, Any]:
        if self._is_changing:
            self._count_again()
        segments = [[number, self._live_rows[number], part.describe()] for number, part in self._segments.items()]
        return {"segments": segments, "waiting": [[stream, list(slots)] for stream, slots in self._waiting.items()]}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._segments = restore_segments(state, self.space, self.folder)
        self._live_rows = {number: live_rows for number, live_rows, _ in state["segments"]}
        self._waiting = {stream: dict.fromkeys(slots) for stream, slots in state["waiting"]}
        self._stream_of = {slot: stream for stream, slots in self._waiting.items() for slot in slots}
