"""Reads chunked datasets a chunk at a time, without the HDF5 library's global lock where the filters allow."""

import itertools
import math
import os
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError, Rows
from ...files import INDEXES
from ._file import Dataset, is_plain, opened
from ._library import filters_of, missing_filters, written_chunks

_DEFLATE = 1
_SHUFFLE = 2
_KNOWN_FILTERS: tuple[list[int], ...] = ([], [_DEFLATE], [_SHUFFLE], [_SHUFFLE, _DEFLATE])
_SOURCES_PER_BLOCK = 16  # Each is open while the block is read.
_GAP_BYTES = 256 << 10  # Reading this much between two wanted rows costs about as much as another call of h5py.


def _is_known(dataset: Dataset, node: Any, root: Any) -> bool:
    """Whether each feature that a dataset declares is one that `ChunkIndex` implements."""
    properties = node.id.get_create_plist()
    filters = filters_of(properties)
    if node.chunks is None or filters not in _KNOWN_FILTERS:
        return False
    if _SHUFFLE in filters and tuple(properties.get_filter(0)[2]) != (dataset.dtype.itemsize,):
        return False
    # The index of a dataset that grows along one later axis alone lists its chunks under the wrong coordinates.
    unlimited = [axis for axis, size in enumerate(node.maxshape) if size is None]
    if unlimited and unlimited[0] != 0:
        return False
    return node.dtype == dataset.dtype and not dataset.dtype.hasobject and is_plain(node.id, root)


def _check_plain_sizes(dataset: Dataset, node: Any, filters: list[int], chunks: list[Any]) -> None:
    """The library would fill the rest of a short chunk with whatever its memory held."""
    full_size = math.prod(node.chunks) * dataset.dtype.itemsize
    for chunk in chunks:
        is_deflated = _DEFLATE in filters and not chunk.filter_mask >> filters.index(_DEFLATE) & 1
        if not is_deflated and chunk.size < full_size:
            cause = f"a chunk of {dataset.name} is damaged: it has {chunk.size} bytes of {full_size}"
            raise CorruptDataError(cause, dataset.file.path)


def _chunk_table(dataset: Dataset, node: Any, filters: list[int]) -> Host | None:
    """The offset and size of each chunk in C order, if all are written, whole, and went through every filter."""
    chunks = written_chunks(node.id)
    _check_plain_sizes(dataset, node, filters, chunks or [])
    starts = [range(0, size, step) for size, step in zip(node.shape, node.chunks, strict=True)]
    if not chunks or len(chunks) != math.prod(map(len, starts)) or any(chunk.filter_mask for chunk in chunks):
        return None
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    if [chunk.chunk_offset for chunk in chunks] != list(itertools.product(*starts)):
        return None
    if any(chunk.byte_offset + chunk.size > dataset.file.size for chunk in chunks):
        return None
    table = np.array([(chunk.byte_offset, chunk.size) for chunk in chunks], np.int64)
    has_full_size = table[:, 1] == math.prod(node.chunks) * dataset.dtype.itemsize
    if _DEFLATE not in filters and not has_full_size.all():
        return None
    # A writer may ask that chunks which overhang the shape skip the filters, and no mask records that.
    overhangs = any(size % step for size, step in zip(node.shape, node.chunks, strict=True))
    return None if filters and overhangs and has_full_size.any() else table


class ChunkIndex:
    """Where a dataset's chunks lie. A block is all the chunks that cover the same `block_rows` rows.

    A dataset with any feature that is not known here has no table, and h5py reads its blocks.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._table: Host | None = None
        self.nbytes = 0
        sources = dataset.sources.files
        with opened(dataset.file, sources=sources[:1]) as root:
            node = root[dataset.name]
            self._chunk = node.chunks
            self._filters = filters_of(node.id.get_create_plist())
            missing_filters(self._filters)  # Loads the plugins, which a new process lacks.
            table = _chunk_table(dataset, node, self._filters) if _is_known(dataset, node, root) else None
        if self._chunk is None:
            self.block_rows: int = max(1, dataset.shape[0] * _SOURCES_PER_BLOCK // max(1, len(sources)))
        else:
            self.block_rows = self._chunk[0]
        if table is not None:
            self._grid = tuple(-(-size // step) for size, step in zip(dataset.shape, self._chunk, strict=True))
            self._table = table.reshape(self._grid[0], -1, 2)
            self.nbytes = table.nbytes

    def _node(self, root: Any) -> Any:
        import h5py

        dataset = self._dataset
        if not dataset.sources.folder:
            return root[dataset.name]
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_efile_prefix(os.fsencode(dataset.sources.folder))
        access.set_virtual_prefix(os.fsencode(dataset.sources.folder))
        return h5py.Dataset(h5py.h5d.open(root.id, dataset.name.encode(), access))

    def _read_with_library(self, rows: Rows) -> Host:
        dataset = self._dataset
        distinct, positions = np.unique(rows, return_inverse=True)
        row_bytes = max(1, math.prod(dataset.shape[1:]) * dataset.dtype.itemsize)
        gap = 1 if dataset.dtype.hasobject else 1 + _GAP_BYTES // row_bytes
        runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > gap) + 1)
        sources = [s for s in dataset.sources.files if s.rows.start <= distinct[-1] and distinct[0] < s.rows.stop]
        with opened(dataset.file, keep=not dataset.sources.files, sources=sources) as root:
            node = self._node(root)
            pieces = [node[run[0] : run[-1] + 1][run - run[0]] for run in runs]
        return np.concatenate(pieces)[positions]

    def read_block(self, block: int, rows: Rows) -> Host:
        """These rows of a block, counted from its start."""
        dataset = self._dataset
        if self._table is None:
            return self._read_with_library(block * self.block_rows + rows)
        grid = self._grid[1:]
        chunk = self._chunk[1:]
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

        dataset = self._dataset
        dtype = dataset.dtype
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
