"""Rows as flat vectors."""

from typing import Any

from ..arrays import Tree, as_dtype
from ..spaces import DictSpace, Space
from ._base import Transform, needs_original_space


class Flatten(Transform):
    """Joins the leaves of each row into one vector, as `Space.flatten` does.

    Args:
        key: A key to put the vector under, which lets it stand beside keys that `map` leaves alone. Without it, the row
            is the vector itself.
        dtype: The dtype of the vector. By default it is numpy's promotion of the leaves' dtypes.

    Raises:
        ValueError: If a leaf has no flat form, as text has none.

    Examples:
        >>> ud.open_dataset("demo", keys=["hand", "action"]).map(ui.Flatten())[0].shape
        (4,)
    """

    def __init__(self, key: str | None = None, dtype: Any = None) -> None:
        self.key = key
        self.dtype = None if dtype is None else as_dtype(dtype).name

    def output_space(self, space: Space) -> Space:
        flat = space.flat_space_in(self.dtype)
        return flat if self.key is None else DictSpace({self.key: flat})

    def apply(self, rows: Tree, space: Space) -> Tree:
        flat = space.flatten(rows, self.dtype)
        return flat if self.key is None else {self.key: flat}

    def invert(self, rows: Tree, space: Space) -> Tree:
        return space.unflatten(rows if self.key is None else rows[self.key])

    def check_inverse_without_space(self) -> None:
        raise needs_original_space(self, "the keys that were joined")
