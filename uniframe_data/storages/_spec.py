"""Choosing a storage: by name or by spec, for each path of a space."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast
from weakref import WeakValueDictionary

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, is_under, match_nodes, path_text
from uniframe_interface.spaces import CompositeSpace

from ._column import Column


class Medium(NamedTuple):
    """A built-in kind of storage. `new_column` takes a folder, a space, options and a state."""

    storage: Any
    new_column: Callable[..., Column]
    takes_trees: bool = False
    needs_files: bool = False


MEDIA: dict[str, Medium] = {}  # By the kind that a manifest records.
NAMES: dict[str, Any] = {}  # The classes that can be chosen by name: the built-in ones, and those that users register.
_UNREGISTERED: "WeakValueDictionary[str, Any]" = WeakValueDictionary()  # The class that last went by each full name.


def storage_names() -> Mapping[str, Any]:
    """The class that each name stands for."""
    return NAMES


def built_in_base(storage: type) -> str | None:
    """The name of the built-in storage that a class is, or derives from."""
    kinds = {medium.storage: kind for kind, medium in MEDIA.items() if kind in NAMES}
    return next((kinds[base] for base in storage.__mro__ if base in kinds), None)


def is_built_in(storage: type) -> bool:
    return any(storage is medium.storage for medium in MEDIA.values())


def _full_name(storage: type) -> str:
    return f"{storage.__module__}.{storage.__qualname__}"


def _subclasses(storage: type) -> Iterator[type]:
    children: list[type] = storage.__subclasses__()
    for child in children:
        yield child
        yield from _subclasses(child)


def find_storage(name: str) -> Any | None:
    """The class that was registered under this name, or the subclass of a built-in one whose full name it is."""
    found = NAMES.get(name) or _UNREGISTERED.get(name)
    if found is not None:
        return found
    derived = (child for medium in MEDIA.values() for child in _subclasses(medium.storage))
    return next((child for child in derived if _full_name(child) == name), None)


_signature = functools.lru_cache(64)(inspect.signature)  # A new buffer makes a spec for each of its keys.


@dataclass(frozen=True)
class StorageSpec:
    """A kind of storage with its options, as `Storage.spec` gives it."""

    storage: Any  # A subclass of Storage.
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        try:
            _signature(self.storage.create).bind(None, None, **self.options)
        except TypeError as error:
            raise TypeError(f"{self.storage.__name__}: {error}; the options are {list(self.parameters)}") from None

    @property
    def parameters(self) -> dict[str, Any]:
        """Each option of the class, with its default."""
        listed = list(_signature(self.storage.create).parameters.values())[2:]
        return {entry.name: entry.default for entry in listed if entry.kind != entry.VAR_KEYWORD}

    @property
    def name(self) -> str:
        """What a manifest records. A subclass of a built-in storage that was not registered goes by its full name."""
        for name, storage in NAMES.items():
            if storage is self.storage:
                return name
        if built_in_base(self.storage) is None:
            raise ValueError(f"give {self.storage.__name__} a name first, with register_storage")
        _UNREGISTERED[_full_name(self.storage)] = self.storage
        return _full_name(self.storage)

    @property
    def is_built_in(self) -> bool:
        return is_built_in(self.storage)

    @property
    def derives_from_built_in(self) -> bool:
        """Whether the class is a built-in one, or a subclass of one."""
        return built_in_base(self.storage) is not None

    @property
    def takes_trees(self) -> bool:
        """Whether one storage of this kind holds a whole subtree."""
        base = built_in_base(self.storage)
        return base is not None and MEDIA[base].takes_trees

    def create(self, space: Space, path: Any = None) -> Any:
        """A new storage of this kind."""
        return self.storage.create(space, path, **self.options)


Choice: TypeAlias = str | StorageSpec | type
Choices: TypeAlias = Choice | Mapping[Any, Choice] | None


def as_spec(choice: Choice) -> StorageSpec:
    if isinstance(choice, StorageSpec):
        return choice
    if isinstance(choice, type) and hasattr(choice, "read_leaves"):
        return cast(Any, choice).spec()
    if not isinstance(choice, str):
        raise TypeError(f"a storage is chosen by name or by Class.spec(...), not {choice!r:.60}")
    return storage_named(choice).spec()


def storage_named(name: str) -> Any:
    storage = find_storage(name)
    if storage is None:
        raise ValueError(f"unknown storage {name!r}; the names are {sorted(NAMES)}")
    return storage


def as_specs(choices: Choices) -> dict[Any, StorageSpec]:
    """A spec for each pattern. A single choice is for the root."""
    if isinstance(choices, Mapping):
        return {pattern: as_spec(choice) for pattern, choice in choices.items()}
    return {} if choices is None else {(): as_spec(choices)}


def chosen_nodes(leaves: Iterable[KeyPath], choices: Choices) -> dict[KeyPath, StorageSpec]:
    """The spec of each leaf or subtree that a pattern names. An exact path overrules a pattern with `*`."""
    leaves = list(leaves)
    specs = as_specs(choices)
    found: dict[KeyPath, StorageSpec] = {}
    for is_glob in (True, False):
        level: dict[KeyPath, StorageSpec] = {}
        for pattern, spec in specs.items():
            if ("*" in "".join(pattern)) != is_glob:
                continue
            for node in match_nodes(leaves, pattern):
                if level.setdefault(node, spec) != spec:
                    raise ValueError(f"{path_text(node)!r} is given two storages")
        found |= level
    return found


def assign(space: Space, choices: Choices) -> dict[KeyPath, StorageSpec]:
    """A spec for each leaf: that of the nearest path above it. A storage of trees takes its subtree whole."""
    nodes = chosen_nodes(space.leaves, choices)
    assigned = {}
    for leaf in space.leaves:
        node = max((node for node in nodes if is_under(leaf, node)), key=len, default=None)
        spec = as_spec("tensor") if node is None else nodes[node]
        if node is not None and spec.takes_trees:
            inner = [other for other in nodes if other != node and is_under(other, node)]
            if inner:
                raise ValueError(f"{path_text(inner[0])!r} cannot leave the {spec.name} storage of {path_text(node)!r}")
            assigned[node] = spec
        else:
            assigned[leaf] = spec
    return assigned


def subspace(space: Space, path: KeyPath) -> Space:
    for name in path:
        if not isinstance(space, CompositeSpace):
            raise KeyError(path)
        space = space.children[name]
    return space
