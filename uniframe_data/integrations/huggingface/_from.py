"""Reads a Dataset's Arrow columns where they lie."""

import warnings
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow.compute as pc

from uniframe_interface import ComputeBackend, RaggedSpace
from uniframe_interface.arrays import Host, KeyPath, empty, match_nodes, object_array, path_text
from uniframe_interface.spaces import LeafSpace

from ...batches import Batch, StorageBatch
from ...common import CorruptDataError, DataWarning, Parts, Rows, UnknownFormatError, naming_key, run_starts
from ...files import SourceFile
from ...formats import side_by_side
from ...storages import FileStorage, ImageStorage, Storage
from ...storages.arrow import tables


class _Chunks:
    """One leaf of the table. It pickles as the table does: by its files, if it has any."""

    def __init__(self, table: Any, path: KeyPath) -> None:
        self._table = table
        self._path = path
        self.arrays = table.column(path[0]).chunks
        for name in path[1:]:
            self.arrays = [pc.struct_field(array, name) for array in self.arrays]
        self.arrays = [tables.bare(array) for array in self.arrays if len(array)]
        self.parts = Parts(list(map(len, self.arrays)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Chunks, (self._table, self._path)

    def __len__(self) -> int:
        return self.parts.total

    def origin(self, row: int) -> str:
        return getattr(self._table, "path", "<dataset>")

    def fetch(self, rows: Rows) -> list[Any]:
        found: list[Any] = [None] * len(rows)
        for part, positions, local in self.parts.split(rows):
            for position, item in zip(positions.tolist(), self.arrays[part].take(local).to_pylist(), strict=True):
                if not item or not (item["bytes"] or item["path"]):
                    raise CorruptDataError(f"row {rows[position]} holds no picture", self.origin(0))
                found[position] = item["bytes"] or SourceFile.at(item["path"]).read()
        return found


class _Column(FileStorage):
    """One leaf of numbers or text, read from the chunks of an Arrow table."""

    def __init__(self, chunks: _Chunks, space: LeafSpace) -> None:
        super().__init__(space, len(chunks))
        self._chunks = chunks
        self._views = dict[int, Host]()
        self._keep_resident &= not any(array.null_count for array in chunks.arrays)

    def _values(self, part: int, rows: Rows) -> Host:
        array = self._chunks.arrays[part]
        if self.space.dtype.kind not in "iuf" or array.null_count:  # Arrow's bits, text and gaps have no numpy view.
            values = tables.to_numpy(array.take(rows), self.space)
            return object_array(map(np.array, values)) if isinstance(self.space, RaggedSpace) else values
        if part not in self._views:
            self._views[part] = tables.to_numpy(array, self.space)
        return self._views[part][rows]

    def _read_files(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        try:
            for part, positions, local in self._chunks.parts.split(rows):
                if out[:1].nbytes > 8192 and part in self._views:  # One copy in place of two.
                    for position, row in zip(positions.tolist(), local.tolist(), strict=True):
                        out[position] = self._views[part][row]
                else:
                    out[positions] = self._values(part, local)
        except ValueError as error:
            raise CorruptDataError(str(error), self._chunks.origin(0)) from None
        return out

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_views": {}}


def _open_column(chunks: _Chunks, feature: Any) -> Storage:
    if isinstance(feature, datasets.Image):
        return ImageStorage(chunks)
    depth, dtype = tables.element_type(chunks.arrays[0].type)
    lengths = [pc.min_max(pc.list_value_length(array)).as_py() for array in chunks.arrays] if depth else []
    is_uniform = len({size for bounds in lengths for size in bounds.values()}) <= 1
    if dtype is None or (dtype.hasobject and not is_uniform):
        raise UnknownFormatError(f"it is {feature}, which is no array")
    # An empty row says nothing of the shape of its elements.
    fullest = max(range(len(lengths)), key=lambda part: lengths[part]["max"] or 0, default=0)
    array = chunks.arrays[fullest]
    row = int(np.argmax(pc.list_value_length(array).fill_null(0))) if depth else 0
    return _Column(chunks, tables.column_space(tables.first_shape(array.slice(row, 1)), dtype, is_uniform))


def _leaves(features: Any, prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for name, feature in features.items():
        yield from _leaves(feature, (*prefix, name)) if isinstance(feature, dict) else [((*prefix, name), feature)]


def from_hf_dataset(
    dataset: Any, backend: str | ComputeBackend = "numpy", device: Any = None, *, episode_key: str | None = None
) -> Batch:
    """Makes a Batch of a Hugging Face Dataset, as `select`, `shuffle` and `filter` have left it.

    Args:
        dataset: The Dataset.
        backend: The framework of the rows that are read.
        device: Their device.
        episode_key: The column that changes where an episode ends, by default `episode_index`. An episode also ends
            where the stored order breaks.

    Returns:
        A Batch with the stored dtypes.

    Raises:
        KeyError: If `episode_key` is no column.

    Examples:
        >>> import datasets
        >>> table = datasets.Dataset.from_dict({"episode_index": [0, 0, 1], "reward": [0.0, 1.0, 0.5]})
        >>> from_hf_dataset(table).episodes.lengths.tolist()
        [2, 1]
    """
    if not isinstance(dataset, datasets.Dataset):
        raise TypeError(f"expected a Dataset, got {type(dataset).__name__}; choose a split, and do not stream it")
    if dataset.format["type"] == "custom" or not dataset.data.num_rows:
        raise ValueError("the Dataset has no rows, or a transform, which would not be applied; use Batch.map for that")
    parts: dict[KeyPath, Storage] = {}
    for path, feature in _leaves(dataset.features):
        try:
            with naming_key(path_text(path)):
                parts[path] = _open_column(_Chunks(dataset.data, path), feature)
        except UnknownFormatError as error:
            warnings.warn(f"{error.key!r} is left out, because {error.cause}", DataWarning, stacklevel=2)
    key = ("episode_index",) if episode_key is None else match_nodes(parts, episode_key)[0]
    lengths = None
    count = dataset.data.num_rows
    if key in parts:
        names = np.unique(parts[key].read(np.arange(count)).reshape(count), return_inverse=True)[1]
        lengths = np.diff(run_starts(names, 0), append=count)
    batch = StorageBatch(side_by_side(parts), lengths, backend=backend, device=device)
    indices = dataset._indices  # noqa: SLF001 (What `select` and `shuffle` chose has no public name.)
    return batch if indices is None else batch.subset(rows=indices.column(0).to_numpy())
