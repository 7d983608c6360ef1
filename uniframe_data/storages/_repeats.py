"""Lets a storage decode a row once, however often a read asks for it."""

import numpy as np

from ..common import Rows


def first_occurrences(rows: Rows) -> tuple[Rows, Rows, Rows]:
    """The distinct rows in ascending order, the position of each, and for every position the one to copy from."""
    distinct, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return distinct, first, first[inverse]


def copy_repeats(out: np.ndarray, origins: Rows) -> None:
    """Fills the positions of repeated rows, so that a costly row is decoded once."""
    repeats = np.flatnonzero(origins != np.arange(len(origins)))
    if out[:1].nbytes < 16384:
        out[repeats] = out[origins[repeats]]
        return
    for position in repeats.tolist():
        out[position] = out[origins[position]]
