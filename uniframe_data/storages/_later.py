"""The values one step on, for keys that have a value after each episode's last step."""

from collections.abc import Callable

import numpy as np

from uniframe_interface.arrays import Host, KeyPath

from ..common import Parts, Rows
from ._base import Storage


class LaterStorage(Storage):
    """One leaf of `storage`, a step later. `last(episodes)` gives the value after the end of each of these episodes."""

    def __init__(self, storage: Storage, path: KeyPath, episodes: Parts, last: Callable[[Rows], Host]) -> None:
        self.space = storage.space.leaves[path]
        self._storage = storage
        self._path = path
        self._episodes = episodes
        self._last = last

    def __len__(self) -> int:
        return self._episodes.total

    def read(self, rows: Rows) -> Host:
        episodes = self._episodes.find(rows)
        is_last = rows + 1 == self._episodes.ends[episodes]
        values = self._storage.read_leaves({self._path: np.where(is_last, rows, rows + 1)})[self._path]
        if is_last.any():
            values[is_last] = self._last(episodes[is_last])
        return values
