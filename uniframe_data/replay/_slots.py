"""Fits an ordinary Storage to a ring, which writes its rows by slot and overwrites them lap after lap."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uniframe_interface.arrays import Array, Host, KeyPath
from uniframe_interface.backends import NUMPY, backend_of, to_host

from ..common import Rows
from ..files import as_bytes
from ..storages import MemoryColumn, Storage, TensorStorage, from_bytes, to_bytes

STAMPED_ROWS = 16


def join_items(items: Sequence[bytes], count: int) -> bytes:
    """A block of `count` byte strings: their sizes, then the strings. Those that are lacking are empty."""
    sizes = np.zeros(count, "<u4")
    sizes[: len(items)] = list(map(len, items))
    return b"".join([sizes.tobytes(), *items])


def item_bounds(data: Any, count: int) -> Sequence[int]:
    """Where the byte strings of a block begin and end."""
    bounds = np.cumsum([4 * count, *np.frombuffer(data, "<u4", count).tolist()])
    if bounds[-1] != len(data):
        raise ValueError("the sizes of its rows do not add up")
    return bounds.tolist()


def split_items(data: Any, count: int) -> list[bytes]:
    return [bytes(data[start:stop]) for start, stop in itertools.pairwise(item_bounds(data, count))]


class Slots:
    """The leaf `path` of a storage that can overwrite, with a row for each slot or frame of a ring.

    `stamps` says, for each few rows, at which tick of `clock` they were last put, so that a save can skip them.
    """

    has_fixed_rows = True

    def __init__(self, storage: Storage, most_rows: int, path: KeyPath = ()) -> None:
        self.storage = storage
        self.space = storage.space.leaves[path]
        self.clock = 1
        self.stamps = np.zeros(-(-most_rows // STAMPED_ROWS), np.int32)
        self._path = path
        # The index has a step before the storage gets it, so the rows that a storage fails to take stay here.
        self._unwritten: dict[int, Host] = {}
        self._failure: Exception | None = None

    def prepare(self, values: Array) -> Array:
        """Rows as `put` takes them. This is where they may be refused."""
        if self.space.dtype.hasobject:  # A copy, since the caller may change its objects.
            return from_bytes(self.space, to_bytes(self.space, values))
        if self.storage.backend.name == "numpy":
            return np.asarray(to_host(values), self.space.dtype)
        return self.storage.backend.adopt_to_put(values)

    def put(self, slots: Rows, items: Array, streams: Rows | None = None) -> None:
        """Overwrites distinct slots, and may be repeated. `streams` says whose rows they are, if they are new."""
        self.stamp(slots)
        self._put(slots, items, streams)

    def stamp(self, slots: Rows) -> None:
        self.stamps[slots // STAMPED_ROWS] = self.clock

    def _put(self, slots: Rows, items: Array, streams: Rows | None) -> None:
        try:
            self._write(slots, items)
        except Exception as error:
            rows = np.array(to_host(items))
            self._unwritten.update((slot, rows[row : row + 1]) for row, slot in enumerate(slots.tolist()))
            self._failure = error
            return
        for slot in slots.tolist() if self._unwritten else ():
            self._unwritten.pop(slot, None)

    def _write(self, slots: Rows, items: Array) -> None:
        """Overwrites the rows that the storage has, and appends those beyond its end."""
        length = len(self.storage)
        is_new = slots >= length
        if not is_new.any():
            self.storage.write_leaves(slots, {self._path: items})
            return
        take_rows = backend_of(items).take_rows
        old = np.flatnonzero(~is_new)
        if len(old):
            self.storage.write(slots[old], take_rows(items, old))
        new = np.flatnonzero(is_new)
        appended = np.full(slots.max() + 1 - length, new[0])  # Any row will do for a slot that is not in use.
        appended[slots[new] - length] = new
        self.storage.append(take_rows(items, appended))

    def get(self, slots: Rows) -> Array:
        if not self._unwritten:
            return self.storage.read_leaves({self._path: slots})[self._path]
        out = self.space.blank_rows(len(slots))
        is_unwritten = np.isin(slots, list(self._unwritten))
        if not is_unwritten.all():
            out[~is_unwritten] = NUMPY.convert(self.storage.read(slots[~is_unwritten]))
        for position in np.flatnonzero(is_unwritten):
            out[position : position + 1] = self._unwritten[slots[position]]
        return out

    def settle(self, ended: Host) -> None:
        """Work that may fail, and so follows a commit. `ended` says which streams have no open episode."""
        failure = self._failure
        if failure is not None:
            self._failure = None
            failure.add_note(f"The {type(self.storage).__name__} did not take the rows; the buffer has them in memory.")
            raise failure

    def grow(self, rows: int) -> None:
        """Makes room on a device for this many rows. Any other storage grows as it is appended to."""
        if type(self.storage) is TensorStorage:
            self.storage.grow_to(rows)

    def clear(self) -> None:
        """Lets go of the rows, where that gives memory back."""

    def bytes_of(self, rows: int) -> int:
        """What the storage takes when this many of its rows are in use."""
        return rows * self.space.row_bytes

    def dump(self, start: int, stop: int) -> Any:
        """The bytes of a range of rows, for a save."""
        values = np.asarray(to_host(self.get(np.arange(start, stop))), self.space.dtype)
        if self.space.dtype.hasobject:
            return join_items(to_bytes(self.space, values), stop - start)
        return as_bytes(values)

    def restore(self, start: int, stop: int, data: Any) -> None:
        """The inverse of `dump`."""
        if self.space.dtype.hasobject:
            values = from_bytes(self.space, split_items(data, stop - start))
        else:
            values = np.frombuffer(data, self.space.dtype).reshape(stop - start, *self.space.shape)
        self._write(np.arange(start, stop), self.prepare(values))

    def state(self) -> dict[str, Any]:
        """What must be saved beside the rows."""
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Comes before `restore`."""


class EncodedSlots(Slots):
    """For a storage that holds a byte string for each row in memory. Rows are encoded once, and saved as they are."""

    has_fixed_rows = False

    def __init__(self, storage: Storage, column: MemoryColumn, most_rows: int) -> None:
        super().__init__(storage, most_rows)
        self.column = column

    def prepare(self, values: Array) -> Host:
        return self.column.encode(values)

    def _put(self, slots: Rows, items: Array, streams: Rows | None) -> None:
        self.column.put(slots, items)

    def settle(self, ended: Host) -> None:
        self.column.train(on_recoded=self._stamp_all)

    def _stamp_all(self) -> None:
        self.stamps[:] = self.clock

    def grow(self, rows: int) -> None:
        """The list of rows grows as they are put."""

    def clear(self) -> None:
        self.column.clear()

    def bytes_of(self, rows: int) -> int:
        return self.column.bytes_for(rows)

    def dump(self, start: int, stop: int) -> Any:
        return join_items(self.column.items[start:stop], stop - start)

    def restore(self, start: int, stop: int, data: Any) -> None:
        self.column.put(np.arange(start, stop), split_items(data, stop - start))

    def state(self) -> dict[str, Any]:
        return self.column.codec_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.column.set_codec_state(state)
