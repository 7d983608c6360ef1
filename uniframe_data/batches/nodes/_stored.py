"""The node that reads straight from a storage."""

import functools
from collections.abc import Callable, Collection, Mapping

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import KeyPath, Leaves, describe_key

from ...common import Request, Rows
from ...storages import DictStorage, Storage, VideoStorage
from ._episodes import Episodes
from ._node import Node, Write
from ._plan import Finish, Origin, ReadPlan


class StorageNode(Node):
    """The rows of a storage, grouped in episodes."""

    later: Mapping[KeyPath, Storage] = {}
    """Each row's next value, for the leaves that the source holds once more than it has steps."""
    stamp: Callable[[], object] | None = None
    """Gives the `provenance` of the source's files."""

    def __init__(self, storage: Storage, episodes: Episodes, backend: ComputeBackend | None = None) -> None:
        super().__init__(storage.space, backend or storage.backend, {})
        self.storage = storage
        self.reads_in_bulk = storage.backend.name == "numpy"
        self.computes_in_backend = not self.reads_in_bulk
        self._episodes = episodes

    @property
    def episodes(self) -> Episodes:
        return self._episodes

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return plan.add(self.storage, request)

    def origin(self, path: KeyPath, rows: Rows) -> Origin:
        return self.storage.origin_of(path, rows)

    def route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        for path in leaves:
            if not self.storage.can_overwrite_leaf(path):
                raise TypeError(f"{describe_key(path)} is in a storage that cannot be overwritten")
        return [functools.partial(self.storage.write_leaves, rows, leaves)]

    def next_values(self, paths: Collection[KeyPath]) -> Node | None:
        if not paths or not all(path in self.later for path in paths):
            return None
        storage = DictStorage.from_parts(self.space.with_only(paths), {path: self.later[path] for path in paths})
        return StorageNode(storage, self._episodes, self.backend)

    def scaled(self, path: KeyPath, size: tuple[int, int]) -> Node | None:
        part = self.storage.parts_by_path.get(path) if isinstance(self.storage, DictStorage) else self.storage
        if not isinstance(part, VideoStorage) or not path or part.space.shape[2:] != (3,):
            return None
        video = part.scaled_to(size)
        if video is None:
            return None
        space = self.space.with_leaves({path: video.space})
        return StorageNode(DictStorage.from_parts(space, {path: video}), self._episodes)

    def provenance(self) -> object:
        return self.stamp and self.stamp()
