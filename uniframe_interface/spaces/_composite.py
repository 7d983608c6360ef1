"""Spaces made of other spaces."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from ..arrays import KeyPath, Leaves, Pattern, Tree, as_dict, describe_key, is_under, path_text
from ._base import LeafSpace, Space


class CompositeSpace(Space):
    """Named children. Those of a tuple are named "0", "1" and so on in paths."""

    def __init__(self, children: Mapping[str, Space]) -> None:
        self._children = dict(children)
        self._layouts: dict[KeyPath, list[tuple[str, KeyPath, Space | None]]] = {}
        for name, child in self._children.items():
            if not isinstance(name, str):
                raise TypeError(f"keys must be strings, got {name!r}")
            if not isinstance(child, Space):
                raise TypeError(f"{name!r} must be a Space, got {child!r:.60}")

    @property
    def children(self) -> Mapping[str, Space]:
        """The spaces one level down, by name. A tuple's names are "0", "1" and so on."""
        return self._children

    def __len__(self) -> int:
        return len(self._children)

    def _find_leaves(self) -> dict[KeyPath, LeafSpace]:
        return {(name, *path): leaf for name, child in self._children.items() for path, leaf in child.leaves.items()}

    def with_leaves(self, leaves: Mapping[KeyPath, Space], prefix: KeyPath = ()) -> Space:
        kept = {
            name: child.with_leaves(leaves, (*prefix, name))
            for name, child in self._children.items()
            if any((*prefix, name, *path) in leaves for path in child.leaves)
        }
        # Part of a tuple becomes a dict, so that the paths of what is left do not change.
        whole_tuple = isinstance(self, TupleSpace) and len(kept) == len(self)
        return TupleSpace(kept.values()) if whole_tuple else DictSpace(kept)

    def _split_children(self, values: Mapping[str, Tree], prefix: KeyPath) -> Leaves:
        leaves: Leaves = {}
        for name, child in self._children.items():
            leaves.update(child.split(values[name], (*prefix, name)))
        return leaves


class DictSpace(CompositeSpace, tag="dict"):
    """A dict of spaces. `space["obs/cam"]` reaches into nested ones.

    Args:
        children: The space of each key. Their order is kept.

    Raises:
        KeyError: If it is asked for a key that it does not have.

    Examples:
        >>> space = ui.DictSpace({"obs": ui.DictSpace({"joints": ui.BoxSpace(shape=(7,))})})
        >>> space["obs/joints"].shape
        (7,)
    """

    def __getitem__(self, path: Pattern) -> Any:
        if isinstance(path, str) and path in self._children:
            return self._children[path]
        node: Space = self
        for name in path.split("/") if isinstance(path, str) else path:
            if not isinstance(node, CompositeSpace) or name not in node.children:
                raise KeyError(f"no key {path!r}; the keys are {[path_text(leaf) for leaf in self.leaves]}")
            node = node.children[name]
        return node

    def __iter__(self) -> Iterator[str]:
        return iter(self._children)

    def __contains__(self, value: Tree) -> bool:
        """For a string, whether it names a key; otherwise `contains`."""
        if isinstance(value, str):
            return value in self._children or any(is_under(leaf, tuple(value.split("/"))) for leaf in self.leaves)
        return self.contains(value)

    def keys(self) -> KeysView[str]:
        """The names at this level."""
        return self._children.keys()

    def values(self) -> ValuesView[Space]:
        """The space under each name."""
        return self._children.values()

    def items(self) -> ItemsView[str, Space]:
        """Each name, with its space."""
        return self._children.items()

    def assemble(self, leaves: Leaves, prefix: KeyPath = ()) -> Tree:
        layout = self._layouts.get(prefix)
        if layout is None:
            children = self._children.items()
            layout = [(name, (*prefix, name), None if isinstance(c, LeafSpace) else c) for name, c in children]
            self._layouts[prefix] = layout
        return {name: leaves[path] if child is None else child.assemble(leaves, path) for name, path, child in layout}

    def split(self, value: Tree, prefix: KeyPath = ()) -> Leaves:
        if type(value) is not dict:
            if not isinstance(value, Mapping):
                raise ValueError(f"{describe_key(prefix)} must be a dict with the keys {list(self)}, got {value!r:.60}")
            value = as_dict(value)
        if value.keys() != self._children.keys():
            missing = [path_text((*prefix, name)) for name in self if name not in value]
            extra = [path_text((*prefix, str(name))) for name in value if name not in self._children]
            faults = [f"{fault} keys {keys}" for fault, keys in (("missing", missing), ("unexpected", extra)) if keys]
            raise ValueError(" and ".join(faults))
        return self._split_children(value, prefix)

    def _fields(self) -> dict[str, Any]:
        return {"spaces": {name: child.to_json() for name, child in self.items()}}

    @classmethod
    def from_json_fields(cls, fields: dict[str, Any]) -> Space:
        return cls({name: Space.from_json(child) for name, child in fields["spaces"].items()})

    def __repr__(self) -> str:
        return f"DictSpace({self._children!r})"


class TupleSpace(CompositeSpace, tag="tuple"):
    """A tuple of spaces.

    Args:
        spaces: The space of each entry.

    Examples:
        >>> ui.TupleSpace([ui.DiscreteSpace(2), ui.TextSpace()]).contains((1, "left"))
        True
    """

    def __init__(self, spaces: Iterable[Space]) -> None:
        super().__init__({str(position): space for position, space in enumerate(spaces)})

    def __getitem__(self, position: int) -> Any:
        return tuple(self)[position]

    def __iter__(self) -> Iterator[Space]:
        return iter(self._children.values())

    def assemble(self, leaves: Leaves, prefix: KeyPath = ()) -> Tree:
        return tuple(child.assemble(leaves, (*prefix, name)) for name, child in self._children.items())

    def split(self, value: Tree, prefix: KeyPath = ()) -> Leaves:
        if not isinstance(value, tuple | list) or len(value) != len(self):
            raise ValueError(f"{describe_key(prefix)} must be a tuple of {len(self)}, got {value!r:.60}")
        return self._split_children(dict(zip(self._children, value, strict=True)), prefix)

    def _fields(self) -> dict[str, Any]:
        return {"spaces": [child.to_json() for child in self]}

    @classmethod
    def from_json_fields(cls, fields: dict[str, Any]) -> Space:
        return cls(map(Space.from_json, fields["spaces"]))

    def __repr__(self) -> str:
        return f"TupleSpace({list(self)!r})"


def nest(leaves: Mapping[KeyPath, Space]) -> Space:
    """The DictSpace that has these spaces at these paths."""
    if () in leaves:
        return leaves[()]
    groups: dict[str, dict[KeyPath, Space]] = {}
    for path, space in leaves.items():
        groups.setdefault(path[0], {})[path[1:]] = space
    return DictSpace({name: nest(group) for name, group in groups.items()})


def merge(first: Space, second: Space, prefix: KeyPath = ()) -> Space:
    """The keys of both spaces. A key that both have is a ValueError."""
    if not isinstance(first, CompositeSpace) or not isinstance(second, CompositeSpace):
        raise ValueError(f"{describe_key(prefix)} is there already")
    children = dict(first.children)
    for name, child in second.children.items():
        children[name] = merge(children[name], child, (*prefix, name)) if name in children else child
    return DictSpace(children)


def beside(whole: Space, given: Space, made: Space) -> Space:
    """`whole`, in which its part `given` has become `made`."""
    others = [path for path in whole.leaves if path not in given.leaves]
    if not others:
        return made
    try:
        merged = merge(whole.with_only(others), made)
    except ValueError as error:
        raise ValueError(f"with keys=, the function must return a dict that hides no other key: {error}") from None
    # Where the keys are the same as before, their order and any tuples stay as they were.
    return whole.with_leaves(merged.leaves) if merged.leaves.keys() == whole.leaves.keys() else merged
