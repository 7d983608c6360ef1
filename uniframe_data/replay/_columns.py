"""One leaf of a ring, by slot or by frame."""

import base64
import itertools
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Array, Host, object_array
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ..common import Rows, completely
from ..files import as_bytes
from ..storages._compressed import RowCodec
from ..storages._packed import BlobStorage

STAMPED_ROWS = 16
_OBJECT_OVERHEAD = 8 + 33 + 8  # A list's pointer, the header of a bytes object, and the allocator's rounding.
_TRAINING_ROWS, _TRAINING_BYTES, _DICTIONARY_BYTES = 1000, 16 << 20, 32 << 10


def _with_sigint_put_off(function: Callable[[], None]) -> None:
    """Handles a Ctrl-C only after `function`. This takes a few microseconds, where another thread takes hundreds."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return function()
    arrived: list[Any] = []
    try:
        signal.signal(signal.SIGINT, lambda *arguments: arrived.append(arguments))
        function()
        signal.signal(signal.SIGINT, handler)
    except BaseException:
        signal.signal(signal.SIGINT, handler)
        raise
    if arrived:
        handler(*arrived[0])


class Column(ABC):
    """`stamps` says, for each few rows, at which tick of `clock` they were last put, so that a save can skip them."""

    has_fixed_rows = True

    def __init__(self, space: LeafSpace, most_rows: int) -> None:
        self.space, self.clock = space, 1
        self.stamps = np.zeros(-(-most_rows // STAMPED_ROWS), np.int32)

    def prepare(self, values: Array) -> Array:
        """Rows as `put` takes them. This is where they may be refused."""
        return values

    def put(self, slots: Rows, items: Array, streams: Rows | None = None) -> None:
        """Overwrites distinct slots. `streams` says whose rows they are, where they are new."""
        self.stamps[slots // STAMPED_ROWS] = self.clock
        self._put(slots, items, streams)

    @abstractmethod
    def _put(self, slots: Rows, items: Array, streams: Rows | None) -> None: ...

    @abstractmethod
    def get(self, slots: Rows) -> Array: ...

    def dump(self, start: int, stop: int) -> Any:
        """The bytes of a range of rows."""
        return as_bytes(np.asarray(to_host(self.get(np.arange(start, stop))), self.space.dtype))

    def restore(self, start: int, stop: int, data: Any) -> None:
        values = np.frombuffer(data, self.space.dtype).reshape(stop - start, *self.space.shape)
        self._put(np.arange(start, stop), self.prepare(values), None)

    def state(self) -> dict[str, Any]:
        """What must be saved beside the rows."""
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Comes before `restore`."""

    def grow(self, rows: int) -> None:  # noqa: B027
        """Makes room for this many rows."""

    def settle(self, ended: Host) -> None:  # noqa: B027
        """Work that may fail, and so follows a commit. `ended` says which streams have no open episode."""

    def clear(self) -> None:  # noqa: B027
        """Lets go of all rows."""

    def bytes_of(self, rows: int) -> int:
        """What the column takes when this many of its rows are in use."""
        return rows * self.space.row_bytes


class PackedColumn(Column):
    """A field of the records or the frames, which `owner` has as its attribute `name`. `commit` writes it too."""

    def __init__(self, space: LeafSpace, most_rows: int, owner: Any, name: str, offset: int) -> None:
        super().__init__(space, most_rows)
        self._owner, self._name, self._bytes = owner, name, slice(offset, offset + space.row_bytes)

    def _put(self, slots: Rows, items: Array, streams: Rows | None) -> None:
        data = as_bytes(np.asarray(to_host(items), self.space.dtype)).reshape(len(slots), self.space.row_bytes)
        getattr(self._owner, self._name)[slots, self._bytes] = data

    def get(self, slots: Rows) -> Host:
        data = np.ascontiguousarray(getattr(self._owner, self._name)[slots, self._bytes])
        return np.ndarray((len(slots), *self.space.shape), self.space.dtype, data)


class DeviceColumn(Column):
    def __init__(self, space: LeafSpace, most_rows: int, rows: int, backend: ComputeBackend) -> None:
        super().__init__(space, most_rows)
        self._backend, self._array = backend, backend.zeros((rows, *space.shape), space.dtype)

    def prepare(self, values: Array) -> Array:
        return self._backend.adopt_array(values)

    def _put(self, slots: Rows, items: Array, streams: Rows | None) -> None:
        # jax takes the old array over, so an interrupt before the new one is kept would lose every row.
        def put() -> None:
            self._array = self._backend.put_rows(self._array, slots, items)

        if self._backend.name == "jax":
            _with_sigint_put_off(put)
        else:
            put()

    def get(self, slots: Rows) -> Array:
        return self._backend.take_rows(self._array, slots)

    def grow(self, rows: int) -> None:
        room = self._backend.zeros((rows - len(self._array), *self.space.shape), self.space.dtype)
        self._array = self._backend.concatenate([self._array, room])


class Items:
    """A byte string for each row, as a storage's `Blobs`."""

    def __init__(self) -> None:
        self.rows: list[bytes] = []

    def __len__(self) -> int:
        return len(self.rows)

    def fetch(self, rows: Rows) -> list[Any]:
        return list(map(self.rows.__getitem__, rows.tolist()))

    def origin(self, row: int) -> str:
        return "<replay buffer>"


def split_items(data: Any, count: int) -> Sequence[int]:
    """The bounds of the byte strings that `ItemColumn.dump` wrote."""
    bounds = np.cumsum([4 * count, *np.frombuffer(data, "<u4", count).tolist()])
    if bounds[-1] != len(data):
        raise ValueError("the sizes of its rows do not add up")
    return bounds.tolist()


class ItemColumn(Column):
    """Rows are byte strings of any length, in memory."""

    has_fixed_rows = False

    def __init__(self, space: LeafSpace, most_rows: int) -> None:
        super().__init__(space, most_rows)
        self.items: Any = Items()

    def _put(self, slots: Rows, items: Sequence[bytes], streams: Rows | None) -> None:
        rows = self.items.rows
        for slot, item in zip(slots.tolist(), items, strict=True):
            rows.extend([b""] * (slot + 1 - len(rows)))
            rows[slot] = item

    def dump(self, start: int, stop: int) -> Any:
        items = self.items.rows[start:stop]
        items += [b""] * (stop - start - len(items))
        return b"".join([np.array(list(map(len, items)), "<u4").tobytes(), *items])

    def restore(self, start: int, stop: int, data: Any) -> None:
        bounds = split_items(data, stop - start)
        self.items.rows[start:stop] = [bytes(data[a:b]) for a, b in itertools.pairwise(bounds)]

    def clear(self) -> None:
        self.items.rows.clear()

    def bytes_of(self, rows: int) -> int:
        held = self.items.rows
        if not held:  # All that is known is the size before encoding.
            return rows * (self.space.row_bytes + _OBJECT_OVERHEAD)
        return rows * (sum(map(len, held)) // len(held) + _OBJECT_OVERHEAD)


class EncodedColumn(ItemColumn):
    """Each row encoded by itself, as a storage of byte strings would: compressed, a picture, text or an object."""

    def __init__(self, storage: BlobStorage, most_rows: int) -> None:
        super().__init__(storage.space, most_rows)
        self._storage: Any = storage
        self._may_train = storage._kind == "compressed" and storage._options["codec"] == "zstd"

    def prepare(self, values: Array) -> Host:
        return object_array(self._storage._encode(self._storage._prepare({(): values})[()]))

    def get(self, slots: Rows) -> Host:
        self._storage._blobs = self.items
        return self._storage._read_kept(slots)

    def settle(self, ended: Host) -> None:
        held = len(self.items)
        if self._may_train and (held >= _TRAINING_ROWS or held * self.space.row_bytes >= 4 * _TRAINING_BYTES):
            self._train_dictionary()
            self._may_train = False

    def _train_dictionary(self) -> None:
        """The first row is a poor dictionary: an environment's first frame is often unlike the others."""
        import zstandard

        old = self._storage._get_codec()
        rows = self.items.rows
        if old.is_trained or not 64 <= self.space.row_bytes <= _TRAINING_BYTES // 64:
            return
        step = -(-len(rows) * self.space.row_bytes // _TRAINING_BYTES)
        samples: list[Any] = list(map(bytes, old.restore(rows[::step])))
        try:
            trained = zstandard.train_dictionary(_DICTIONARY_BYTES, samples, k=2000, d=8, level=old.level)
        except zstandard.ZstdError:  # The rows have nothing in common, or everything.
            return
        new = RowCodec("zstd", old.level, trained.as_bytes(), is_trained=True)
        recoded = [item for start in range(0, len(rows), 256) for item in new.compress(old.restore(rows[start:][:256]))]

        def switch() -> None:
            self._storage._codec = new
            rows[:] = recoded
            self.stamps[:] = self.clock

        completely(switch)

    def state(self) -> dict[str, Any]:
        if (codec := getattr(self._storage, "_codec", None)) is None:
            return {}
        dictionary = base64.b64encode(codec.dictionary).decode()
        return {"dictionary": dictionary, "is_trained": codec.is_trained, "may_train": self._may_train}

    def set_state(self, state: Mapping[str, Any]) -> None:
        if state:
            options, self._may_train = self._storage._options, state["may_train"]
            dictionary = base64.b64decode(state["dictionary"])
            self._storage._codec = RowCodec(options["codec"], options["level"], dictionary, state["is_trained"])
