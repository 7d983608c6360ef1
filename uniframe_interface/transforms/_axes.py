"""The leading axes of what a transform is given: none for one observation, one for a batch, more for chunks."""

import math
from collections.abc import Callable
from typing import Any

from ..arrays import Array, Tree, as_dtype, map_tree, object_array, tree_leaves
from ..backends import framework_of
from ..spaces import LeafSpace, RaggedSpace, Space, as_array


def _is_one_ragged_row(values: Any, leaf: LeafSpace) -> bool:
    """Such a row is an array of numbers, whose first axis is its length and no batch axis."""
    if not isinstance(leaf, RaggedSpace) or leaf.shape or framework_of(values) is None:
        return False
    return not as_dtype(values.dtype).hasobject and values.ndim == len(leaf.element.shape) + 1


def leading_shape(values: Array, leaf: LeafSpace) -> tuple[int, ...]:
    shape = () if _is_one_ragged_row(values, leaf) else as_array(values).shape
    return tuple(shape[: max(0, len(shape) - len(leaf.shape))])


def share_a_first_axis(rows: Tree) -> bool:
    lengths = {tuple(as_array(leaf).shape[:1]) for leaf in tree_leaves(rows)}
    return len(lengths) <= 1 and () not in lengths


def as_batch_of_one(row: Tree, space: Space | None = None) -> Tree:
    if space is None:
        return map_tree(lambda leaf: as_array(leaf)[None], row)
    leaves = space.split(row)
    for path, value in leaves.items():
        leaves[path] = object_array([value]) if _is_one_ragged_row(value, space.leaves[path]) else as_array(value)[None]
    return space.assemble(leaves)


def only_row(rows: Tree) -> Tree:
    return map_tree(lambda leaf: leaf[0], rows)


def on_one_axis(function: Callable[[Tree], Tree], rows: Tree, leading: tuple[int, ...]) -> Tree:
    """Calls a function of one leading axis on rows whose leading axes have this shape, of one axis or more."""
    if len(leading) == 1:
        return function(rows)

    def merged(leaf: Any) -> Array:
        return leaf.reshape((math.prod(leading), *leaf.shape[len(leading) :]))

    return map_tree(lambda leaf: leaf.reshape((*leading, *leaf.shape[1:])), function(map_tree(merged, rows)))
