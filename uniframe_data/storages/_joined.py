"""Storages of one key, end to end."""

from collections.abc import Sequence

from uniframe_interface._buffers import empty
from uniframe_interface._dtypes import Host
from uniframe_interface._trees import KeyPath
from uniframe_interface.spaces._base import LeafSpace

from .._rows import Parts, Rows
from ._base import Storage


class JoinedStorage(Storage):
    space: LeafSpace

    def __init__(self, storages: Sequence[Storage], space: LeafSpace) -> None:
        self.space, self._storages, self._parts = space, list(storages), Parts(list(map(len, storages)))

    def __len__(self) -> int:
        return self._parts.total

    def read(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        for part, positions, local in self._parts.split(rows):
            out[positions] = self._storages[part].read(local)
        return out

    def _origin(self, path: KeyPath, rows: Rows) -> tuple[Storage, Rows] | None:
        (part, _, local), *others = self._parts.split(rows)
        return None if others else self._storages[part]._origin(path, local)
