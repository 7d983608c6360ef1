"""Which rows make up each batch of an epoch: a function of seed, epoch and position."""

import functools

import numpy as np

from .._permutation import Permutation
from .._rows import Rows

_ROWS_AT_ONCE = 8192  # Permuting one small batch would cost more than reading it.


class EpochOrder:
    """One epoch of `size` rows. Each of `world_size` ranks takes every `world_size`-th position."""

    def __init__(
        self, size: int, batch_size: int, seed: tuple[int, ...] | None, drop_last: bool, rank: int, world_size: int
    ) -> None:
        self._permutation = None if seed is None else Permutation(size, seed)
        self._batch_size, self._rank, self._world_size = batch_size, rank, world_size
        self._share = size // world_size
        self._count = self._share // batch_size if drop_last else -(-self._share // batch_size)
        self._span = max(1, _ROWS_AT_ONCE // batch_size) * batch_size
        self._rows_of_span = functools.lru_cache(2)(self._compute_span)

    def __len__(self) -> int:
        return self._count

    def _compute_span(self, number: int) -> Rows:
        start = number * self._span
        positions = np.arange(start, min(start + self._span, self._share)) * self._world_size + self._rank
        return positions if self._permutation is None else self._permutation(positions)

    def rows(self, batch: int) -> Rows:
        number, start = divmod(batch * self._batch_size, self._span)
        return self._rows_of_span(number)[start : start + self._batch_size]
