"""Choosing a storage: by name or by spec, for each path of a space."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath, is_under, match_nodes, path_text
from uniframe_interface.spaces import CompositeSpace

from ._base import Storage

NAMES: dict[str, type[Storage]] = {}


def register_storage(name: str, storage: type[Storage]) -> None:
    """Lets `name` stand for a class of your own, which needs `create`, `append`, `flush` and `load`.

    A dataset records only the name, so a program that opens it must register the class too.
    """
    if not (isinstance(storage, type) and issubclass(storage, Storage)):
        raise TypeError(f"expected a subclass of Storage, got {storage!r}")
    if name in NAMES and NAMES[name].__module__.startswith("uniframe_data."):
        raise ValueError(f"{name!r} is the name of a built-in storage")
    NAMES[name] = storage


@dataclass(frozen=True)
class StorageSpec:
    """A kind of storage with its options, as `Storage.spec` gives it."""

    storage: type[Storage]
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.storage.create).bind(None, None, **self.options)
        except TypeError as error:
            raise TypeError(f"{self.storage.__name__}: {error}; the options are {list(self.parameters)}") from None

    @property
    def parameters(self) -> dict[str, Any]:
        """Each option of the class, with its default."""
        listed = list(inspect.signature(self.storage.create).parameters.values())[2:]
        return {entry.name: entry.default for entry in listed if entry.kind != entry.VAR_KEYWORD}

    @property
    def name(self) -> str:
        for name, storage in NAMES.items():
            if storage is self.storage:
                return name
        raise ValueError(f"give {self.storage.__name__} a name first, with register_storage")

    @property
    def is_built_in(self) -> bool:
        return self.storage.__module__.startswith("uniframe_data.")


Choice: TypeAlias = str | StorageSpec | type[Storage]
Choices: TypeAlias = Choice | Mapping[Any, Choice] | None


def as_spec(choice: Choice) -> StorageSpec:
    if isinstance(choice, StorageSpec):
        return choice
    if isinstance(choice, type) and issubclass(choice, Storage):
        return choice.spec()
    if not isinstance(choice, str):
        raise TypeError(f"a storage is chosen by name or by Class.spec(...), not {choice!r:.60}")
    return storage_named(choice).spec()


def storage_named(name: str) -> type[Storage]:
    if name not in NAMES:
        raise ValueError(f"unknown storage {name!r}; the names are {sorted(NAMES)}")
    return NAMES[name]


def as_specs(choices: Choices) -> dict[Any, StorageSpec]:
    """A spec for each pattern. A single choice is for the root."""
    if isinstance(choices, Mapping):
        return {pattern: as_spec(choice) for pattern, choice in choices.items()}
    return {} if choices is None else {(): as_spec(choices)}


def chosen_nodes(leaves: Iterable[KeyPath], choices: Choices) -> dict[KeyPath, StorageSpec]:
    """The spec of each leaf or subtree that a pattern names. An exact path overrules a pattern with `*`."""
    leaves, specs = list(leaves), as_specs(choices)
    found: dict[KeyPath, StorageSpec] = {}
    for is_glob in (True, False):
        level: dict[KeyPath, StorageSpec] = {}
        for pattern, spec in specs.items():
            for node in match_nodes(leaves, pattern) if ("*" in "".join(pattern)) == is_glob else ():
                if level.setdefault(node, spec) != spec:
                    raise ValueError(f"{path_text(node)!r} is given two storages")
        found |= level
    return found


def assign(space: Space, choices: Choices) -> dict[KeyPath, StorageSpec]:
    """A spec for each leaf: that of the nearest path above it. A storage of trees takes its subtree whole."""
    from ._kept import KINDS

    nodes, assigned = chosen_nodes(space.leaves, choices), {}
    for leaf in space.leaves:
        node = max((node for node in nodes if is_under(leaf, node)), key=len, default=None)
        spec = as_spec("tensor") if node is None else nodes[node]
        if node is not None and spec.is_built_in and KINDS[spec.name]._takes_trees:
            if inner := [other for other in nodes if other != node and is_under(other, node)]:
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
