"""Storages as users write them."""

from pathlib import Path

import numpy as np

import uniframe_data as ud
import uniframe_interface as ui


class NpyStorage(ud.Storage):
    """A storage as a user would write one."""

    def __init__(self, path):
        self._file, self._rows = Path(path) / "all.npy", np.load(Path(path) / "all.npy")
        self.space = ui.infer_space(self._rows, batched=True)

    @classmethod
    def create(cls, space, path=None):
        Path(path).mkdir(exist_ok=True)
        np.save(Path(path) / "all.npy", np.empty((0, *space.shape), space.dtype))
        return cls(path)

    @classmethod
    def load(cls, path):
        return cls(path)

    def __len__(self):
        return len(self._rows)

    def read(self, rows):
        return self._rows[rows]

    def append(self, rows):
        self._rows = np.concatenate([self._rows, rows])

    def flush(self):
        np.save(self._file.with_name("new.npy"), self._rows)
        self._file.with_name("new.npy").replace(self._file)


class OwnRows(NpyStorage):
    """One that can overwrite. A saved buffer in `fixtures/format-2.zip` names it."""

    can_overwrite = True

    def write(self, rows, values):
        self._rows[rows] = values
