"""Works out on a device where episodes begin, with operations whose shapes depend on no value."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Array

from ..common import Rows


def any_of_each_row(marks: Iterable[Array]) -> Array | None:
    """Whether a row has a true value in any of these boolean arrays. None if there are no arrays."""
    each = [rows if rows.ndim == 1 else rows.reshape(len(rows), math.prod(rows.shape[1:])).any(1) for rows in marks]
    return functools.reduce(operator.or_, each) if each else None


def bytes_differ(device: ComputeBackend, ours: Array, theirs: Array) -> Array:
    """Compares contiguous rows as the host does, so that a NaN equals itself, and minus zero is not zero."""
    shape = len(ours), math.prod(ours.shape[1:])
    byte = device.dtype(np.uint8)
    return ours.reshape(shape).view(byte) != theirs.reshape(shape).view(byte)


class Succession(NamedTuple):
    """How some new rows follow each other. `previous` is the row before each in its stream, or itself for the first."""

    streams: Rows
    previous: Rows
    is_one_turn: bool  # Whether no stream has two rows, as in `add`.

    @classmethod
    def of(cls, streams: Rows) -> "Succession":
        previous = np.arange(len(streams))
        if (streams[1:] > streams[:-1]).all():
            return cls(streams, previous, True)
        order = streams.argsort(kind="stable")
        follows = streams[order[1:]] == streams[order[:-1]]
        previous[order[1:][follows]] = order[:-1][follows]
        return cls(streams, previous, False)

    def before_each(self, device: ComputeBackend, before_first: Array, of_rows: Array) -> Array:
        """For each row, the previous row of `of_rows`; or, if it is its stream's first, its own of `before_first`."""
        if self.is_one_turn:
            return before_first
        rows = np.arange(len(self.previous))
        sources = np.where(self.previous == rows, rows, len(rows) + self.previous)
        return device.take_rows(device.concatenate([before_first, of_rows]), sources)


def ages_of_new_rows(
    device: ComputeBackend, rows: Succession, next_ages: Array, begins: Array | None, ends: Array | None
) -> tuple[Array, Array]:
    """The age of each row, and each stream's `next_ages` after them. A row may begin an episode, and may end one."""
    count = len(rows.streams)
    is_every_stream = rows.is_one_turn and count == len(next_ages)
    ages = next_ages if is_every_stream else device.take_rows(next_ages, rows.streams)
    if not rows.is_one_turn:
        ones = device.from_numpy(np.ones(count, np.int32))
        ages = rows.before_each(device, ages, ones if ends is None else ones * ~ends)
    if begins is not None:
        ages = ages * ~begins
    if not rows.is_one_turn:
        ages = _summed_along_episodes(device, rows.previous, ages)
    after = ages + 1 if ends is None else (ages + 1) * ~ends
    if is_every_stream:
        return ages, after
    sources = np.arange(len(next_ages))
    np.maximum.at(sources, rows.streams, len(next_ages) + np.arange(count))
    return ages, device.take_rows(device.concatenate([next_ages, after]), sources)


def _summed_along_episodes(device: ComputeBackend, previous: Rows, steps: Array) -> Array:
    """Adds to each of `steps` those before it in its stream, back to a zero. Each round looks twice as far back."""
    goes_back = (steps != 0) & device.from_numpy(previous != np.arange(len(previous)))
    while True:
        sent = device.from_numpy(previous)
        steps = steps + goes_back * device.take_rows(steps, sent)
        goes_back = goes_back & device.take_rows(goes_back, sent)
        earlier = previous[previous]
        if np.array_equal(earlier, previous):
            return steps
        previous = earlier
