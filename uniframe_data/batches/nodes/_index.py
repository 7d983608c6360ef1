"""Turns whatever was put in square brackets into valid rows."""

from typing import Any

import numpy as np

from uniframe_interface.backends import to_host

from ...common import Rows


def check_index(index: Any, length: int, what: str = "rows") -> Rows:
    """The rows that numpy would take from an axis of this length, in the shape that it would give them."""
    if isinstance(index, slice):
        return np.arange(*index.indices(length), dtype=np.int64)
    if index is Ellipsis:
        return np.arange(length, dtype=np.int64)
    if isinstance(index, tuple):
        if len(index) == 1:
            return check_index(index[0], length, what)
        raise IndexError(f"there is one axis of {what} to index; pass several {what} as a list, not a tuple")
    if isinstance(index, str):
        raise TypeError(f"{what} are indexed by position; use select({index!r}) to choose a key")
    rows = to_host(index)
    if rows.dtype == bool and rows.ndim:
        if rows.shape != (length,):
            raise IndexError(f"a mask of shape {rows.shape} does not fit {length} {what}")
        return np.flatnonzero(rows)
    if rows.size == 0 and (rows.dtype.kind in "iu" or not hasattr(index, "dtype")):
        return rows.astype(np.int64)
    huge = rows.dtype.hasobject and all(type(row) is int for row in rows.flat)
    if rows.dtype.kind not in "iu" and not huge:
        raise TypeError(f"an index is made of integers, a slice or a boolean mask, not {index!r:.60}")
    lowest = int(rows.min())
    highest = int(rows.max())
    if highest >= length or lowest < -length:
        raise IndexError(f"index {highest if highest >= length else lowest} is out of range for {length} {what}")
    rows = rows.astype(np.int64)
    return np.where(rows < 0, rows + length, rows) if lowest < 0 else rows
