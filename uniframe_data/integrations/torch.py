"""A Batch as a torch Dataset, and a torch Dataset as a Batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from uniframe_interface import DictSpace, infer_space
from uniframe_interface.arrays import Tree, map_tree
from uniframe_interface.backends import to_host

from ..batches import Batch, StorageBatch, check_batch, from_arrays
from ..common import Rows
from ..storages import Storage
from ._torch_rows import lazy_rows, row_of

__all__ = ["as_torch_dataset", "from_torch_dataset"]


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
            return [row_of(rows, position) for position in range(count)]
        return lazy_rows(rows, count)


def as_torch_dataset(batch: Batch) -> Dataset:
    """Makes a map-style torch Dataset of a Batch. A stock DataLoader reads each of its batches in one go.

    Args:
        batch: The dataset or view.

    Returns:
        A Dataset of tensors. The default collate gives text, and rows of varying length, as lists.

    Raises:
        TypeError: If `batch` is no Batch.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> loader = DataLoader(as_torch_dataset(ud.open_dataset("demo")), batch_size=16, shuffle=True)
        >>> next(iter(loader))["action"].shape
        torch.Size([16, 2])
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
    """Makes a Batch of a map-style torch Dataset, whose first item sets the space.

    Args:
        dataset: Anything with `__len__` and `__getitem__`.
        episode_lengths: The number of items in each episode. By default, all items are one episode.

    Returns:
        A Batch of torch tensors.

    Raises:
        TypeError: If the Dataset is empty, or has no length.
        ValueError: When it is read, if an item does not fit the space.

    Examples:
        >>> from_torch_dataset([{"n": 4}, {"n": 5}])[:]["n"]
        tensor([4, 5])
    """
    if isinstance(dataset, _BatchDataset) and episode_lengths is None:
        return dataset.batch
    if type(dataset) is TensorDataset:
        return from_arrays(tuple(dataset.tensors), episode_lengths)
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__") or not len(dataset):
        raise TypeError(f"expected a Dataset with a length and at least one item, got {dataset!r:.60}")
    return StorageBatch(_DatasetStorage(dataset), episode_lengths, backend="torch")
