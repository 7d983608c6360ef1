"""The interface that every storage implements."""

from abc import ABC, abstractmethod

import numpy as np

from uniframe_interface import ComputeBackend, Space
from uniframe_interface._trees import KeyPath, Leaves, Tree
from uniframe_interface.backends._lookup import NUMPY

from .._rows import Request, Rows, map_shared


class Storage(ABC):
    """Rows of one `space`, by position. Read one through `StorageBatch`, which checks indices.

    A storage of your own needs `space`, `__len__` and `read`.
    """

    space: Space
    backend: ComputeBackend = NUMPY
    """Where the arrays that `read` returns live."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Rows) -> Tree:
        """New arrays with these rows stacked on axis 0.

        `rows` is an int64 vector of valid rows, in any order, with repeats, perhaps empty. Several threads may call
        this at once.
        """

    @property
    def can_overwrite(self) -> bool:
        """Whether `write` works."""
        return False

    def write(self, rows: Rows, values: Tree) -> None:
        """Overwrites valid, distinct rows with values that have the shapes and dtypes of `space`."""
        raise TypeError(f"this {type(self).__name__} is read-only")

    def _read_leaves(self, request: Request) -> Leaves:
        if () in request:
            return {(): self.read(request[()])}
        trees = map_shared(lambda rows: self.space._split(self.read(rows)), request)
        return {path: leaves[path] for path, leaves in trees.items()}

    def _can_overwrite(self, path: KeyPath) -> bool:
        return self.can_overwrite

    def _write_leaves(self, rows: Rows, leaves: Leaves) -> None:
        if len(leaves) < len(self.space._leaves):
            leaves = self.space._split(self.read(rows)) | leaves
        self.write(rows, self.space._assemble(leaves))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows of {self.space})"


def first_occurrences(rows: Rows) -> tuple[Rows, Rows, Rows]:
    """The distinct rows in ascending order, the position of each, and for every position the one to copy from."""
    distinct, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return distinct, first, first[inverse]


def copy_repeats(out: np.ndarray, origins: Rows) -> None:
    """Fills the positions of repeated rows, so that a costly row is decoded once."""
    for position in np.flatnonzero(origins != np.arange(len(origins))).tolist():
        out[position] = out[origins[position]]
