"""The storage over HDF5 datasets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, RaggedSpace, Space, TextSpace
from uniframe_interface.arrays import Host, as_dtype, empty, is_numeric, object_array
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, MissingFileError, Rows, UnknownFormatError, groups
from ...files import PathLike, SourceFile
from .._column import Column
from .._column_storage import ColumnStorage
from .._mapped import gather_at
from .._persist import create_storage, instantiate
from .._resident import FileStorage
from .._spec import StorageSpec
from ._file import Dataset, describe, opened
from ._rows import DatasetRows


def row_space(dataset: Dataset) -> LeafSpace:
    import h5py

    shape = dataset.shape[1:]
    element = h5py.check_vlen_dtype(dataset.dtype)
    if h5py.check_string_dtype(dataset.dtype):
        return TextSpace(shape)
    if element is not None and is_numeric(np.dtype(element)):
        return RaggedSpace(BoxSpace(None, None, (), element), shape)
    if is_numeric(dataset.dtype):
        return BoxSpace(None, None, shape, np.dtype(dataset.dtype.str))
    raise UnknownFormatError(f"{dataset.name} has the element type {dataset.dtype}", dataset.file.path)


def common_space(datasets: Sequence[Dataset]) -> LeafSpace:
    """The space that holds the rows of all these datasets exactly."""
    kinds = {(dataset.shape[1:], dataset.dtype, str(dataset.dtype.metadata)): dataset for dataset in datasets}
    first, *others = kinds.values()
    space = row_space(first)
    for dataset in others:
        other = row_space(dataset)
        if isinstance(space, BoxSpace) and space.shape == other.shape and space.dtype.kind == other.dtype.kind:
            space = BoxSpace(None, None, space.shape, np.promote_types(space.dtype, other.dtype))
        elif other != space:
            raise CorruptDataError(f"{dataset.name} holds {other}, but {first.name} holds {space}", dataset.file.path)
    return space


class HDF5Storage(ColumnStorage, FileStorage):
    """Rows along the first axis of HDF5 datasets.

    Contiguous datasets are memory-mapped. Chunked ones are decompressed a chunk at a time, in parallel.

    Raises:
        MissingFileError: From `open`, if the file is not there.

    Examples:
        >>> import h5py
        >>> with h5py.File("actions.h5", "w") as file:
        ...     file["actions"] = np.arange(6).reshape(3, 2)
        >>> ud.StorageBatch(ud.HDF5Storage.open("actions.h5", "actions"))[2].tolist()
        [4, 5]
    """

    space: LeafSpace

    def __init__(
        self, _column: DatasetRows | Column, _space: LeafSpace | None = None, _is_partial: bool = False
    ) -> None:
        if isinstance(_column, Column):
            ColumnStorage.__init__(self, _column)
            return
        FileStorage.__init__(self, common_space(_column.datasets) if _space is None else _space, len(_column))
        self._keep_resident &= not _is_partial  # Then only some rows are there to be read.
        self._column = column = _column
        self._rows_read = [0]  # In a list, since setting an attribute of a storage costs a call.
        used = [dataset for dataset, length in zip(column.datasets, column.parts.lengths, strict=True) if length]
        self._mappable = not self.space.dtype.hasobject and all(
            dataset.offset is not None and dataset.dtype == self.space.dtype for dataset in used
        )
        numbers: dict[SourceFile, int] = {}
        self._file_numbers = np.array([numbers.setdefault(dataset.file, len(numbers)) for dataset in column.datasets])
        self._files = list(numbers)
        self._row_bytes = self.space.row_bytes
        self._shifts = column.byte_shifts(self._row_bytes)
        if _space is None and isinstance(self.space, TextSpace) and len(column):
            self._read_files(np.zeros(1, np.int64))  # Strings may hold any bytes, which is best known on opening.

    @classmethod
    def open(cls, path: PathLike, datasets: str | Sequence[str]) -> "HDF5Storage":
        """Reads one dataset of any HDF5 file, or several end to end."""
        file = SourceFile.at(path)
        found = []
        with opened(file) as root:
            for name in [datasets] if isinstance(datasets, str) else datasets:
                link = root.get(name, getlink=True)
                if root.get(name) is None and hasattr(link, "filename"):
                    raise MissingFileError(
                        f"links to {link.path} in {link.filename}, which is missing", file.path, name
                    )
                if not getattr(root.get(name), "shape", None):
                    raise CorruptDataError("is no dataset with rows", file.path, name)
                found.append(describe(file, root, name, root[name].id))
        if not found:
            raise ValueError("name at least one dataset")
        return instantiate(cls, HDF5Storage, DatasetRows(found))

    @classmethod
    def create(cls, space: Space, path: PathLike | None = None, *, compression: str | None = None) -> Any:
        """A new storage in the directory `path`, or in a temporary one. Each flush adds a file.

        `compression` is None, "gzip" or "lzf". Compressed rows lie in chunks of 16 kB, or one to a chunk.
        """
        return create_storage(cls, "hdf5", space, path, {"compression": compression})

    def __len__(self) -> int:
        return self._length if self._stored_column is None else len(self._stored_column)

    def count_stored_bytes(self, rows: Rows) -> int:
        if self._stored_column is not None:
            return super().count_stored_bytes(rows)
        total = 0
        for part, positions in groups(self._column.parts.find(rows)):
            dataset = self._column.datasets[part]
            with opened(dataset.file) as root:
                total += root[dataset.name].id.get_storage_size() * len(positions) // dataset.shape[0]
        return total

    def equivalent_spec(self) -> str | StorageSpec:
        if self._stored_column is not None:
            return super().equivalent_spec()
        first = self._column.datasets[0]
        with opened(first.file) as root:
            return "compressed" if root[first.name].compression and self._row_bytes >= 1024 else "tensor"

    def read(self, rows: Rows) -> Host:
        if self._stored_column is not None:
            return self._stored_column.read(rows)
        self._rows_read[0] += len(rows)
        # A key that is mapped from one file is quick as it is, so it is read whole only once it is in steady use.
        is_in_steady_use = self._keep_resident and self._rows_read[0] > 2 * self._length
        if self._mappable and len(self._files) == 1 and not is_in_steady_use:
            offsets = rows * self._row_bytes + self._shifts[self._column.parts.find(rows)]
            return gather_at(self._files[0], offsets, self.space.shape, self.space.dtype)
        return FileStorage.read(self, rows)

    def _read_files(self, rows: Rows) -> Host:
        if self._stored_column is not None:
            return self._stored_column.read(rows)
        shape = self.space.shape
        dtype = self.space.dtype
        if not self._mappable:
            values = self._column.read(rows, shape, dtype)
            if not dtype.hasobject:
                return values
            item_rows = rows.repeat(math.prod(shape)).tolist()
            return object_array(map(self._decode, values.flat, item_rows)).reshape(values.shape)
        out = empty((len(rows), *shape), dtype)
        parts = self._column.parts.find(rows)
        offsets = rows * self._row_bytes + self._shifts[parts]
        for number, positions in groups(self._file_numbers[parts]):
            out[positions] = gather_at(self._files[number], offsets[positions], shape, dtype)
        return out

    def _decode(self, item: Any, row: int) -> Any:
        if not isinstance(item, bytes):
            return np.array(item, as_dtype(item.dtype))
        try:
            return item.decode()
        except UnicodeDecodeError:
            origin = self._column.origin(row)
            raise UnknownFormatError(f"it holds {item!r:.40}, which is not UTF-8 text", origin) from None
