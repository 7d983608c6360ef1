"""Which frame each row of an episode gets: the one at its timestamp."""

from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...common import Rows

TOLERANCE_SECONDS = 1e-4  # LeRobot's own.

# Each remark follows "videos of KEY".
BY_POSITION = "do not fit the rows' timestamps, but have a frame for each row, so they are paired in order"
REPEATED = "have no frame of its own for each row, so some rows repeat the nearest one"
NEAREST = "have no frame at some rows' timestamps, which get the nearest one"
LONGER = "are longer than their tables"


class Pairing(NamedTuple):
    """The frame of each row, and what the user should be told. It may name frames past the end of the video."""

    frames: Rows
    remark: str | None = None


def rounding_of(seconds: Any) -> Any:
    """How far off a time may be and still be exact. Times are often float32, which is coarse late in a long file."""
    return TOLERANCE_SECONDS + abs(seconds) * 2.0**-22


def period_of(times: Host, default: float) -> float:
    """The usual time from one entry to the next."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else default


def nearest(frame_times: Host, times: Host, favour: float) -> Rows:
    """The nearest frame to each time. A tie goes to the earlier frame if `favour` is positive, else to the later."""
    midpoints = (frame_times[:-1] + frame_times[1:]) / 2
    return midpoints.searchsorted(times - favour).astype(np.int64)


def pair(row_times: Host, frame_times: Host, period: float, row_period: float) -> Pairing:
    """Pairs the rows of an episode with its frames, of which there is at least one. Both have the same clock."""
    rounding = min(rounding_of(float(frame_times[-1])), period / 4)
    frames = nearest(frame_times, row_times, rounding)
    distance = float(np.abs(frame_times[frames] - row_times).max())
    # Containers such as Matroska round the times of frames to milliseconds.
    is_exact = distance <= max(rounding, min(1e-3, period / 4))
    is_distinct = len(np.unique(frames)) == len(frames)
    is_in_order = np.array_equal(frames, np.arange(len(frames)))
    is_early = row_times.min() <= frame_times[0] - period + rounding
    is_late = row_times.max() >= frame_times[-1] + period - rounding
    has_one_each = len(frame_times) - len(row_times) in (0, 1)  # Recorders often add the frame after the last step.

    if is_exact or (is_distinct and not is_early and not is_late):
        if not is_distinct:
            return Pairing(frames, REPEATED)
        if not is_exact and not (is_in_order and distance <= period / 2):
            return Pairing(frames, NEAREST)
        is_longer = frame_times[-1] - frame_times[frames.max()] >= row_period - period / 2
        return Pairing(frames, LONGER if is_longer and frames.max() + 1 < len(frame_times) else None)
    if has_one_each:
        in_order_of_time = row_times.argsort(kind="stable").argsort()
        return Pairing(in_order_of_time, BY_POSITION)
    if is_early:
        frames[row_times.argmin()] = -1
    if is_late:
        beyond = min((row_times.max() - frame_times[-1]) / period, 1e12)
        frames[row_times.argmax()] += max(1, round(beyond))
    return Pairing(frames, REPEATED)
