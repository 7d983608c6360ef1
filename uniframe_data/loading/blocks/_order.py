"""An order in which each batch draws on many runs of neighbouring rows, and only a few runs are open at a time.

The shuffled runs, end to end, are cut into lanes. A batch takes one row from each lane in turn, and a lane goes through
each of its runs in a random order. The lanes reach the ends of their runs at evenly spread times.
"""

import numpy as np

from ...common import Permutation, Rows

_ORDERS_WITHIN = 16


class BlockOrder:
    """The `share` positions of one rank, out of `size` rows. The grid of runs moves from epoch to epoch."""

    def __init__(self, size: int, run_rows: int, lanes: int, seed: tuple[int, ...], rank: int, share: int) -> None:
        rng = np.random.default_rng(seed)
        self._size = size
        self._run_rows = run_rows
        self._first = rank * share
        self._phase = int(rng.integers(size))
        self._whole_runs = size // run_rows
        self._runs = Permutation(self._whole_runs, seed)
        self._within = rng.permuted(np.tile(np.arange(run_rows), (_ORDERS_WITHIN, 1)), axis=1)
        self._within_last = rng.permutation(size % run_rows)
        numbers = np.arange(max(1, min(lanes, share)))
        self._lengths = share // len(numbers) + (numbers < share % len(numbers))
        self._starts = self._first + np.cumsum(self._lengths) - self._lengths
        self._shifts = (rng.permutation(numbers) * run_rows // len(numbers) - self._starts) % run_rows

    def __call__(self, positions: Rows) -> Rows:
        times, lanes = np.divmod(positions, len(self._lengths))
        runs, offsets = np.divmod(
            self._starts[lanes] + (times + self._shifts[lanes]) % self._lengths[lanes], self._run_rows
        )
        is_whole = runs < self._whole_runs
        runs[is_whole] = shuffled = self._runs(runs[is_whole])
        offsets[is_whole] = (self._within[shuffled % _ORDERS_WITHIN, offsets[is_whole]] + shuffled) % self._run_rows
        offsets[~is_whole] = self._within_last[offsets[~is_whole]]
        return (runs * self._run_rows + offsets + self._phase) % self._size

    def runs_of(self, rows: Rows) -> list[int]:
        return np.unique((rows - self._phase) % self._size // self._run_rows).tolist()

    def rows_of(self, run: int) -> Rows:
        return (np.arange(run * self._run_rows, min((run + 1) * self._run_rows, self._size)) + self._phase) % self._size
