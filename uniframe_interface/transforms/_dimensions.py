"""Transforms of the last axis: the joints of a state or an action."""

import operator

import numpy as np

from ..arrays import Array, Host, KeyPath, Tree, as_dtype, describe_key, is_float
from ..backends import backend_of
from ..spaces import BoxSpace, DictSpace, LeafSpace, Space, as_array
from ._axes import leading_shape
from ._base import Transform, needs_original_space
from ._layout import is_channels_first, is_picture, still_a_picture
from ._positions import Dimensions, kept_dimensions, positions_in, slices_after, take_dimensions, vector_size
from ._routed import LeafTransform, box_like, numeric
from ._values import checked_cast


class VectorTransform(LeafTransform):
    """A transform of the last axis, which takes vectors of floats and windows of them."""

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        return super().takes_leaf(space, path) and bool(space.shape) and is_float(space.dtype) and len(space.shape) < 3


class Slice(VectorTransform):
    """Keeps some dimensions of the last axis.

    Args:
        dimensions: A slice, or a list of positions, slices and declared names. A name is that of one dimension, or of a
            slice such as those in GR00T's modality.json.

    Raises:
        ValueError: When it is mapped, if a position or a name is not there.

    Examples:
        >>> ud.from_arrays({"state": np.arange(5)[None]}).map(ui.Slice([4, slice(0, 2)]))[0]["state"].tolist()
        [4, 0, 1]
    """

    def __init__(self, dimensions: Dimensions) -> None:
        self.dimensions = kept_dimensions(dimensions)

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        positions = positions_in(space, self.dimensions)
        names = getattr(space, "names", None)
        low = numeric(space).low[..., positions]
        high = numeric(space).high[..., positions]
        declared = {"names": names and [names[at] for at in positions], "slices": slices_after(space, positions)}
        return box_like(space, low, high, low.shape, kind=None, **declared)

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return take_dimensions(values, positions_in(space, self.dimensions))


class Pad(VectorTransform):
    """Adds zeros at the end of the last axis. `FillMissing` does the same with a mask.

    Args:
        size: The length that the last axis gets.

    Raises:
        ValueError: When it is mapped, if the axis is longer already.

    Examples:
        >>> ud.from_arrays({"action": np.ones((1, 2))}).map(ui.Pad(4))[0]["action"].tolist()
        [1.0, 1.0, 0.0, 0.0]
    """

    def __init__(self, size: int) -> None:
        self.size = operator.index(size)

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        if vector_size(space) > self.size:
            raise ValueError(f"has {space.shape[-1]} dimensions, more than {self.size}")
        return box_like(space, None, None, (*space.shape[:-1], self.size), slices=getattr(space, "slices", None))

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        return take_dimensions(values, np.where(np.arange(self.size) < space.shape[-1], np.arange(self.size), -1))

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        return values[..., : space.shape[-1]]

    def check_inverse_without_space(self) -> None:
        raise needs_original_space(self, "how many dimensions there were")


class Concatenate(Transform):
    """Joins the leaves along their last axis, in the order of the space. Window axes stay as they are.

    A leaf with one axis less than the others counts as one dimension.

    Args:
        key: The name of the joined key.
        dtype: Its dtype. By default it is numpy's promotion of the leaves' dtypes.

    Raises:
        ValueError: When it is mapped, if the leaves differ in their other axes.

    Examples:
        >>> ud.open_dataset("demo").map(ui.Concatenate("state"), ["hand", "action"])[0]["state"].shape
        (4,)
    """

    def __init__(self, key: str, dtype: object = None) -> None:
        self.key = key
        self.dtype = None if dtype is None else as_dtype(dtype).name

    def _widths(self, space: Space) -> tuple[tuple[int, ...], dict[KeyPath, int]]:
        leading = max((leaf.shape for leaf in space.leaves.values()), key=len)[:-1]
        for path, leaf in space.leaves.items():
            if leaf.dtype.hasobject or leading not in (leaf.shape, leaf.shape[:-1]):
                raise ValueError(
                    f"Concatenate: {describe_key(path)} is {leaf}, not numbers with the axes {leading} first"
                )
        return leading, {path: (*leaf.shape, 1)[len(leading)] for path, leaf in space.leaves.items()}

    def output_space(self, space: Space) -> DictSpace:
        leading, widths = self._widths(space)
        declared = [getattr(leaf, "names", None) or () for leaf in space.leaves.values()]
        names = [name for each in declared for name in each] if all(declared) else None
        dtype = self.dtype or space.flat_dtype
        joined: LeafSpace = BoxSpace(None, None, (*leading, sum(widths.values())), dtype, names=names)
        leaves = list(space.leaves.values())
        if all(map(is_picture, leaves)) and (joined.shape[-1] <= 4 or is_channels_first(leaves[0])):
            joined = still_a_picture(leaves[0], joined)
        return DictSpace({self.key: joined})

    def apply(self, rows: Tree, space: Space) -> Tree:
        window, widths = self._widths(space)
        dtype = as_dtype(self.dtype or space.flat_dtype)
        parts = []
        for path, values in space.split(rows).items():
            values = as_array(values)
            shape = (*leading_shape(values, space.leaves[path]), *window, widths[path])
            parts.append(checked_cast(values, dtype).reshape(shape))
        return {self.key: backend_of(parts[0]).concatenate(parts, -1)}

    def invert(self, rows: Tree, space: Space) -> Tree:
        window, widths = self._widths(space)
        joined = rows[self.key]
        leading = joined.shape[: joined.ndim - len(window) - 1]
        leaves = {}
        start = 0
        for path, width in widths.items():
            leaf = space.leaves[path]
            leaves[path] = checked_cast(joined[..., start : start + width].reshape((*leading, *leaf.shape)), leaf.dtype)
            start += width
        return space.assemble(leaves)

    def check_inverse_without_space(self) -> None:
        raise needs_original_space(self, "the keys that were joined")
