"""One key, laid over the datasets of many episodes."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from uniframe_interface.arrays import DType, Host, empty

from ...common import CorruptDataError, Parts, Rows, groups, run_parallel
from .._mapped import gather_at
from .._repeats import copy_repeats, first_occurrences
from ._chunks import chunk_index
from ._file import Dataset
from ._heap import heap_extents


def read_dataset(dataset: Dataset, rows: Rows) -> Iterator[tuple[Rows, Any]]:
    """Splits a read of one dataset into tasks: positions in `rows`, and a function that reads those rows."""
    if dataset.offset is not None and not dataset.dtype.hasobject:
        shape = dataset.shape[1:]
        dtype = dataset.dtype
        offsets = dataset.offset + rows * (int(np.prod(shape)) * dtype.itemsize)
        yield np.arange(len(rows)), lambda: gather_at(dataset.file, offsets, shape, dtype)
        return
    index = chunk_index(dataset)
    for block, positions in groups(rows // index.block_rows):
        local = rows[positions] - block * index.block_rows
        yield positions, lambda block=block, local=local: index.read_block(block, local)


class DatasetRows:
    """`lengths[i]` rows of `datasets[i]`, from its row `starts[i]`, end to end. As `Blobs`, each row is bytes."""

    def __init__(self, datasets: Sequence[Dataset], lengths: Any = None, starts: Any = 0) -> None:
        self.datasets = list(datasets)
        for dataset in self.datasets:
            if dataset.fault is not None:
                raise copy.copy(dataset.fault)
        self.parts = Parts([dataset.shape[0] for dataset in datasets] if lengths is None else lengths)
        self._shifts: Rows = starts - self.parts.starts

    def __len__(self) -> int:
        return self.parts.total

    def origin(self, row: int) -> str:
        dataset = self.datasets[int(self.parts.find(np.array([row]))[0])]
        return f"{dataset.file.path}[{dataset.name}]"

    def byte_shifts(self, row_bytes: int) -> Rows:
        """For each contiguous dataset, what to add to `row * row_bytes` to get that row's place in its file."""
        return np.array([dataset.offset or 0 for dataset in self.datasets], np.int64) + self._shifts * row_bytes

    def _split(self, rows: Rows) -> Iterator[tuple[Dataset, Rows, Rows]]:
        for part, positions in groups(self.parts.find(rows)):
            yield self.datasets[part], positions, rows[positions] + self._shifts[part]

    def read(self, rows: Rows, shape: tuple[int, ...], dtype: DType) -> Host:
        """Reads datasets of any layout. Each block that holds a wanted row is decompressed once."""
        out = empty((len(rows), *shape), dtype)
        distinct, first, origins = first_occurrences(rows)

        def run(task: tuple[Rows, Any]) -> None:
            out[task[0]] = task[1]()

        tasks = []
        mapped = set()
        for dataset, positions, local in self._split(distinct):
            tasks += [(first[positions[chosen]], reader) for chosen, reader in read_dataset(dataset, local)]
            mapped.add(dataset.file)
        run_parallel(run, tasks, waits=any(file.is_remote for file in mapped))
        for file in mapped:  # Chunks were copied out of these maps, which takes a while.
            file.check()
        copy_repeats(out, origins)
        return out

    def fetch(self, rows: Rows) -> list[Any]:
        found: list[Any] = [None] * len(rows)
        for dataset, positions, local in self._split(rows):
            extents = heap_extents(dataset) if dataset.dtype.hasobject else None
            if extents is not None:
                mapped = memoryview(dataset.file.map())
                for position, (offset, size) in zip(positions.tolist(), extents[local].tolist(), strict=True):
                    if size < 0:
                        raise CorruptDataError(f"the heap that holds {dataset.name} is damaged", dataset.file.path)
                    found[position] = bytes(mapped[offset : offset + size])
                dataset.file.check()
                continue
            for chosen, reader in read_dataset(dataset, local):
                values = reader()
                if not dataset.dtype.hasobject:  # As raw bytes, since numpy strips the zeros that end a string.
                    values = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
                for position, value in zip(positions[chosen].tolist(), values, strict=True):
                    found[position] = value
        return found
