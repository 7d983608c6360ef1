"""Shares the frames of one video file out among the episodes in it."""

from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ._pairing import nearest

_TOLERANCE_FRAMES = 0.25


class Claim(NamedTuple):
    """What the metadata says of an episode in a video: its times in seconds, and its number of rows."""

    begin: float | None
    end: float | None
    length: int | None


class Span(NamedTuple):
    """The frames of an episode, and the time in the file at which its timestamps are 0."""

    start: int
    length: int
    zero: float


def counted_spans(claims: dict[int, Claim], frames: int, fps: float | None) -> dict[int, Span] | None:
    """If the episodes lie end to end with one frame for each row: the lengths, the times and the file must agree."""
    spans = {}
    total = 0
    for number, claim in sorted(claims.items(), key=lambda item: item[1].begin or 0):
        if claim.length is None or claim.length < 0 or claim.begin is None:
            return None
        if abs(claim.begin * (fps or 0) - total) > _TOLERANCE_FRAMES:
            return None
        spans[number] = Span(total, claim.length, claim.begin)
        total += claim.length
    return spans if total == frames else None


def spans_in_order(claims: dict[int, Claim], frames: int) -> dict[int, Span] | None:
    """For episodes whose times are not given, if the file has exactly one frame for each of their rows."""
    spans = {}
    total = 0
    for number, claim in claims.items():
        if claim.length is None or claim.length < 0:
            return None
        spans[number] = Span(total, claim.length, np.nan)
        total += claim.length
    return spans if total == frames else None


def is_timed_at(claims: dict[int, Claim], times: Host, fps: float) -> bool:
    """Whether the episodes' times were counted in frames at `fps`, for a video that states another rate."""
    last = max(claims.values(), key=lambda claim: claim.begin or 0)
    if not last.begin or last.end is None or abs(last.end * fps - len(times)) > _TOLERANCE_FRAMES:
        return False
    return bool(abs((times[-1] - times[0]) * fps - (len(times) - 1)) > 1)


def timed_spans(claims: dict[int, Claim], times: Host, period: float) -> dict[int, Span]:
    """The frames from each episode's beginning to its end or to the next beginning, by the frames' own times."""
    edges = np.append(times, times[-1] + period)
    begins = np.array([claim.begin or 0 for claim in claims.values()])
    starts = nearest(edges, begins, -period / 100)
    # An episode that begins after the end of the file keeps its distance, which the error will tell.
    starts += np.minimum(np.maximum(begins - edges[-1], 0) / period, 1e12).round().astype(np.int64)
    limits = np.append(np.unique(starts[starts < len(times)]), len(times))
    spans = {}
    for (number, claim), start, begin in zip(claims.items(), starts.tolist(), begins.tolist(), strict=True):
        stop = int(limits[min(limits.searchsorted(start, "right"), len(limits) - 1)])
        if claim.end is not None and claim.end > begin:
            # Later frames belong to an episode that the metadata does not list.
            stop = min(stop, int(times.searchsorted(claim.end - period * _TOLERANCE_FRAMES)))
        spans[number] = Span(start, max(stop - start, 0), begin)
    return spans
