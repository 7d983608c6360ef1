"""A seeded permutation that is computed, not stored."""

import math
from collections.abc import Sequence

import numpy as np

from ._rows import Rows

_ROUNDS = 8
# A small table is quicker, and a network over few values does not make each order equally likely.
_LARGEST_TABLE = 4096
_FIRST_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_SECOND_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SHIFT = np.uint64(29)
_HALF = np.uint64(32)


def _noise(halves: np.ndarray, key: np.ndarray, side: np.ndarray) -> np.ndarray:
    """What a round adds to the other half: a number below `side`."""
    noise = halves + key
    noise *= _FIRST_FACTOR
    noise ^= noise >> _SHIFT
    noise *= _SECOND_FACTOR
    noise >>= _HALF
    noise *= side
    noise >>= _HALF
    return noise


class Permutation:
    """A pseudo-random permutation of range(size): a Feistel network over a near-square grid that covers it."""

    def __init__(self, size: int, seed: Sequence[int]) -> None:
        self._size = size
        # An even side lets a round be an odd permutation, so that every order can occur.
        height = math.isqrt(size) // 2 * 2 + 2
        width = max(2, -(-size // height))
        self._sides = np.array([height, width] * (_ROUNDS // 2), np.uint64)  # That of each round.
        self._noises: np.ndarray | None = None  # Of each round for every half, once that is less work than a call.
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
        width = self._sides[1]
        if self._noises is None and len(values) >= self._sides.max():
            self._noises = _noise(
                np.arange(self._sides.max(), dtype=np.uint64), self._keys[:, None], self._sides[:, None]
            )
        left, right = np.divmod(values, width)
        for number, side in enumerate(self._sides):
            if self._noises is None:
                noise = _noise(right, self._keys[number], side)
            else:
                noise = self._noises[number].take(right.view(np.int64))
            total = np.add(left, noise, out=noise)
            left = right
            right = np.minimum(total, total - side, out=total)  # Modulo `side`, by unsigned wrap-around.
        return left * width + right
