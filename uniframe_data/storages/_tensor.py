"""Rows in one array: in memory, memory-mapped, or on a device."""

import mmap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from uniframe_interface import ComputeBackend, Space, get_backend, infer_space
from uniframe_interface.arrays import Array, Host, Leaves, Tree, as_dtype
from uniframe_interface.backends import NUMPY, backend_of
from uniframe_interface.spaces import LeafSpace, as_array

from ..common import Lock, Rows, locked
from ..files import GrowingArray, PathLike
from ._base import Storage
from ._dict import DictStorage
from ._kept import KeptLeaf, KeptStorage, joined
from ._packed import BlobStorage
from ._persist import create


class TensorStorage(Storage):
    """The rows of `array`, which may be of any framework and is not copied. A device array is indexed there."""

    space: LeafSpace

    def __init__(self, array: Array, space: Space | None = None) -> None:
        self._array = as_array(array)
        found = infer_space(self._array, batched=True) if space is None else space
        if not isinstance(found, LeafSpace) or tuple(self._array.shape[1:]) != found.shape:
            raise ValueError(f"an array of shape {tuple(self._array.shape)} does not hold rows of {found}")
        self.space, self.backend = found, backend_of(self._array)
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
            return create(cls.spec(backend=backend, device=device), space, path)
        if not isinstance(space, Space):
            raise TypeError(f"expected a Space, got {space!r:.60}")
        compute = get_backend(backend or "numpy", device)
        parts: dict[Any, Storage] = {
            key: TensorStorage(
                leaf.blank_rows(0) if leaf.dtype.hasobject else compute.from_numpy(leaf.blank_rows(0)), leaf
            )
            for key, leaf in space.leaves.items()
        }
        return parts[()] if () in parts else DictStorage._of(space, parts)

    def __len__(self) -> int:
        return self._length

    @locked
    def read(self, rows: Rows) -> Array:
        result = self.backend.take_rows(self._array, rows)
        if type(result) is np.memmap or (isinstance(result, np.ndarray) and result.dtype != self.space.dtype):
            return np.asarray(result, self.space.dtype)
        return result

    @property
    def can_overwrite(self) -> bool:
        if isinstance(self._array, np.ndarray):  # Fixed-width text would cut longer text short.
            return self._array.flags.writeable and as_dtype(self._array.dtype) == self.space.dtype
        return True

    @locked
    def write(self, rows: Rows, values: Any) -> None:
        if not self.can_overwrite:
            super().write(rows, values)
        if self._borrowed and self.backend.name == "jax":  # An update in place would delete the caller's array.
            self._array = self._array.copy()
            self._borrowed = False
        self._array = self.backend.scatter(self._array, rows, values)

    def append(self, rows: Tree) -> None:
        self._append_prepared(self._prepare(self.space.coerce(rows, None)))

    def _prepare(self, leaves: Leaves) -> Leaves:
        if isinstance(self._array, np.memmap) or not self.can_overwrite:
            raise TypeError("this array cannot grow; make a storage that can with TensorStorage.create")
        return leaves if self.space.dtype.hasobject else self.backend.hand_over(leaves)

    @locked
    def _append_prepared(self, leaves: Leaves) -> None:
        length = self._length + len(leaves[()])
        if length > len(self._array):
            room = (max(length, 2 * self._length) - len(self._array), *self.space.shape)
            self._array = self.backend.concatenate([self._array, self.backend.zeros(room, self.space.dtype)])
            self._borrowed = False
        self._array = self.backend.put_rows(self._array, np.arange(self._length, length), leaves[()])
        self._length = length

    def flush(self) -> None:
        if isinstance(self._array, np.memmap):
            self._array.flush()

    def __getstate__(self) -> dict[str, Any]:
        array = self._array
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.filename and array.mode != "c":
            mode, order = "r" if array.mode == "r" else "r+", "C" if array.flags.c_contiguous else "F"
            return {**vars(self), "_array": (array.filename, array.dtype, mode, array.offset, array.shape, order)}
        return {**vars(self), "_array": self.backend.to_numpy(array)}  # torch cannot pickle all its dtypes.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        array = state.get("_array")
        if array is not None:
            self._array = np.memmap(*array) if isinstance(array, tuple) else self.backend.from_numpy(array)


def _check_on_disk(options: dict[str, Any]) -> None:
    if any([options.pop("backend", None) not in (None, "numpy"), options.pop("device", None)]):
        raise ValueError("a storage in a file has no backend or device; choose those for the Batch that reads it")


class _KeptTensor(KeptLeaf, TensorStorage, kind="tensor"):
    @classmethod
    def _class_for(cls, space: Space) -> type[KeptStorage]:
        return _KeptVarying if isinstance(space, LeafSpace) and space.dtype.hasobject else cls

    def _configure(self) -> None:
        _check_on_disk(self._options)

    def _rewind(self, state: Mapping[str, Any]) -> None:
        self._table = GrowingArray(self._folder, "rows.npy", self.space.shape, self.space.dtype, state.get("rows", 0))

    def _state(self) -> dict[str, Any]:
        return {"rows": self._table.count}

    def _count(self) -> int:
        return self._table.count

    def _tables(self) -> list[GrowingArray]:
        return [self._table]

    def _append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        for values in joined(pieces):
            self._table.append(values)

    def _read_kept(self, rows: Rows) -> Host:
        return NUMPY.take_rows(self._table.array(rows), rows)

    @property
    def can_overwrite(self) -> bool:
        return self._may_overwrite

    def _overwrite(self, rows: Rows, values: Host) -> None:
        self._table.overwrite(rows, values)


class _KeptVarying(BlobStorage, TensorStorage):
    _kind = "tensor"

    def _configure(self) -> None:
        super()._configure()
        _check_on_disk(self._options)
