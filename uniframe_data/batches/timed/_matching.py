"""Which messages of a channel give the value at a time."""

import math
import numbers
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...common import Rows

SECOND = 1_000_000_000
METHODS = ("previous", "nearest", "linear")
NO_LIMIT = int(np.iinfo(np.int64).max)
_MOST_SECONDS = 1e9
_MOST_TICKS = 1 << 28


class Match(NamedTuple):
    """For each time: the row that gives its value, and for "linear" the next row and its share. -1 is no row."""

    rows: Rows
    later: Rows
    shares: Host
    is_there: Host


def nanoseconds(seconds: Any, name: str) -> Rows:
    values = np.asarray(seconds, float)
    if not (np.abs(values) < _MOST_SECONDS).all():
        raise ValueError(f"{name} is in seconds, got {seconds!r:.60}")
    return np.rint(values * SECOND).astype(np.int64)


def tolerance_of(seconds: float | None) -> int:
    if seconds is None or seconds == math.inf:
        return NO_LIMIT
    if not seconds >= 0:
        raise ValueError(f"a tolerance cannot be negative, got {seconds}")
    return int(nanoseconds(seconds, "a tolerance"))


def check_method(method: str) -> str:
    if method not in METHODS:
        raise ValueError(f"the method is one of {METHODS}, got {method!r}")
    return method


def period_of(fps: float) -> Fraction:
    if isinstance(fps, bool) or not isinstance(fps, numbers.Real) or not 1e-6 <= float(fps) <= SECOND:
        raise ValueError(f"fps must be a positive rate, got {fps!r}")
    return SECOND / Fraction(float(fps)).limit_denominator(1_000_000)


def tick_times(ticks: Rows, period: Fraction) -> Rows:
    """The time of each tick, to the nearest nanosecond, so that no error adds up."""
    whole, rest = divmod(period.numerator, period.denominator)
    if 2 * rest * int(ticks.max(initial=0)) > NO_LIMIT // 2:
        return np.array([round(tick * period) for tick in ticks.tolist()], np.int64)
    return ticks * whole + (2 * ticks * rest + period.denominator) // (2 * period.denominator)


def grid(start: int, last: int, period: Fraction) -> Rows:
    """Even times from `start` up to and including `last`."""
    count = max(0, math.floor((last - start + Fraction(1, 2)) / period) + 1)
    if count > _MOST_TICKS:
        raise ValueError(f"the times span {(last - start) / SECOND:.3g} s, which makes {count:,} rows; is one wrong?")
    times = start + tick_times(np.arange(count), period)
    return times[times <= last]


def match(times: Rows, wanted: Rows, method: str, tolerance: int) -> Match:
    """`times` ascend. Of equal times the last counts, and "nearest" takes the earlier of two that are equally near."""
    before = times.searchsorted(wanted, "right") - 1
    nothing = np.zeros(0)
    if not len(times):
        return Match(before, before, np.zeros(wanted.shape), np.zeros(wanted.shape, bool))
    after = np.minimum(before + 1, len(times) - 1)
    has_before = before >= 0
    has_after = before + 1 < len(times)
    age = np.where(has_before, wanted - times[before], NO_LIMIT)
    lead = np.where(has_after, times[after] - wanted, NO_LIMIT)
    if method == "previous":
        return Match(before, before, nothing, has_before & (age <= tolerance))
    if method == "nearest":
        rows = np.where(age <= lead, before, after)
        return Match(rows, rows, nothing, np.minimum(age, lead) <= tolerance)
    is_between = has_before & has_after & (age > 0)
    shares = np.where(is_between, age / np.maximum(times[after] - times[before], 1), 0)
    is_there = (age == 0) | (is_between & (np.maximum(age, lead) <= tolerance))
    return Match(before, np.where(is_between, after, before), shares, is_there)
