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

from ..common import Rows, groups, uninterrupted
from ..files import Folder
from ..storages._kept import KeptStorage
from ..storages._persist import build, restore
from ..storages._row_bytes import from_bytes, to_bytes
from ..storages._spec import StorageSpec
from ._columns import STAMPED_ROWS, ItemColumn

_WAITING, _SEALED = b"w", b"s"
_PLACE = struct.Struct("<cqq")  # _SEALED, the segment, and the row in it.
_SEALED_AT_AN_END, _MOST_ROWS, _MOST_BYTES = 32, 1024, 32 << 20


class SegmentColumn(ItemColumn):
    """Each row is its own bytes while it waits, and then its place in a segment."""

    def __init__(self, example: KeptStorage, spec: StorageSpec, most_rows: int, folder: Folder) -> None:
        super().__init__(example.space.leaves[()], most_rows)
        self._example, self._spec, self.folder = example, spec, folder
        self._segments: dict[int, KeptStorage] = {}
        self._live_rows: dict[int, int] = {}
        self._waiting: dict[int, dict[int, None]] = {}  # The slots of each stream, in order.
        self._stream_of: dict[int, int] = {}
        self._is_changing = False  # Stays true after an interrupt, when the counts may not match the rows.
        self._most = max(1, min(_MOST_ROWS, _MOST_BYTES // max(1, self.space.row_bytes)))
        # A file for each short episode would be slow to read, but only video gains from ending with one.
        self._fewest = min(self._most, _SEALED_AT_AN_END if example._kind == "video" else _MOST_ROWS // 4)

    def prepare(self, values: Array) -> Host:
        values = np.asarray(to_host(values), self.space.dtype)
        self._example._prepare({(): values})
        return object_array(_WAITING + row for row in to_bytes(self.space, values))

    def _begin_change(self) -> None:
        if self._is_changing:
            self._count_again()
        self._is_changing = True

    def _count_again(self) -> None:
        """Works out from the rows which of them wait, and how many each segment holds."""
        rows = self.items.rows
        waiting = {slot for slot, row in enumerate(rows) if row[:1] == _WAITING}
        self._waiting = {
            stream: {slot: None for slot in slots if slot in waiting} for stream, slots in self._waiting.items()
        }
        self._stream_of = {slot: stream for stream, slots in self._waiting.items() for slot in slots}
        counts = Counter(_PLACE.unpack(row)[1] for row in rows if row[:1] == _SEALED)
        self._live_rows = {number: counts[number] for number in self._segments}

    def _put(self, slots: Rows, items: Sequence[bytes], streams: Rows | None) -> None:
        self._begin_change()
        rows = self.items.rows
        for slot, stream in zip(
            slots.tolist(), [-1] * len(slots) if streams is None else streams.tolist(), strict=True
        ):
            if slot in self._stream_of:
                del self._waiting[self._stream_of[slot]][slot]
            elif slot < len(rows) and rows[slot][:1] == _SEALED:
                self._live_rows[_PLACE.unpack(rows[slot])[1]] -= 1
            self._stream_of[slot] = stream
            self._waiting.setdefault(stream, {})[slot] = None
        super()._put(slots, items, streams)
        self._is_changing = False

    def settle(self, ended: Host) -> None:
        self._begin_change()
        for stream, slots in self._waiting.items():
            while len(slots) >= (self._fewest if stream >= 0 and ended[stream] else self._most):
                self._seal(np.array(list(slots)[: self._most]))
        for number in [number for number, count in self._live_rows.items() if not count]:
            del self._live_rows[number]
            shutil.rmtree(self._segments.pop(number)._folder.path, ignore_errors=True)
        self._is_changing = False

    def _write_segment(self, number: int, rows: Host) -> KeptStorage:
        segment = build(self._spec, self.space, self.folder.sub(str(number)))
        segment.append(rows)
        for storage in segment._leaf_storages():
            storage._settle()
        return segment

    def _seal(self, slots: Rows) -> None:
        number = secrets.randbits(62)  # Unique among all buffers, so a save can keep a segment that it has already.
        rows = self.get(slots)
        segment = uninterrupted(lambda: self._write_segment(number, rows))
        self.folder.access.unsynced.clear()
        self._segments[number], self._live_rows[number] = segment, len(slots)
        self.stamps[slots // STAMPED_ROWS] = self.clock
        for row, slot in enumerate(slots.tolist()):
            self.items.rows[slot] = _PLACE.pack(_SEALED, number, row)
            del self._waiting[self._stream_of.pop(slot)][slot]

    def get(self, slots: Rows) -> Host:
        items, space = self.items.fetch(slots), self.space
        out = empty((len(slots), *space.shape), space.dtype)
        places = np.array([_PLACE.unpack(item)[1:] if item[:1] == _SEALED else (-1, 0) for item in items], np.int64)
        for number, positions in groups(places.reshape(-1, 2)[:, 0]):
            if number >= 0:
                out[positions] = self._segments[number].read(places[positions, 1])
            elif space.dtype.hasobject:
                out[positions] = from_bytes(space, [items[position][1:] for position in positions])
            else:
                for position in positions.tolist():
                    out[position] = np.frombuffer(items[position], space.dtype, offset=1).reshape(space.shape)
        return out

    def state(self) -> dict[str, Any]:
        if self._is_changing:
            self._count_again()
        segments = [[number, self._live_rows[number], part._describe()] for number, part in self._segments.items()]
        return {"segments": segments, "waiting": [[stream, list(slots)] for stream, slots in self._waiting.items()]}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """The segments' directories must be in `folder`."""
        for number, live_rows, description in state["segments"]:
            self._segments[number] = restore(description, self.space, self.folder.sub(str(int(number))))
            self._live_rows[number] = live_rows
        self._waiting = {stream: dict.fromkeys(slots) for stream, slots in state["waiting"]}
        self._stream_of = {slot: stream for stream, slots in self._waiting.items() for slot in slots}

    def clear(self) -> None:
        super().clear()
        self._waiting, self._stream_of, self._live_rows = {}, {}, dict.fromkeys(self._live_rows, 0)
        self.settle(np.zeros(0, bool))

    def bytes_of(self, rows: int) -> int:
        stored = [storage._sizes() for segment in self._segments.values() for storage in segment._leaf_storages()]
        return super().bytes_of(rows) + sum(sum(sizes.values()) for sizes in stored) * rows // max(1, len(self.items))
