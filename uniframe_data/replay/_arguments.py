"""Checks and reshapes what callers pass to any kind of buffer."""

import math

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Leaves, Tree, map_tree, tree_leaves

from ..common import KeyNames
from ..storages import Choices, space_of_first
from ._layout import with_matching_observations


def infer_step_space(rows: Tree, axes: int, storage: Choices, names: KeyNames) -> Space:
    """The space of one step, from the first rows that a buffer is given, which have this many leading axes."""
    with_plain_dicts = map_tree(lambda value: value, rows)
    return with_matching_observations(space_of_first(with_plain_dicts, axes, storage, names.reward), names)


def is_empty_and_untyped(steps: Tree) -> bool:
    """Whether there are no steps, in a form such as `[]` that says nothing of their shapes and dtypes."""
    return all(
        (isinstance(value, list) and not value)
        or (isinstance(value, np.ndarray) and value.shape == (0,) and value.dtype == float)
        for value in tree_leaves(steps)
    )


def flatten_leading(leaves: Leaves, axes: int) -> Leaves:
    """The leaves with one leading axis in place of `axes`."""
    if axes == 1:
        return leaves
    return {path: value.reshape((math.prod(value.shape[:axes]), *value.shape[axes:])) for path, value in leaves.items()}
