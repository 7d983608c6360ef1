"""Reads chunked datasets a chunk at a time, without the HDF5 library's global lock where the filters allow."""

import math
from typing import Any

import numpy as np

from uniframe_interface._dtypes import Host

from ..._errors import CorruptDataError
from ..._rows import Rows
from ...files._pool import INDEXES
from ._file import Dataset, is_plain, opened

_DEFLATE, _SHUFFLE = 1, 2


class ChunkIndex:
    """Where a dataset's chunks lie. A block is all the chunks that cover the same `block_rows` rows."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._table: Host | None = None
        self.nbytes = 0
        with opened(dataset.file) as root:
            node = root[dataset.name]
            self._chunk = node.chunks or (1, *dataset.shape[1:])
            self.block_rows: int = self._chunk[0]
            self._is_here = node.id.fileno == root.id.fileno and not node.is_virtual
            properties = node.id.get_create_plist()
            self._filters = [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]
            known = self._filters in ([], [_DEFLATE], [_SHUFFLE], [_SHUFFLE, _DEFLATE])
            if node.chunks and known and not dataset.dtype.hasobject and is_plain(node.id, root):
                self._list_chunks(node.id)

    def _list_chunks(self, dataset_id: Any) -> None:
        self._grid = tuple(-(-size // step) for size, step in zip(self._dataset.shape, self._chunk, strict=True))
        found: list[Any] = []
        dataset_id.chunk_iter(found.append)
        # Unwritten chunks and chunks that skipped a filter are left to the library.
        if found and len(found) == math.prod(self._grid) and not any(chunk.filter_mask for chunk in found):
            found.sort(key=lambda chunk: chunk.chunk_offset)
            table = np.array([(chunk.byte_offset, chunk.size) for chunk in found], np.int64)
            self._table, self.nbytes = table.reshape(self._grid[0], -1, 2), table.nbytes

    def read_block(self, block: int, rows: Rows) -> Host:
        """These rows of a block, counted from its start."""
        dataset = self._dataset
        if self._table is None:
            start = block * self.block_rows
            with opened(dataset.file, keep=self._is_here) as root:
                return root[dataset.name][start + rows.min() : start + rows.max() + 1][rows - rows.min()]
        grid, chunk = self._grid[1:], self._chunk[1:]
        chunks = self._inflate(self._table[block].tolist())
        if chunk == dataset.shape[1:]:
            return chunks[0] if len(rows) == self.block_rows == 1 else chunks[0].take(rows, 0)
        # From (grid..., rows, chunk...) to (rows, grid 0, chunk 0, grid 1, chunk 1, ...).
        axes = [len(grid), *(axis for number in range(len(grid)) for axis in (number, len(grid) + 1 + number))]
        padded = tuple(count * size for count, size in zip(grid, chunk, strict=True))
        whole = chunks[:, rows].reshape(*grid, len(rows), *chunk).transpose(axes).reshape(len(rows), *padded)
        return whole[(slice(None), *map(slice, dataset.shape[1:]))]

    def _inflate(self, extents: list[list[int]]) -> Host:
        import deflate

        dataset, dtype = self._dataset, self._dataset.dtype
        size = math.prod(self._chunk) * dtype.itemsize
        mapped = memoryview(dataset.file.map(lambda: ([at for at, _ in extents], list(map(sum, extents)))))
        parts: list[Any] = [mapped[offset : offset + count] for offset, count in extents]
        try:
            if _DEFLATE in self._filters:
                parts = [deflate.zlib_decompress(part, size) for part in parts]
            if any(len(part) != size for part in parts):
                raise ValueError("it has the wrong size")
        except (deflate.DeflateError, ValueError) as error:
            raise CorruptDataError(f"a chunk of {dataset.name} is damaged: {error}", dataset.file.path) from None
        data = np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), np.uint8)
        if _SHUFFLE in self._filters:
            data = np.ascontiguousarray(data.reshape(len(parts), dtype.itemsize, -1).transpose(0, 2, 1)).reshape(-1)
        return data.view(dtype).reshape(len(parts), *self._chunk)


def chunk_index(dataset: Dataset) -> ChunkIndex:
    return INDEXES.get((dataset.file, dataset.name, "chunks"), lambda: ChunkIndex(dataset))
