"""A Batch as a torch Dataset, and a torch Dataset as a Batch."""

import operator
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset, TensorDataset, default_collate

from uniframe_interface import DictSpace, infer_space
from uniframe_interface.arrays import Tree, map_tree
from uniframe_interface.backends import to_host

from ..batches import Batch, StorageBatch, check_batch, from_arrays
from ..common import Rows
from ..storages import Storage

__all__ = ["as_torch_dataset", "from_torch_dataset"]


def _row_of(rows: Tree, position: int) -> Tree:
    return map_tree(operator.itemgetter(position), rows)


class _Row(MutableMapping[str, Any]):
    """Row `position` of the `count` rows that were read as `whole`. It is cut out only if someone looks at it."""

    __slots__ = ("content", "count", "position", "whole")

    def __init__(self, whole: Tree, count: int, position: int) -> None:
        self.whole = whole
        self.count = count
        self.position = position
        self.content: dict[str, Any] | None = None

    def _dict(self) -> dict[str, Any]:
        if self.content is None:
            self.content = _row_of(self.whole, self.position)
        return self.content

    def __getitem__(self, key: str) -> Any:
        return self._dict()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._dict()[key] = value

    def __delitem__(self, key: str) -> None:
        del self._dict()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict())

    def __len__(self) -> int:
        return len(self._dict())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._dict(),)


def _collate(rows: Sequence[_Row], *, collate_fn_map: Any = None) -> Tree:
    whole = rows[0].whole
    is_untouched = len(rows) == rows[0].count and all(
        type(row) is _Row and row.whole is whole and row.position == position and row.content is None
        for position, row in enumerate(rows)
    )
    if not is_untouched:
        return default_collate(list(map(dict, rows)))
    return map_tree(lambda values: values.tolist() if isinstance(values, np.ndarray) else values, whole)


with suppress(ImportError):  # The table is in a private module. Without it, rows are collated as any mapping is.
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[_Row] = _collate


class _BatchDataset(Dataset):
    """A Batch behind the interface of a map-style Dataset."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, index: Any) -> Tree:
        return self.batch[index]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        rows = self.batch[indices]
        count = len(indices)
        if not isinstance(self.batch.space, DictSpace):
            return [_row_of(rows, position) for position in range(count)]
        return [_Row(rows, count, position) for position in range(count)]


def as_torch_dataset(batch: Batch) -> Dataset:
    """A map-style Dataset of tensors, of which a stock DataLoader reads each batch in one go.

    The default collate gives text, and rows of varying length, as lists.
    """
    return _BatchDataset(batch if check_batch(batch).backend.name == "torch" else batch.to("torch"))


def _with_tuples(item: Any) -> Any:
    """A list of arrays stands for a tuple, as it does for the default collate."""
    if isinstance(item, list) and any(hasattr(entry, "shape") and entry.shape for entry in item):
        return tuple(item)
    return item


class _DatasetStorage(Storage):
    """The items of a map-style Dataset as rows."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.space = infer_space(map_tree(_with_tuples, dataset[0]))

    def __len__(self) -> int:
        return len(self._dataset)

    def read(self, rows: Rows) -> Tree:
        distinct, inverse = np.unique(rows, return_inverse=True)
        several = getattr(self._dataset, "__getitems__", None)
        numbers = distinct.tolist()
        leaves = {path: leaf.blank_rows(len(numbers)) for path, leaf in self.space.leaves.items()}
        for position, item in enumerate(
            several(numbers) if several and numbers else map(self._dataset.__getitem__, numbers)
        ):
            try:
                for path, value in self.space.coerce(item, ()).items():
                    leaves[path][position] = to_host(value)[()]
            except ValueError as error:
                raise ValueError(f"item {numbers[position]} is not like item 0: {error}") from None
        return self.space.assemble({path: values[inverse] for path, values in leaves.items()})


def from_torch_dataset(dataset: Any, episode_lengths: Any = None) -> Batch:
    """A Batch of torch tensors over a map-style Dataset, whose first item sets the space."""
    if isinstance(dataset, _BatchDataset) and episode_lengths is None:
        return dataset.batch
    if type(dataset) is TensorDataset:
        return from_arrays(tuple(dataset.tensors), episode_lengths)
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__") or not len(dataset):
        raise TypeError(f"expected a Dataset with a length and at least one item, got {dataset!r:.60}")
    return StorageBatch(_DatasetStorage(dataset), episode_lengths, backend="torch")
