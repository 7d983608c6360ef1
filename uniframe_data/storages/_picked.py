"""Keys whose rows lie in another order, or along two axes, in the storage below."""

import math
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface.arrays import Host, KeyPath, empty

from ..common import Parts, Rows, UnknownFormatError, spans
from ._base import Storage
from ._resident import FileStorage


class PickedStorage(Storage):
    """For each episode, `lengths[i]` rows of `storage` that begin at `starts[i]` and are `stride` apart."""

    def __init__(self, storage: Storage, starts: Rows, lengths: Rows, stride: int = 1) -> None:
        self.space = storage.space
        self.source = storage
        self._episodes = Parts(lengths)
        self._shifts = starts - self._episodes.starts * stride
        self._stride = stride

    def __len__(self) -> int:
        return self._episodes.total

    def _stored_rows(self, rows: Rows) -> Rows:
        return rows * self._stride + self._shifts[self._episodes.find(rows)]

    def read(self, rows: Rows) -> Any:
        return self.source.read(self._stored_rows(rows))

    def origin_of(self, path: KeyPath, rows: Rows) -> tuple[Storage, Rows] | None:
        return self.source.origin_of(path, self._stored_rows(rows))


class UnfoldedStorage(FileStorage):
    """A storage whose every row holds several steps along its first axis, with one step in each row."""

    def __init__(self, storage: Storage) -> None:
        folded = storage.space
        if not isinstance(folded, BoxSpace | TextSpace) or not folded.shape:
            raise UnknownFormatError(f"its rows, which are {folded}, cannot be parted into steps")
        self._storage = storage
        self._width = folded.shape[0]
        shape = folded.shape[1:]
        space = TextSpace(shape) if isinstance(folded, TextSpace) else BoxSpace(None, None, shape, folded.dtype)
        super().__init__(space, math.prod((len(storage), self._width)))

    def _read_files(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        outer, inner = np.divmod(rows, self._width)
        distinct, places = np.unique(outer, return_inverse=True)
        # A stored row may be a whole episode, so only a few are held at a time.
        for span in spans(0, len(distinct), self._storage.space):
            values: Any = self._storage.read(distinct[span])
            wanted = np.flatnonzero((places >= span[0]) & (places <= span[-1]))
            out[wanted] = values[places[wanted] - span[0], inner[wanted]]
        return out


class LastStepFlag(Storage):
    """A flag that is set on the last step of the episodes for which `is_set` holds."""

    def __init__(self, is_set: Any, lengths: Any) -> None:
        self.space = BoxSpace(None, None, (), bool)
        self._is_set = np.asarray(is_set, bool)
        self._episodes = Parts(lengths)

    def __len__(self) -> int:
        return self._episodes.total

    def read(self, rows: Rows) -> Host:
        episodes = self._episodes.find(rows)
        return self._is_set[episodes] & (rows + 1 == self._episodes.ends[episodes])
