"""A user's storage that can overwrite, as a saved buffer in `fixtures/format-2.zip` names it."""

import numpy as np

import uniframe_data as ud


class OwnRows(ud.Storage):
    can_overwrite = True

    def __init__(self, space):
        self.space = space
        self.rows = np.zeros((0, *space.shape), space.dtype)

    @classmethod
    def create(cls, space, path=None):
        return cls(space)

    def __len__(self):
        return len(self.rows)

    def read(self, rows):
        return self.rows[rows]

    def append(self, rows):
        self.rows = np.concatenate([self.rows, rows])

    def write(self, rows, values):
        self.rows[rows] = values
