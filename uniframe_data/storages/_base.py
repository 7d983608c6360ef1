"""The interface that every storage implements."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree
from uniframe_interface.backends import NUMPY

from ..common import Request, Rows, map_shared
from ..files import PathLike

if TYPE_CHECKING:
    from ._spec import StorageSpec


class Storage(ABC):
    """Rows of one `space`, by position. Read one through `StorageBatch`, which checks indices.

    A storage of your own needs `space`, `__len__` and `read`. To be written by a DatasetWriter it also needs
    `create`, `append`, `flush` and `load`, and a name from `register_storage`.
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

    @classmethod
    def create(cls, space: Space, path: PathLike | None = None) -> Any:
        """A new, empty storage at `path`. A class takes its options as further keyword arguments."""
        raise TypeError(f"a {cls.__name__} cannot be written")

    @classmethod
    def load(cls, path: PathLike, *, allow_pickle: bool = False, hwaccel: str | None = None) -> Any:
        """The storage that was created at `path`, with the rows of its last `flush`. It can be appended to."""
        from ._persist import load

        return load(cls, path, allow_pickle, hwaccel)

    @classmethod
    def spec(cls, **options: Any) -> "StorageSpec":
        """This class with options of its `create`, as a choice for a DatasetWriter or a ReplayBuffer."""
        from ._spec import StorageSpec

        return StorageSpec(cls, options)

    def append(self, rows: Tree) -> None:
        """Adds rows that are stacked on axis 0. They can be read at once. Bad rows are refused, and nothing changes."""
        raise TypeError(f"this {type(self).__name__} is read-only")

    def flush(self) -> None:  # noqa: B027
        """Makes the rows durable, so that `load` finds them."""

    def _prepare(self, leaves: Leaves) -> Leaves:
        """The first half of `append`, which refuses rows and changes nothing."""
        if type(self).append is Storage.append:
            self.append(leaves)
        return leaves

    def _append_prepared(self, leaves: Leaves) -> None:
        self.append(self.space.assemble(leaves))

    def _origin(self, path: KeyPath, rows: Rows) -> "tuple[Storage, Rows] | None":
        """The storage of one leaf that holds these rows just as they are read, and its rows."""
        return None if path else (self, rows)

    def _stored_bytes(self, rows: Rows) -> int:
        """About how much room these rows take."""
        return len(rows) * sum(leaf.row_bytes for leaf in self.space.leaves.values())

    @property
    def _like(self) -> "str | StorageSpec":
        """The storage that keeps these rows exactly, and about as small as they are."""
        return "tensor"

    def _in_memory(self, rows: Rows) -> "Storage | None":
        """A copy of these rows in their own encoding, if that can be kept."""
        return None

    def _read_leaves(self, request: Request) -> Leaves:
        if () in request:
            return {(): self.read(request[()])}
        trees = map_shared(lambda rows: self.space.split(self.read(rows)), request)
        return {path: leaves[path] for path, leaves in trees.items()}

    def _can_overwrite(self, path: KeyPath) -> bool:
        return self.can_overwrite

    def _write_leaves(self, rows: Rows, leaves: Leaves) -> None:
        if len(leaves) < len(self.space.leaves):
            leaves = self.space.split(self.read(rows)) | leaves
        self.write(rows, self.space.assemble(leaves))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows of {self.space})"


def first_occurrences(rows: Rows) -> tuple[Rows, Rows, Rows]:
    """The distinct rows in ascending order, the position of each, and for every position the one to copy from."""
    distinct, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return distinct, first, first[inverse]


def copy_repeats(out: np.ndarray, origins: Rows) -> None:
    """Fills the positions of repeated rows, so that a costly row is decoded once."""
    repeats = np.flatnonzero(origins != np.arange(len(origins)))
    if out[:1].nbytes < 16384:
        out[repeats] = out[origins[repeats]]
        return
    for position in repeats.tolist():
        out[position] = out[origins[position]]
