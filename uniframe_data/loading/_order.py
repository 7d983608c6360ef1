"""Which rows make up each batch of an epoch."""

import functools
from collections.abc import Callable

import numpy as np

from ..common import Rows

_ROWS_AT_ONCE = 8192  # Permuting one small batch would cost more than reading it.


class EpochOrder:
    """Cuts `share` positions into batches. `rows_at` gives the row at each position."""

    def __init__(self, share: int, batch_size: int, rows_at: Callable[[Rows], Rows]) -> None:
        self._batch_size = batch_size
        self._span = max(1, _ROWS_AT_ONCE // batch_size) * batch_size
        self._rows_of_span = functools.lru_cache(2)(functools.partial(self._compute_span, rows_at, self._span, share))

    @staticmethod
    def _compute_span(rows_at: Callable[[Rows], Rows], span: int, share: int, number: int) -> Rows:
        return rows_at(np.arange(number * span, min((number + 1) * span, share)))

    def rows(self, batch: int) -> Rows:
        """None are left beyond the end."""
        number, start = divmod(batch * self._batch_size, self._span)
        return self._rows_of_span(number)[start : start + self._batch_size]
