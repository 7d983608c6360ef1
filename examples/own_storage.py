import os

import numpy as np

import uniframe_data as ud
import uniframe_interface as ui


class NpzStorage(ud.Storage):
    """A storage of your own, which keeps its rows in one `.npz` file. It serves a dataset and a replay buffer."""

    def __init__(self, path, array):
        self.path = path
        self.array = array
        self.space = ui.infer_space(array, batched=True)

    @classmethod
    def create(cls, space, path):
        return cls(path, np.empty((0, *space.shape), space.dtype))

    @classmethod
    def load(cls, path):
        return cls(path, np.load(path)["rows"])

    def __len__(self):
        return len(self.array)

    def read(self, rows):
        return self.array[rows]

    def append(self, rows):
        self.array = np.concatenate([self.array, rows], casting="no")

    def flush(self):
        np.savez_compressed(f"{self.path}.new.npz", rows=self.array)
        os.replace(f"{self.path}.new.npz", self.path)  # A crash leaves the old file or the new one, whole.


ud.register_storage("npz", NpzStorage)
