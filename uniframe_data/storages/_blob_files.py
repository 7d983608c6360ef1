"""Where a column keeps one byte string for each row: packed end to end in one file, in a file each, or in a list."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, object_array

from ..common import CorruptDataError, MissingFileError, Rows, map_waiting
from ..files import Folder, GrowingArray, is_remote, replacing

EXTENT = np.dtype([("offset", "<u8"), ("size", "<u4")])
_DATA = "rows.bin"
_FILES_PER_FOLDER = 1000


def _no_bytes(needed: Any) -> bytes:
    """Stands for `rows.bin` while every row is empty, and there is no such file."""
    return b""


class PackedBlobs:
    """`index.npy` has each row's place in `rows.bin`. A row that repeats the one before it shares its bytes."""

    def __init__(self, folder: Folder, state: Mapping[str, Any]) -> None:
        self.table = GrowingArray(folder, "index.npy", (), EXTENT, state.get("rows", 0))
        self._folder = folder
        self._size = int(state.get("bytes", 0))
        self._mapper: tuple[int, Any] = (0, _no_bytes)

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
        extents["offset"] = self._size + np.cumsum(sizes * is_new) - sizes
        extents["size"] = sizes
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
        size = self._size
        if mapper[0] != size:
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

    def fetch_distinct(self, rows: Rows) -> tuple[list[Any], Rows]:
        """The byte strings of these rows with each shared one once, and the position of each row among them."""
        extents = self.table.array(rows)[rows]
        marks = extents["offset"] * 2 + (extents["size"] > 0)
        _, first, inverse = np.unique(marks, return_index=True, return_inverse=True)
        return self.fetch(rows[first]), inverse

    def count_stored_bytes(self, rows: Rows) -> int:
        extents = self.table.array(rows)[rows]
        return int(np.unique(extents)["size"].sum()) + extents.nbytes


class FileBlobs:
    """A numbered file for each row, a thousand to a folder."""

    def __init__(self, folder: Folder, state: Mapping[str, Any], suffix: str) -> None:
        self.table = GrowingArray(folder, "sizes.npy", (), np.dtype(np.uint32), state.get("rows", 0))
        self._folder = folder
        self._suffix = suffix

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
        def content(row_and_size: tuple[int, int]) -> bytes:
            row, size = row_and_size
            return self._folder.source(self._name(row), size).read()

        sizes = list(zip(rows.tolist(), self.table.array(rows)[rows].tolist(), strict=True))
        return map_waiting(content, sizes, is_remote(self._folder.path))

    def count_stored_bytes(self, rows: Rows) -> int:
        sizes = self.table.array(rows)[rows]
        return int(sizes.sum()) + sizes.nbytes


class MemoryBlobs:
    """A list of byte strings, in which any row can be replaced without leaving its old bytes behind."""

    def __init__(self) -> None:
        self.items: list[bytes] = []

    def __len__(self) -> int:
        return len(self.items)

    def state(self) -> dict[str, Any]:
        return {"rows": len(self)}

    def origin(self, row: int) -> str:
        return "<memory>"

    def append(self, items: Sequence[bytes]) -> None:
        """A row that repeats the one before it shares its bytes."""
        self.items += itertools.accumulate(items, lambda last, item: last if item == last else item)

    def overwrite(self, rows: Rows, items: Sequence[bytes]) -> None:
        """Rows past the end are added, with empty ones before them."""
        held = self.items
        for row, item in zip(rows.tolist(), items, strict=True):
            if row >= len(held):
                held.extend([b""] * (row + 1 - len(held)))
            held[row] = item

    def fetch(self, rows: Rows) -> list[Any]:
        return list(map(self.items.__getitem__, rows.tolist()))

    def count_stored_bytes(self, rows: Rows) -> int:
        return sum(map(len, self.fetch(rows)))
