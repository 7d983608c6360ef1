"""Batches that read straight from a storage or from arrays."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from uniframe_interface import ComputeBackend, get_backend, infer_space
from uniframe_interface.arrays import KeyPath, Leaves, Tree
from uniframe_interface.backends import to_host

from ..common import Request, Rows
from ..storages import DictStorage, Storage, TensorStorage, VideoStorage
from ._base import Batch
from ._episodes import Episodes
from ._plan import Finish, Origin, ReadPlan, Write


class StorageBatch(Batch):
    """The rows that `storage` holds now, as one episode or as episodes of these lengths."""

    _later: Mapping[KeyPath, Storage] = {}
    _stamp: Callable[[], object] | None = None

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
        if not isinstance(episode_lengths, Episodes):
            episode_lengths = Episodes(to_host(episode_lengths))
        self._storage, self._episodes = storage, episode_lengths
        if len(self) != count:
            raise ValueError(f"the episode lengths add up to {len(self)}, but there are {count} rows")
        self.space, self.metadata = storage.space, {}
        self._reads_in_bulk = storage.backend.name == "numpy"
        unchanged = backend is None and device is None
        self.backend = storage.backend if unchanged else get_backend(backend or storage.backend.name, device)

    @property
    def episodes(self) -> Episodes:
        return self._episodes

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        return plan.add(self._storage, request)

    def _one_step_on(self, paths: Collection[KeyPath]) -> Batch | None:
        if not paths or not all(path in self._later for path in paths):
            return None
        storage = DictStorage._of(self.space.with_only(paths), {path: self._later[path] for path in paths})
        return StorageBatch(storage, self._episodes, backend=self.backend)

    def _scaled(self, path: KeyPath, size: tuple[int, int]) -> Batch | None:
        part = self._storage._parts.get(path) if isinstance(self._storage, DictStorage) else self._storage
        if not isinstance(part, VideoStorage) or not path or part.space.shape[2:] != (3,):
            return None
        video = part._scaled(size)
        return StorageBatch(DictStorage._of(self.space.with_leaves({path: video.space}), {path: video}), self._episodes)

    def _provenance(self) -> object:
        return self._stamp and self._stamp()

    def _origin(self, path: KeyPath, rows: Rows) -> Origin:
        return self._storage._origin(path, rows)

    def _route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        return [Write(self._storage, rows, leaves)]


def from_arrays(tree: Tree, episode_lengths: Any = None) -> Batch:
    """A Batch over a tree of arrays of any framework, stacked on axis 0. They are not copied."""
    space = infer_space(tree, batched=True)
    parts = {path: TensorStorage(array, space.leaves[path]) for path, array in space.split(tree).items()}
    return StorageBatch(parts[()] if () in parts else DictStorage._of(space, parts), episode_lengths)
