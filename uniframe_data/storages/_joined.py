"""Storages of one key, end to end."""

from collections.abc import Sequence

from uniframe_interface.arrays import Host, KeyPath, empty
from uniframe_interface.spaces import LeafSpace

from ..common import Parts, Rows
from ._base import Storage


class JoinedStorage(Storage):
    """The rows of several storages of one leaf, end to end."""

    space: LeafSpace

    def __init__(self, storages: Sequence[Storage], space: LeafSpace) -> None:
        self.space = space
        self.storages = list(storages)
        self._parts = Parts(list(map(len, storages)))

    def __len__(self) -> int:
        return self._parts.total

    def read(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        for part, positions, local in self._parts.split(rows):
            out[positions] = self.storages[part].read(local)
        return out

    def origin_of(self, path: KeyPath, rows: Rows) -> tuple[Storage, Rows] | None:
        (part, _, local), *others = self._parts.split(rows)
        return None if others else self.storages[part].origin_of(path, local)
