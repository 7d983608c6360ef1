"""Batches that read straight from a storage or from arrays."""

from typing import Any

from uniframe_interface import ComputeBackend, get_backend, infer_space
from uniframe_interface.arrays import Tree
from uniframe_interface.backends import to_host

from ..storages import DictStorage, Storage, TensorStorage
from ._batch import Batch
from .nodes import Episodes, StorageNode


class StorageBatch(Batch):
    """A Batch of the rows that a storage holds now. Rows that are appended later do not show in it.

    Args:
        storage: The storage to read.
        episode_lengths: The number of rows in each episode. By default, all rows are one episode.
        backend: The framework of the rows that are read.
        device: Their device.

    Raises:
        ValueError: If the lengths do not add up to that of the storage.

    Examples:
        >>> ud.StorageBatch(ud.TensorStorage(np.arange(5)), [2, 3]).episode(1)[:].tolist()
        [2, 3, 4]
    """

    _read_node: StorageNode

    def __init__(
        self,
        storage: Storage,
        episode_lengths: Any = None,
        *,
        backend: str | ComputeBackend | None = None,
        device: Any = None,
    ) -> None:
        if not isinstance(storage, Storage):
            raise TypeError(f"expected a Storage, got {type(storage).__name__}; from_arrays takes plain arrays")
        count = len(storage)
        if episode_lengths is None:
            episode_lengths = [count] if count else []
        episodes = episode_lengths if isinstance(episode_lengths, Episodes) else Episodes(to_host(episode_lengths))
        if episodes.parts.total != count:
            raise ValueError(f"the episode lengths add up to {episodes.parts.total}, but there are {count} rows")
        if backend is None and device is None:
            super().__init__(StorageNode(storage, episodes))
        else:
            super().__init__(StorageNode(storage, episodes, get_backend(backend or storage.backend.name, device)))

    @property
    def read_node(self) -> StorageNode:
        return self._read_node


def from_arrays(tree: Tree, episode_lengths: Any = None) -> Batch:
    """Makes a Batch of arrays that you have in memory. They are not copied.

    Args:
        tree: An array of any framework with the rows on axis 0, or nested dicts and tuples of such arrays.
        episode_lengths: The number of rows in each episode. By default, all rows are one episode.

    Returns:
        A Batch in the framework of the arrays.

    Raises:
        ValueError: If the arrays differ in length, or the episodes do not add up to it.

    Examples:
        >>> batch = ud.from_arrays({"obs": np.zeros((10, 4))}, episode_lengths=[6, 4])
        >>> len(batch), len(batch.episodes)
        (10, 2)
    """
    space = infer_space(tree, batched=True)
    parts = {path: TensorStorage(array, space.leaves[path]) for path, array in space.split(tree).items()}
    return StorageBatch(parts[()] if () in parts else DictStorage.from_parts(space, parts), episode_lengths)
