"""The column of HDF5 files. HDF5 has no append that survives a crash, so each run of rows is a file."""

import io
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from uniframe_interface import RaggedSpace, TextSpace
from uniframe_interface.arrays import DType, Host, Leaves, is_extended
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, Parts, Rows, locked
from ...files import HANDLES, INDEXES, Folder, GrowingArray, writing
from .._column import Column, Options, State
from .._encoding import joined
from .._row_bytes import to_bytes
from ._file import Dataset
from ._rows import DatasetRows
from ._storage import HDF5Storage

_DATASET = "rows"
_CHUNK_BYTES = 16 << 10  # Reading a row unpacks its whole chunk.
# `offset` is that of the values if they are contiguous, or else -1.
_PART = np.dtype([("rows", "<i8"), ("size", "<i8"), ("offset", "<i8")])


class _Guarded(io.RawIOBase):
    """Keeps a failed write from the HDF5 library, which does not recover from one, and holds the error for later."""

    def __init__(self, file: BinaryIO) -> None:
        self._file: Any = file.raw  # type: ignore[attr-defined]
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data)
        try:
            while left and self.error is None:
                left = left[self._file.write(left) :]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return self._file.truncate(size)
        except OSError as error:
            self.error = error
            return size or 0

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)


class HDF5Column(Column):
    """Numbered HDF5 files with one dataset each, and the table `files.npy` of their rows and sizes."""

    defers = True
    space: LeafSpace

    def __init__(self, folder: Folder, space: LeafSpace, options: Options, state: State) -> None:
        super().__init__("hdf5", folder, space, options, state)
        if self.options["compression"] not in (None, "gzip", "lzf"):
            raise ValueError(f"the compression is None, 'gzip' or 'lzf', got {self.options['compression']!r}")
        element = space.element if isinstance(space, RaggedSpace) and not space.element.shape else space
        if not isinstance(space, TextSpace) and (element.dtype.hasobject or is_extended(element.dtype)):
            raise ValueError(f"HDF5 cannot hold {space}; use the tensor, compressed or object storage")
        self.rewind(state)

    def _file_dtype(self) -> DType:
        import h5py

        if isinstance(self.space, RaggedSpace):
            return h5py.vlen_dtype(self.space.element.dtype)
        return h5py.string_dtype() if isinstance(self.space, TextSpace) else self.space.dtype

    def rewind(self, state: State) -> None:
        self._table = GrowingArray(self.folder, "files.npy", (), _PART, state.get("files", 0))
        self._rows = int(state.get("rows", 0))
        self._reader: HDF5Storage | None = None

    def state(self) -> dict[str, Any]:
        return {"rows": self._rows, "files": self._table.count}

    def stored_rows(self) -> int:
        return self._rows

    def tables(self) -> list[GrowingArray]:
        return [self._table]

    def sizes(self) -> dict[str, int]:
        return super().sizes() | {_name(n): size for n, size in enumerate(self._table.array()["size"].tolist())}

    def _admit(self, leaves: Leaves) -> Leaves:
        if isinstance(self.space, TextSpace) and any(b"\0" in t for t in to_bytes(TextSpace(), leaves[()].ravel())):
            raise ValueError("holds text with a NUL character, which HDF5 cannot store")
        return leaves

    def _layout(self, count: int) -> dict[str, Any]:
        compression = self.options["compression"]
        if not compression or not self.space.row_bytes:
            return {}
        rows = min(count, max(1, _CHUNK_BYTES // self.space.row_bytes))
        shuffle = self.space.dtype.itemsize > 1 and not self.space.dtype.hasobject
        return {"compression": compression, "chunks": (rows, *self.space.shape), "shuffle": shuffle}

    def _assign(self, dataset: Any, rows: slice | Rows, values: Host) -> None:
        if not isinstance(self.space, RaggedSpace):
            dataset[rows] = values
            return
        numbers = np.arange(len(dataset))[rows]
        for (row, *rest), item in np.ndenumerate(values):  # h5py would take rows of equal length for a matrix.
            dataset[numbers[row], *rest] = item

    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        import h5py

        name = _name(self._table.count)
        with self.folder.open(name) as file:
            file.truncate()
            guarded = _Guarded(file)
            with h5py.File(guarded, "w") as root:
                shape = (count, *self.space.shape)
                dataset = root.create_dataset(_DATASET, shape, self._file_dtype(), **self._layout(count))
                start = 0
                for leaves in joined(pieces):
                    stop = start + len(leaves[()])
                    self._assign(dataset, slice(start, stop), leaves[()])
                    start = stop
                offset = dataset.id.get_offset()
            if guarded.error:
                raise guarded.error
        size = (self.folder.path / name).stat().st_size
        if self.folder.access.in_dataset:
            self.folder.note_extent(name, 0, size, self.checksum(name, 0, size))
        self._table.append(np.array([(count, size, -1 if offset is None else offset)], _PART))
        self._rows += count
        self._reader = None

    def _datasets(self) -> list[Dataset]:
        parts = self._table.array()
        ends = parts["offset"] + parts["rows"] * float(self.space.row_bytes)
        is_outside = (parts["offset"] >= 0) & (ends > parts["size"])
        adds_up = self.folder.access.partial or parts["rows"].sum() == self._rows
        if is_outside.any() or parts["rows"].min() < 0 or not adds_up:
            raise CorruptDataError("does not fit the rows and the files", self.folder.path / self._table.name)
        dtype = self._file_dtype()
        datasets = []
        for number, (rows, size, offset) in enumerate(parts.tolist()):
            file = self.folder.source(_name(number), size)
            datasets.append(Dataset(file, _DATASET, (rows, *self.space.shape), dtype, None if offset < 0 else offset))
        return datasets

    def _read(self, rows: Rows) -> Host:
        if not len(rows):
            return self.space.blank_rows(0)
        if self.can_overwrite:  # Then a read must not meet a file that is being changed.
            return self._lock.call(lambda: self._open_reader().read(rows))
        return self._open_reader().read(rows)

    @locked
    def _open_reader(self) -> HDF5Storage:
        if self._reader is None:
            self._reader = HDF5Storage(DatasetRows(self._datasets()), self.space, self.folder.access.partial)
        return self._reader

    def count_stored_bytes(self, rows: Rows) -> int:
        return int(self._table.array()["size"].sum()) * len(rows) // max(1, self._rows)

    def _overwrite(self, rows: Rows, prepared: Host) -> None:
        import h5py

        datasets = self._datasets()
        order = rows.argsort()
        self._reader = None
        for number, positions, local in Parts([dataset.shape[0] for dataset in datasets]).split(rows[order]):
            file = datasets[number].file
            path = self.folder.path / _name(number)
            for key in ((file, "hdf5"), (file, _DATASET, "chunks"), (file, _DATASET, "heap")):
                HANDLES.take(key)
                INDEXES.take(key)
            with writing(path), self.folder.open(path.name) as handle, h5py.File(handle, "r+") as root:
                self._assign(root[_DATASET], local, prepared[order[positions]])
            part = self._table.array()[number : number + 1].copy()
            part["size"] = path.stat().st_size
            self._table.overwrite(np.array([number]), part)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_reader": None}


def _name(number: int) -> str:
    return f"{number:06d}.h5"
