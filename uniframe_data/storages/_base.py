"""The interface that every storage implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree
from uniframe_interface.backends import NUMPY

from ..common import Request, Rows, map_shared
from ..files import PathLike
from ._column import Column
from ._persist import load_storage
from ._spec import NAMES, StorageSpec, is_built_in


class Storage(ABC):
    """Rows of one `space`, by position. Read one through `StorageBatch`, which checks indices.

    A storage of your own needs `space`, `__len__` and `read`. To be written by a DatasetWriter it also needs
    `create`, `append`, `flush` and `load`, and a name from `register_storage`. The other methods have defaults.

    Examples:
        >>> class Squares(ud.Storage):
        ...     space = ui.BoxSpace(0, None, (), "int64")
        ...     def __len__(self):
        ...         return 100
        ...     def read(self, rows):
        ...         return rows**2
        >>> ud.StorageBatch(Squares())[[2, 3]].tolist()
        [4, 9]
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
        return load_storage(cls, path, allow_pickle, hwaccel)

    @classmethod
    def spec(cls, **options: Any) -> StorageSpec:
        """This class with options of its `create`, as a choice for a DatasetWriter or a ReplayBuffer."""
        return StorageSpec(cls, options)

    def append(self, rows: Tree) -> None:
        """Adds rows that are stacked on axis 0. They can be read at once. Bad rows are refused, and nothing changes."""
        raise TypeError(f"this {type(self).__name__} is read-only")

    def flush(self) -> None:  # noqa: B027
        """Makes the rows durable, so that `load` finds them."""

    def read_leaves(self, request: Request) -> Leaves:
        """Reads other rows for each leaf path. Override it if a leaf can be read without the others."""
        if () in request:
            return {(): self.read(request[()])}
        trees = map_shared(lambda rows: self.space.split(self.read(rows)), request)
        return {path: leaves[path] for path, leaves in trees.items()}

    def can_overwrite_leaf(self, path: KeyPath) -> bool:
        """Whether `write_leaves` works for this leaf."""
        return self.can_overwrite

    def write_leaves(self, rows: Rows, leaves: Leaves) -> None:
        """Overwrites some of the leaves of these rows."""
        if len(leaves) < len(self.space.leaves):
            leaves = self.space.split(self.read(rows)) | leaves
        self.write(rows, self.space.assemble(leaves))

    def prepare_append(self, leaves: Leaves) -> Callable[[], None]:
        """Refuses rows without changing anything, or returns a function that appends them.

        A DictStorage prepares all its keys before it appends to any.
        """
        if type(self).append is Storage.append:
            raise TypeError(f"this {type(self).__name__} is read-only")
        return lambda: self.append(self.space.assemble(leaves))

    def origin_of(self, path: KeyPath, rows: Rows) -> "tuple[Storage, Rows] | None":
        """The storage of one leaf that holds these rows just as they are read, and its own numbers for them."""
        return None if path else (self, rows)

    def count_stored_bytes(self, rows: Rows) -> int:
        """About how much room these rows take."""
        return len(rows) * sum(leaf.row_bytes for leaf in self.space.leaves.values())

    def equivalent_spec(self) -> str | StorageSpec:
        """The storage that a conversion should choose, to keep these rows exactly and about as small as they are."""
        return "tensor"

    def copy_to_memory(self, rows: Rows) -> "Storage | None":
        """A copy of these rows in their own encoding, if that can be kept. `Batch.cache` asks for it."""
        return None

    @property
    def stored_column(self) -> Column | None:
        """The part that holds the encoded rows of a built-in storage. It is for uniframe's own use."""
        return None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not _is_ours(cls):
            _route_shortcuts_through_overrides(cls)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows of {self.space})"


# For each method that users override, the members through which a built-in storage would get round the override.
_SHORTCUTS = {
    "read": ("read_leaves", "origin_of", "copy_to_memory", "stored_column"),
    "append": ("prepare_append", "stored_column"),
    "write": ("write_leaves", "stored_column"),
    "can_overwrite": ("can_overwrite_leaf", "stored_column"),
}


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("uniframe_data.")


def _is_overridden(cls: type, name: str) -> bool:
    return not _is_ours(next(base for base in cls.__mro__ if name in vars(base)))


def has_overrides(storage: Storage) -> bool:
    """Whether a class of the user's has its own way to read or write the rows."""
    cls = type(storage)
    return not _is_ours(cls) and any(_is_overridden(cls, method) for method in _SHORTCUTS)


def _no_origin(self: Storage, path: KeyPath, rows: Rows) -> None:
    """What is stored is not what is read, so it must not be copied."""


def _route_shortcuts_through_overrides(cls: type[Storage]) -> None:
    """Makes a user's subclass of a built-in storage use its own `read`, `append` and `write` on every path."""
    if not any(_is_ours(base) for base in cls.__mro__ if base is not Storage):
        return
    for method, shortcuts in _SHORTCUTS.items():
        for name in shortcuts:
            if _is_overridden(cls, method) and not _is_overridden(cls, name):
                setattr(cls, name, _no_origin if name == "origin_of" else vars(Storage)[name])


def register_storage(name: str, storage: type[Storage]) -> None:
    """Lets a name stand for a storage class of your own.

    A dataset records only the name, so a program that opens it must register the class too.

    Args:
        name: The name to use in `storage=`.
        storage: A subclass of Storage that has `create`, `append`, `flush` and `load`.

    Raises:
        ValueError: If the name is that of a built-in storage.
        TypeError: If the class is no Storage.

    Examples:
        >>> class Mine(ud.CompressedStorage):
        ...     pass
        >>> ud.register_storage("mine", Mine)
        >>> with ud.DatasetWriter("recording", storage={"obs": "mine"}) as writer:
        ...     writer.add({"obs": np.zeros(4)})
    """
    if not (isinstance(storage, type) and issubclass(storage, Storage)):
        raise TypeError(f"expected a subclass of Storage, got {storage!r}")
    if name in NAMES and is_built_in(NAMES[name]):
        raise ValueError(f"{name!r} is the name of a built-in storage")
    NAMES[name] = storage
