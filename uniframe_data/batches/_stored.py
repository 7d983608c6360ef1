"""Batches that read straight from a storage or from arrays."""

from typing import Any

from uniframe_interface import ComputeBackend, get_backend, infer_space
from uniframe_interface.arrays import Tree
from uniframe_interface.backends import to_host

from ..storages import DictStorage, Storage, TensorStorage
from ._batch import Batch
from .nodes import Episodes, StorageNode


class StorageBatch(Batch):
    """The rows that `storage` holds now, as one episode or as episodes of these lengths."""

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
    """A Batch over a tree of arrays of any framework, stacked on axis 0. They are not copied."""
    space = infer_space(tree, batched=True)
    parts = {path: TensorStorage(array, space.leaves[path]) for path, array in space.split(tree).items()}
    return StorageBatch(parts[()] if () in parts else DictStorage.from_parts(space, parts), episode_lengths)
