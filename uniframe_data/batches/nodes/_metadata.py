"""Copies of a Batch's metadata."""

from typing import Any

import numpy as np


def own_copy(value: Any) -> Any:
    """A copy of the containers at every depth. Other objects are shared, since not all of them can be copied."""
    if isinstance(value, dict):
        return {name: own_copy(entry) for name, entry in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    if isinstance(value, set | bytearray | np.ndarray):
        return value.copy()
    return value
