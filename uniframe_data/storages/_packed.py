"""Kept storages whose rows are byte strings: packed end to end in one file, or one file each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from uniframe_interface import ObjectSpace, TextSpace
from uniframe_interface.arrays import Host, Leaves, object_array

from ..common import CorruptDataError, MissingFileError, Rows
from ..files import Folder, GrowingArray, replacing
from ._kept import CHUNK_BYTES, Encoder, KeptLeaf
from ._row_bytes import from_bytes, to_bytes

EXTENT = np.dtype([("offset", "<u8"), ("size", "<u4")])
_DATA = "rows.bin"
_FILES_PER_FOLDER = 1000


class PackedBlobs:
    """`index.npy` has each row's place in `rows.bin`. A row that repeats the one before it shares its bytes."""

    def __init__(self, folder: Folder, state: Mapping[str, Any]) -> None:
        self.table = GrowingArray(folder, "index.npy", (), EXTENT, state.get("rows", 0))
        self._folder, self._size = folder, int(state.get("bytes", 0))
        self._mapper: tuple[int, Any] = (0, bytes)

    def __len__(self) -> int:
        return self.table.count

    def state(self) -> dict[str, Any]:
        return {"rows": len(self), "bytes": self._size}

    def sizes(self) -> dict[str, int]:
        return self.table.sizes() | ({_DATA: self._size} if self._size else {})

    def origin(self, row: int) -> str:
        return str(self._folder.path / _DATA)

    def _store(self, items: Sequence[bytes]) -> Host:
        is_new = np.array([True, *map(bytes.__ne__, items[1:], items)])
        sizes = np.array(list(map(len, items)), np.int64)
        extents = np.empty(len(items), EXTENT)
        extents["offset"], extents["size"] = self._size + np.cumsum(sizes * is_new) - sizes, sizes
        self._size = self._folder.append(_DATA, self._size, b"".join(object_array(items)[is_new]))
        return extents

    def append(self, items: Sequence[bytes]) -> None:
        self.table.append(self._store(items))

    def overwrite(self, rows: Rows, items: Sequence[bytes]) -> None:
        self.table.overwrite(rows, self._store(items))

    def locate(self, rows: Rows) -> tuple[Any, Rows, Rows]:
        """A buffer, and the start and end of each row in it."""
        extents = self.table.array(rows)[rows]
        mapper = self._mapper
        if mapper[0] != (size := self._size):
            mapper = self._mapper = size, self._folder.mapper(_DATA, size)
        starts = extents["offset"].astype(np.int64)
        stops = starts + extents["size"]
        buffer = mapper[1](lambda: (starts, stops))
        if len(rows) and (starts.min() < 0 or max(starts.max(), stops.max()) > len(buffer)):
            raise CorruptDataError(f"points outside {_DATA}", self._folder.path / self.table.name)
        return buffer, starts, stops

    def fetch(self, rows: Rows) -> list[Any]:
        buffer, starts, stops = self.locate(rows)
        view = memoryview(buffer)
        return [view[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


class FileBlobs:
    """A numbered file for each row, a thousand to a folder."""

    def __init__(self, folder: Folder, state: Mapping[str, Any], suffix: str) -> None:
        self.table = GrowingArray(folder, "sizes.npy", (), np.dtype(np.uint32), state.get("rows", 0))
        self._folder, self._suffix = folder, suffix

    def __len__(self) -> int:
        return self.table.count

    def state(self) -> dict[str, Any]:
        return {"rows": len(self)}

    def sizes(self) -> dict[str, int]:
        return self.table.sizes() | {self._name(row): size for row, size in enumerate(self.table.array().tolist())}

    def check_present(self) -> None:
        """A listing of each folder, which is much cheaper than asking for each file's size."""
        for first in range(0, len(self.table.array()), _FILES_PER_FOLDER):
            folder = (self._folder.path / self._name(first)).parent
            present = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
            for row in range(first, min(first + _FILES_PER_FOLDER, len(self))):
                if self._name(row).partition("/")[2] not in present:
                    raise MissingFileError("the file is missing", self.origin(row))

    def _name(self, row: int) -> str:
        return f"{row // _FILES_PER_FOLDER:06d}/{row:09d}{self._suffix}"

    def origin(self, row: int) -> str:
        return str(self._folder.path / self._name(row))

    def append(self, items: Sequence[bytes]) -> None:
        for row, data in enumerate(items, len(self)):
            self._folder.put(self._name(row), data)
        self.table.append(np.array(list(map(len, items))))

    def overwrite(self, rows: Rows, items: Sequence[bytes]) -> None:
        for row, data in zip(rows.tolist(), items, strict=True):
            with replacing(self._folder.path / self._name(row)) as file:
                file.write(data)
        self.table.overwrite(rows, np.array(list(map(len, items))))

    def fetch(self, rows: Rows) -> list[Any]:
        sizes = zip(rows.tolist(), self.table.array(rows)[rows].tolist(), strict=True)
        return [self._folder.source(self._name(row), size).read() for row, size in sizes]


class _BlobEncoder(Encoder):
    def __init__(self, storage: "BlobStorage") -> None:
        self._storage = storage

    def encode(self, leaves: Leaves) -> Iterable[Any]:
        return [self._storage._encode(leaves[()])]


class BlobStorage(KeptLeaf):
    """By itself it keeps text, ragged arrays and objects as they are. A piece is a list of byte strings."""

    _blobs: Any

    def _rewind(self, state: Mapping[str, Any]) -> None:
        self._blobs = PackedBlobs(self._folder, state)

    def _state(self) -> dict[str, Any]:
        return self._blobs.state()

    def _count(self) -> int:
        return len(self._blobs)

    def _tables(self) -> list[GrowingArray]:
        return [self._blobs.table]

    def _sizes(self) -> dict[str, int]:
        return self._blobs.sizes()

    def _configure(self) -> None:
        if isinstance(self.space, ObjectSpace):
            raise ValueError("Python objects need the object storage")

    def _admit(self, leaves: Leaves) -> Leaves:
        return {(): object_array(to_bytes(self.space, leaves[()]))} if self.space.dtype.hasobject else leaves

    def _encode(self, values: Host) -> list[bytes]:
        return values.tolist()

    def _encoder(self) -> Encoder:
        return _BlobEncoder(self)

    def _append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        waiting: list[bytes] = []
        size = 0
        for piece in pieces:
            waiting += piece
            if (size := size + sum(map(len, piece)) + 64 * len(piece)) >= CHUNK_BYTES:
                self._blobs.append(waiting)
                waiting, size = [], 0
        if waiting:
            self._blobs.append(waiting)

    @property
    def can_overwrite(self) -> bool:
        return self._may_overwrite

    def _overwrite(self, rows: Rows, values: Host) -> None:
        if len(rows):
            self._blobs.overwrite(rows, self._encode(values))

    def _stored_bytes(self, rows: Rows) -> int:
        table = self._blobs.table.array(rows)[rows]
        return int((np.unique(table)["size"] if table.dtype.names else table).sum()) + table.nbytes

    def _read_kept(self, rows: Rows) -> Host:
        try:
            if not isinstance(self.space, TextSpace) or not isinstance(self._blobs, PackedBlobs):
                return from_bytes(self.space, self._unpack(self._blobs.fetch(rows)))
            # Text cannot be changed by its reader, so rows that share their bytes share one string.
            extents = self._blobs.table.array(rows)[rows]
            marks = extents["offset"] * 2 + (extents["size"] > 0)
            _, first, inverse = np.unique(marks, return_index=True, return_inverse=True)
            return from_bytes(self.space, self._unpack(self._blobs.fetch(rows[first])))[inverse]
        except ValueError as error:
            raise CorruptDataError(f"a row is damaged: {error}", self._blobs.origin(0)) from None

    def _unpack(self, items: list[Any]) -> list[Any]:
        return items
