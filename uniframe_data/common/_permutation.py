"""A seeded permutation that is computed, not stored."""

import math
from collections.abc import Sequence

import numpy as np

from ._rows import Rows

_ROUNDS = 8
_LARGEST_TABLE = (
    4096  # A small table is quicker, and a network over few values does not make each order equally likely.
)


class Permutation:
    """A pseudo-random permutation of range(size): a Feistel network over a near-square grid that covers it."""

    def __init__(self, size: int, seed: Sequence[int]) -> None:
        self._size = size
        # An even side lets a round be an odd permutation, so that every order can occur.
        self._height = math.isqrt(size) // 2 * 2 + 2
        self._width = max(2, -(-size // self._height))
        self._keys = np.random.SeedSequence(seed).generate_state(_ROUNDS, np.uint64)
        self._table = np.random.PCG64(seed).random_raw(size).argsort() if size <= _LARGEST_TABLE else None

    def __call__(self, positions: Rows) -> Rows:
        if self._table is not None:
            return self._table[positions]
        values = self._shuffle_grid(positions.astype(np.uint64))
        # A value beyond the end walks on along its cycle until it is back in range.
        outside = np.flatnonzero(values >= self._size)
        while len(outside):
            values[outside] = self._shuffle_grid(values[outside])
            outside = outside[values[outside] >= self._size]
        return values.astype(np.int64)

    def _shuffle_grid(self, values: np.ndarray) -> np.ndarray:
        left, right = np.divmod(values, np.uint64(self._width))
        sides = np.uint64(self._height), np.uint64(self._width)
        for number, key in enumerate(self._keys):
            side = sides[number % 2]
            noise = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            noise ^= noise >> np.uint64(29)
            noise *= np.uint64(0xBF58476D1CE4E5B9)
            total = left + ((noise >> np.uint64(32)) * side >> np.uint64(32))
            # Modulo `side`, by unsigned wrap-around.
            left = right
            right = np.minimum(total, total - side)
        return left * sides[1] + right
