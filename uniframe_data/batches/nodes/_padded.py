"""Pads the rows of different robots to one space, so that they combine."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from uniframe_interface import BoxSpace, Cast, DictSpace, FillMissing
from uniframe_interface.arrays import KeyPath, describe_key
from uniframe_interface.spaces import LeafSpace, NumericSpace, nest
from uniframe_interface.transforms import is_picture

from ...common import Rows
from ._assembled import AssembledNode, Source
from ._derived import INTEGER, Added, with_keys
from ._node import Node
from ._transformed import mapped
from ._view import selected

_MASKS = "is_present"


def _widest(path: KeyPath, leaves: dict[int, LeafSpace]) -> LeafSpace:
    """A space that holds the leaf of each source, by its number."""
    first, *others = leaves.values()
    if all(leaf == first for leaf in others):
        return first
    shapes = [leaf.shape for leaf in leaves.values()]
    are_numbers = all(isinstance(leaf, NumericSpace) for leaf in leaves.values())
    are_pictures = any(map(is_picture, leaves.values()))
    kinds = {leaf.dtype if are_pictures else leaf.dtype.kind for leaf in leaves.values()}
    can_pad = len(set(map(len, shapes))) == 1 and len(first.shape) <= 2
    if not are_numbers or len(kinds) > 1 or not (len(set(shapes)) == 1 or can_pad):
        listed = ", ".join(f"{leaf.summary()} in source {number}" for number, leaf in leaves.items())
        advice = "Resize(size, pad=True)" if are_pictures and len(set(shapes)) > 1 else "Cast, or Rename"
        raise ValueError(f"cannot pad {describe_key(path)} to one shape and dtype: it is {listed}; map {advice} first")
    shape = tuple(map(max, zip(*shapes, strict=True)))
    dtype = np.result_type(*(leaf.dtype for leaf in leaves.values()))
    return BoxSpace(None, None, shape, dtype, kind=getattr(first, "kind", None))


def _constant(number: int, rows: Rows, _: None) -> Rows:
    return np.full(len(rows), number)


def _own_rows(rows: Rows, _: None) -> Rows:
    return rows.copy()


def _own_leaves(node: Node) -> dict[KeyPath, LeafSpace]:
    """All but the masks of a FillMissing that the source has been through already."""
    return {path: leaf for path, leaf in node.space.leaves.items() if path[0] != _MASKS or len(path) == 1}


def _filled(node: Node, targets: dict[KeyPath, LeafSpace]) -> Node:
    """A mask that the source has already stays in force, and is padded as its key is."""
    earlier = [path for path in node.space.leaves if path not in _own_leaves(node)]
    filled = mapped(selected(node, _own_leaves(node)), FillMissing(nest(targets), _MASKS, windows=True), None)
    sources = {path: Source(filled, path) for path in filled.space.leaves}
    for path in (path for path in earlier if path in sources):
        mask = filled.space.leaves[path]
        if len(mask.shape) != len(node.space.leaves[path].shape):
            raise ValueError(f"{describe_key(path)} needs a flag for each entry; use FillMissing(..., windows=True)")
        widened = mapped(selected(node, [path]), FillMissing(nest({path: mask}), "unused", windows=True), None)
        sources[path] = Source(widened, path)
    return AssembledNode(filled, filled.space, sources) if earlier else filled


def padded_alike(sources: Sequence[Node]) -> list[Node]:
    """Each source with all the keys of all, masks of what it really has, its number, and its own row numbers."""
    by_path: dict[KeyPath, dict[int, LeafSpace]] = {}
    for number, source in enumerate(sources):
        if not isinstance(source.space, DictSpace):
            raise TypeError(f"only rows that are dicts can be padded, but those of source {number} are {source.space}")
        for path, leaf in _own_leaves(source).items():
            by_path.setdefault(path, {})[number] = leaf
    targets = {path: _widest(path, leaves) for path, leaves in by_path.items()}
    for path in targets:
        outer = next((path[:depth] for depth in range(len(path)) if path[:depth] in targets), None)
        if outer is not None:
            raise ValueError(f"cannot combine: {describe_key(outer)} is an array in one source and a dict in another")

    padded = []
    for number, node in enumerate(sources):
        for path, leaf in _own_leaves(sources[number]).items():
            if leaf.dtype != targets[path].dtype:
                node = mapped(node, Cast(targets[path].dtype), [path])
        labels: dict[str, Added] = {
            "source": (INTEGER, None, partial(_constant, number)),
            "source_row": (INTEGER, None, _own_rows),
        }
        padded.append(with_keys(_filled(node, targets), labels))
    return padded
