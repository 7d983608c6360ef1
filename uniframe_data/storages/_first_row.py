"""The space that a writer or a buffer takes from the first rows that it is given."""

from collections.abc import Iterator, Mapping

import numpy as np

from uniframe_interface import BoxSpace, DictSpace, ObjectSpace, Space, TupleSpace
from uniframe_interface.arrays import KeyPath, Tree, as_dict, find_nodes
from uniframe_interface.backends import framework_of
from uniframe_interface.spaces import infer_at

from ._object import ObjectStorage
from ._spec import Choices, as_specs


def leaf_paths(tree: Tree, prefix: KeyPath = ()) -> Iterator[KeyPath]:
    if isinstance(tree, Mapping):
        tree = as_dict(tree)
    if isinstance(tree, Mapping | tuple) and tree:
        for name, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaf_paths(child, (*prefix, str(name)))
    else:
        yield prefix


def space_of_first(rows: Tree, axes: int, choices: Choices, reward: str = "reward") -> Space:
    """As `infer_space`, without `axes` leading axes. What goes to the object storage is not looked into.

    A Python number under `reward` is float32: environments often return the integer 0 first.
    """
    if not isinstance(rows, Mapping):
        raise TypeError(f"a row is a dict, got {rows!r:.60}")
    patterns = [pattern for pattern, spec in as_specs(choices).items() if spec.storage is ObjectStorage]
    opaque = {node for pattern in patterns for node in find_nodes(leaf_paths(rows), pattern)}

    def infer(value: Tree, path: KeyPath) -> Space:
        if path in opaque and path:
            return ObjectSpace()
        if isinstance(value, Mapping):
            value = as_dict(value)
            if path and not value:
                raise ValueError(f"key {'/'.join(path)!r} is an empty dict, which would not be stored; leave it out")
            return DictSpace({name: infer(child, (*path, str(name))) for name, child in value.items()})
        if isinstance(value, tuple):
            return TupleSpace(infer(child, (*path, str(position))) for position, child in enumerate(value))
        if () in opaque:
            return ObjectSpace()
        space = infer_at(value, axes, path)
        if path[-1] == reward and isinstance(space, BoxSpace) and framework_of(value) is None:
            return BoxSpace(None, None, space.shape, np.float32)
        return space

    return infer(rows, ())
