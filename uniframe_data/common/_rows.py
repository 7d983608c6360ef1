"""Arithmetic on row numbers."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from uniframe_interface import Space
from uniframe_interface.arrays import KeyPath

T = TypeVar("T")
_FEW_ROWS = 200
_BUCKETS_PER_PART = 8

Rows: TypeAlias = NDArray[np.int64]
# What a read asks for: a vector of valid rows for each leaf. Leaves that want the same rows share one array.
Request: TypeAlias = dict[KeyPath, Rows]


def map_shared(function: Callable[[Rows], T], request: Request) -> dict[KeyPath, T]:
    """Applies `function` once to each distinct array of a request."""
    done: dict[int, T] = {}
    result = {}
    for path, rows in request.items():
        if id(rows) not in done:
            done[id(rows)] = function(rows)
        result[path] = done[id(rows)]
    return result


def paths_by_rows(request: Request) -> list[tuple[Rows, list[KeyPath]]]:
    """Each distinct array of a request, with the paths that ask for it."""
    found: dict[int, tuple[Rows, list[KeyPath]]] = {}
    for path, rows in request.items():
        found.setdefault(id(rows), (rows, []))[1].append(path)
    return list(found.values())


def groups(labels: NDArray[Any]) -> Iterator[tuple[int, Rows]]:
    """Each distinct label, in ascending order, with the positions at which it stands."""
    order = labels.argsort(kind="stable")
    ordered = labels[order]
    starts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()] if len(labels) else []
    for label, start, stop in zip(ordered[starts].tolist(), starts, [*starts[1:], len(labels)], strict=False):
        yield label, order[start:stop]


def run_starts(values: NDArray[Any], step: int = 1) -> Rows:
    """The positions at which a run of values that rise by `step` begins."""
    return np.flatnonzero(np.concatenate([[True], np.diff(values) != step])[: len(values)])


def ranges(starts: Rows, lengths: Rows) -> Rows:
    """The ranges of these starts and lengths, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def rows_within(size: int, space: Space) -> int:
    """How many rows take about `size` bytes; at least one."""
    row_bytes = sum(1024 if leaf.dtype.hasobject else leaf.row_bytes for leaf in space.leaves.values())
    return max(1, size // max(64, row_bytes))


def spans(start: int, length: int, space: Space, size: int = 32 << 20) -> Iterator[Rows]:
    """A range of rows, as many at a time as take about `size` bytes."""
    step = rows_within(size, space)
    for first in range(start, start + length, step):
        yield np.arange(first, min(first + step, start + length))


class Parts:
    """Parts of given lengths, laid end to end."""

    def __init__(self, lengths: Any) -> None:
        lengths = np.asarray(lengths, np.int64).reshape(-1)
        bounds = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=bounds[1:])
        self.starts: Rows = bounds[:-1]
        self.ends: Rows = bounds[1:]
        self.total = int(bounds[-1])
        self._searched = 0
        self._buckets: tuple[int, Rows] | None = None

    def rows(self, number: int) -> Rows:
        """Those of one part."""
        return np.arange(self.starts[number], self.ends[number])

    @functools.cached_property
    def lengths(self) -> Rows:
        """Worked out on demand, which spares a copy in opening a dataset of a million episodes."""
        return self.ends - self.starts

    def __len__(self) -> int:
        return len(self.ends)

    def find(self, rows: Rows) -> Rows:
        """The part that holds each row."""
        if rows.size < _FEW_ROWS:
            return self.ends.searchsorted(rows, "right")
        if self._buckets is None:
            searched = self._searched
            self._searched = searched + rows.size
            if searched < len(self) <= self._searched:  # By now the table has paid for itself.
                self._make_buckets()
            return self.ends.searchsorted(rows, "right")
        shift, firsts = self._buckets
        parts = firsts.take(rows >> shift)
        return parts + (rows >= self.ends.take(parts))

    def _make_buckets(self) -> None:
        """Buckets of rows that are no longer than any part, so that each meets at most two."""
        shift = int(self.lengths.min()).bit_length() - 1
        if shift >= 0 and (self.total >> shift) <= _BUCKETS_PER_PART * len(self):
            self._buckets = shift, self.ends.searchsorted(np.arange(0, self.total, 1 << shift), "right")

    def __reduce__(self) -> tuple[Any, ...]:
        return Parts, (self.lengths,)

    def split(self, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
        """For each part that holds some of `rows`: its number, their positions in `rows`, and their rows in it."""
        parts = self.find(rows)
        local = rows - self.starts[parts]
        for part, positions in groups(parts):
            yield part, positions, local[positions]
