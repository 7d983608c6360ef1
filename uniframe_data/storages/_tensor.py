"""Rows in one array: in memory, memory-mapped, or on a device."""

import mmap
import signal
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface import ComputeBackend, Space, get_backend, infer_space
from uniframe_interface.arrays import Array, Leaves, as_dtype
from uniframe_interface.backends import backend_of
from uniframe_interface.spaces import LeafSpace, as_array

from ..common import Lock, Rows, locked
from ..files import Folder, PathLike
from ._array_column import ArrayColumn
from ._blob_column import blob_column, refuse_objects
from ._codec import RowCodec
from ._column import Column, Options, State
from ._column_storage import ColumnStorage
from ._dict import DictStorage
from ._persist import check_space, create_storage, instantiate


class TensorStorage(ColumnStorage):
    """The rows of an array, in memory, on a device or in a memory-mapped file.

    Args:
        array: An array of any framework, with the rows on axis 0. It is not copied, and one on a device is indexed
            there.
        space: The space of one row. By default it is inferred from the array.

    Raises:
        ValueError: From `append`, if the rows do not fit the space.

    Examples:
        >>> storage = ud.TensorStorage.create(ui.BoxSpace(shape=(2,)), "positions")
        >>> storage.append([[0.0, 1.0]])
        >>> storage.flush()
        >>> len(ud.TensorStorage.load("positions"))
        1
    """

    space: LeafSpace
    __setattr__: Any = object.__setattr__  # It has no option that could be mistaken for an attribute.

    def __init__(self, array: Array, space: Space | None = None) -> None:
        if isinstance(array, Column):
            super().__init__(array)
            return
        self._array = as_array(array)
        found = infer_space(self._array, batched=True) if space is None else space
        if not isinstance(found, LeafSpace) or tuple(self._array.shape[1:]) != found.shape:
            raise ValueError(f"an array of shape {tuple(self._array.shape)} does not hold rows of {found}")
        self.space = found
        self.backend = backend_of(self._array)
        self._length = len(self._array)
        self._lock = Lock()
        self._borrowed = True

    @classmethod
    def create(
        cls,
        space: Space,
        path: PathLike | None = None,
        *,
        backend: str | ComputeBackend | None = None,
        device: Any = None,
    ) -> Any:
        """A new storage: a memory-mapped `.npy` in the directory `path`, or else an array of `backend` on `device`."""
        if path is not None:
            return create_storage(cls, "tensor", space, path, {"backend": backend, "device": device})
        check_space(space)
        compute = get_backend(backend or "numpy", device)
        parts = {}
        for key, leaf in space.leaves.items():
            no_rows = leaf.blank_rows(0) if leaf.dtype.hasobject else compute.from_numpy(leaf.blank_rows(0))
            parts[key] = instantiate(cls, TensorStorage, no_rows, space=leaf)
        return parts[()] if () in parts else DictStorage.from_parts(space, parts)

    def __len__(self) -> int:
        return self._length if self._stored_column is None else len(self._stored_column)

    def read(self, rows: Rows) -> Array:
        if self._stored_column is not None:
            return self._stored_column.read(rows)
        return self._lock.call(self._read_array, rows)

    def _read_array(self, rows: Rows) -> Array:
        result = self.backend.take_rows(self._array, rows)
        if type(result) is np.memmap or (isinstance(result, np.ndarray) and result.dtype != self.space.dtype):
            return np.asarray(result, self.space.dtype)
        return result

    @property
    def can_overwrite(self) -> bool:
        if self._stored_column is not None:
            return self._stored_column.can_overwrite
        return self._is_array_writable()

    def _is_array_writable(self) -> bool:
        if isinstance(self._array, np.ndarray):  # Fixed-width text would cut longer text short.
            return self._array.flags.writeable and as_dtype(self._array.dtype) == self.space.dtype
        return True

    def write(self, rows: Rows, values: Any) -> None:
        if self._stored_column is not None or not self._is_array_writable():
            super().write(rows, values)
        else:
            self._lock.call(self._put, rows, self.backend.adopt_to_put(values))

    def _put(self, rows: Rows, values: Array) -> None:
        if self.backend.name != "jax":
            self._array = self.backend.put_rows(self._array, rows, values)
            return
        if self._borrowed:  # An update in place would delete the caller's array.
            self._array = self._array.copy()
            self._borrowed = False

        def put() -> None:
            self._array = self.backend.put_rows(self._array, rows, values)

        # jax takes the old array over, so an interrupt before the new one is kept would lose every row.
        _with_sigint_put_off(put)

    def _check_can_grow(self) -> None:
        if self._stored_column is not None or isinstance(self._array, np.memmap) or not self._is_array_writable():
            raise TypeError("this array cannot grow; make a storage that can with TensorStorage.create")

    def _check_rows_to_append(self, leaves: Leaves) -> Callable[[], None]:
        if self._stored_column is not None:
            return super()._check_rows_to_append(leaves)
        self._check_can_grow()
        values = leaves[()] if self.space.dtype.hasobject else self.backend.adopt_to_put(leaves[()])
        return partial(self._append_values, values)

    @locked
    def _append_values(self, values: Array) -> None:
        length = self._length + len(values)
        if length > len(self._array):
            self._make_room(max(length, 2 * self._length))
        self._put(np.arange(self._length, length), values)
        self._length = length

    def _make_room(self, rows: int) -> None:
        old = self._array
        if not len(old):
            self._array = self.backend.zeros((rows, *self.space.shape), self.space.dtype)
        elif self.backend.name == "torch":  # What it joins in inference mode cannot be written later.
            larger = self.backend.zeros((rows, *self.space.shape), self.space.dtype)
            self._array = self.backend.put_rows(larger, np.arange(len(old)), old)
        else:
            room = self.backend.zeros((rows - len(old), *self.space.shape), self.space.dtype)
            self._array = self.backend.concatenate([old, room])
        self._borrowed = False

    def grow_to(self, length: int) -> None:
        """Adds rows of zeros to a storage in memory until it has `length`, and sets aside no room for more."""
        self._check_can_grow()
        self._lock.call(self._grow_to, length)

    def _grow_to(self, length: int) -> None:
        if length > len(self._array):
            self._make_room(length)
        self._length = max(self._length, length)

    def flush(self) -> None:
        if self._stored_column is not None:
            self._stored_column.flush()
        elif isinstance(self._array, np.memmap):
            self._array.flush()

    def __getstate__(self) -> dict[str, Any]:
        if self._stored_column is not None:
            return vars(self)
        array = self._array
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.filename and array.mode != "c":
            mode = "r" if array.mode == "r" else "r+"
            order = "C" if array.flags.c_contiguous else "F"
            return {**vars(self), "_array": (array.filename, array.dtype, mode, array.offset, array.shape, order)}
        return {**vars(self), "_array": self.backend.to_numpy(array)}  # torch cannot pickle all its dtypes.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        array = state.get("_array")
        if array is not None:
            self._array = np.memmap(*array) if isinstance(array, tuple) else self.backend.from_numpy(array)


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


def tensor_column(folder: Folder, space: LeafSpace, options: Options, state: State) -> Column:
    options = dict(options)
    backend = options.pop("backend", None)
    device = options.pop("device", None)
    if backend not in (None, "numpy") or device:
        raise ValueError("a storage in a file has no backend or device; choose those for the Batch that reads it")
    if not space.dtype.hasobject:
        return ArrayColumn(folder, space, options, state)
    refuse_objects(space)
    return blob_column("tensor", folder, RowCodec(space), options, state)
