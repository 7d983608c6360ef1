"""Finds the rows that lie some seconds from others."""

import warnings

import numpy as np

from uniframe_interface.arrays import Host

from ...common import DataWarning, Rows, ranges
from ._live import LastResult
from ._node import Node
from ._timing import rates_of, timestamps_of

_UNSEEN, _EVEN, _UNEVEN = range(3)
# Timestamps that keep this close to an even grid, in steps, give the same rows as counting does.
_EVEN_SPREAD = 0.4
# How far, in steps, a row may be from the time that is wanted. It is a little over half, for jitter.
_REACH = 0.6
_UNITS_PER_SECOND = (1e3, 1e6, 1e9)
_MOST_RATE_ERROR = 30  # Timestamps whose rate differs from the stated one by a larger factor are not seconds.


def in_steps(values: Host, resolutions: Host, rate: float) -> Host | None:
    """One episode's timestamps as steps since its start, or None if they cannot place its rows."""
    if not np.isfinite(values).all() or (values[1:] < values[:-1]).any():
        return None
    per_step = np.median(np.diff(values)) * rate
    unit = next((unit for unit in _UNITS_PER_SECOND if 0.4 < per_step / unit < 2.5), 1)
    is_plausible = 1 / _MOST_RATE_ERROR < per_step / unit < _MOST_RATE_ERROR
    is_fine_enough = resolutions.max() * rate / unit < 0.5
    return (values - values[0]) * rate / unit if is_plausible and is_fine_enough else None


def _nearest(times: Host, wanted: Host, first: Rows, last: Rows) -> Rows:
    """For each wanted time, the nearest row from `first` to `last`, by bisecting them all together."""
    low = np.broadcast_to(first, wanted.shape)
    high = np.broadcast_to(last, wanted.shape)
    for _ in range(int((last - first).max()).bit_length()):
        middle = (low + high) >> 1
        is_early = times[middle] <= wanted
        low = np.where(is_early, middle, low)
        high = np.where(is_early, high, middle)
    return np.where(wanted - times[low] <= times[high] - wanted, low, high)


class _Seen:
    """What is known of each row so far. An episode's timestamps are read when a window first needs them."""

    def __init__(self, length: int) -> None:
        self.spacing = np.zeros(length, np.int8)
        self.times = np.empty(length)  # In steps. It is filled, and so takes memory, only for uneven episodes.
        self.rows_counted = 0
        self.is_all_even = False


class RowTimes:
    """The times of a node's rows: their timestamps, or where there are none, their steps at the source's rate.

    `rate` is that of all rows, unless `has_mixed_rates`; then it is that of the sources that state none.
    """

    def __init__(self, node: Node, rate: float, has_mixed_rates: bool) -> None:
        self._node = node
        self._rate = rate
        self._has_mixed_rates = has_mixed_rates
        self._seen = LastResult[_Seen]()
        self._warned: set[str] = set()

    def __repr__(self) -> str:
        return f"RowTimes({self._rate}, {self._has_mixed_rates})"

    def locate(self, rows: Rows, seconds: Host, first: Rows, last: Rows) -> tuple[Rows, Host]:
        """For each row and offset, the nearest row of its episode, and whether that is too far from the time wanted.

        `first` and `last` are the ends of each row's episode.
        """
        rates = self._rates(rows)[:, None] if self._has_mixed_rates else self._rate
        steps = np.rint(seconds * rates).astype(np.int64)
        wanted = rows[:, None] + steps
        found = np.minimum(np.maximum(wanted, first[:, None]), last[:, None])
        is_missing = found != wanted

        node = self._node
        seen = self._seen.get((node.episodes, node.overwrites()) if node.live else None, self._nothing_seen)
        if seen.is_all_even or (seen.spacing.take(rows) == _EVEN).all():
            return found, is_missing
        is_unseen = seen.spacing[rows] == _UNSEEN
        if is_unseen.any():
            self._read_episodes(seen, first[is_unseen], last[is_unseen])
        uneven = np.flatnonzero(seen.spacing[rows] == _UNEVEN)
        if len(uneven):
            steps = np.broadcast_to(steps, wanted.shape)[uneven]
            ends = first[uneven, None], last[uneven, None]
            found[uneven], is_missing[uneven] = self._search(seen.times, rows[uneven, None], steps, *ends)
        return found, is_missing

    def _nothing_seen(self) -> _Seen:
        return _Seen(len(self._node))

    def _rates(self, rows: Rows) -> Host:
        return rates_of(self._node, rows, self._rate) if self._has_mixed_rates else np.full(len(rows), self._rate)

    def _search(self, times: Host, rows: Rows, steps: Rows, first: Rows, last: Rows) -> tuple[Rows, Host]:
        wanted = times[rows] + steps
        found = np.where(steps == 0, rows, _nearest(times, wanted, first, last))  # Two rows may share a timestamp.
        is_missing = np.abs(times[found] - wanted) > _REACH
        if (is_missing & (wanted > times[first]) & (wanted < times[last])).any():
            self._warn_once(
                "gaps",
                "the timestamps have gaps, as after a dropped frame, so some offsets in seconds have no row; "
                "they are treated as padding, like those beyond the end of an episode",
            )
        return found, is_missing

    def _read_episodes(self, seen: _Seen, firsts: Rows, lasts: Rows) -> None:
        firsts, distinct = np.unique(firsts, return_index=True)
        lengths = lasts[distinct] + 1 - firsts
        starts = np.cumsum(lengths) - lengths
        rows = ranges(firsts, lengths)
        rates = self._rates(firsts)
        values, resolutions = timestamps_of(self._node, rows)
        with np.errstate(invalid="ignore"):
            lags = (values - values[starts].repeat(lengths)) * rates.repeat(lengths) - rows
            spreads = np.maximum.reduceat(lags, starts) - np.minimum.reduceat(lags, starts)
        is_even = (spreads < _EVEN_SPREAD) | (resolutions[starts] == 0) | (lengths == 1)

        for episode in np.flatnonzero(~is_even).tolist():
            span = slice(starts[episode], starts[episode] + lengths[episode])
            times = in_steps(values[span], resolutions[span], rates[episode])
            if times is None:
                self._warn_once(
                    "unusable",
                    f"the timestamps of rows {rows[span][0]} to {rows[span][-1]} do not rise at about "
                    f"{rates[episode]:g} rows a second, or are too coarse to tell the rows apart; "
                    "in such episodes, offsets in seconds count rows at that rate",
                )
            if times is None or np.ptp(times - np.arange(len(times))) < _EVEN_SPREAD:
                is_even[episode] = True
            else:
                seen.times[rows[span]] = times

        # This comes last, so that another thread never finds an episode marked before its times are there.
        seen.spacing[rows] = np.where(is_even, _EVEN, _UNEVEN).repeat(lengths)
        seen.rows_counted += len(rows)
        if seen.rows_counted >= len(seen.spacing):
            seen.is_all_even = bool((seen.spacing == _EVEN).all())

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            warnings.warn(message, DataWarning, stacklevel=2)
            self._warned.add(kind)
