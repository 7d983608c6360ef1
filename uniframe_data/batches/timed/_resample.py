"""Puts one Batch on an even clock."""

from fractions import Fraction

import numpy as np

from uniframe_interface import DictSpace
from uniframe_interface.spaces import merge

from ...common import Rows, run_starts
from ..nodes import Node, Source, cut_from, has_timestamps, in_steps, rates_of, stated_rates, timestamps_of
from ._align import TIME, TIMESTAMP, clock_node, over_clock, times_of
from ._matching import SECOND, Match, check_method, grid, match, period_of, tick_times, tolerance_of
from ._sampled import SampledNode

_SLACK_NS = 100_000  # Stored seconds that are this near a tick are meant to be on it, as in LeRobot.


def _has_nanoseconds(node: Node) -> bool:
    leaf = node.space.leaves.get(TIME)
    return leaf is not None and leaf.dtype == np.int64 and TIMESTAMP not in node.space.leaves


def _seconds(node: Node, rows: Rows, episode: int) -> tuple[np.ndarray, float]:
    """Each row's time since the first, and how exact that is."""
    rate = float(rates_of(node, rows[:1], np.nan)[0])
    stamps = timestamps_of(node, rows)
    if not np.isnan(rate):
        steps = in_steps(*stamps, rate) if len(rows) > 1 and has_timestamps(node) else None
        return (np.arange(len(rows)) if steps is None else steps) / rate, min(0.01 / rate, 1e-3)
    if not (np.diff(stamps.values) >= 0).all() or not stamps.resolutions.any() or (stamps.resolutions >= 1).all():
        raise ValueError(f"episode {episode} states no rate, and its timestamps are not seconds in order")
    return stamps.values - stamps.values[0], float(stamps.resolutions.max())


def _rows_and_times(node: Node, episode: int, period: Fraction) -> tuple[Rows, Rows]:
    if _has_nanoseconds(node):
        rows, times = times_of(node, episode)
        return rows, times - times[0]
    rows = node.episodes.parts.rows(episode)
    seconds, error = _seconds(node, rows, episode)
    times = np.rint(seconds * SECOND).astype(np.int64)
    ticks = tick_times(np.rint(times / float(period)).astype(np.int64), period)
    slack = min(max(error * SECOND, _SLACK_NS), float(period) / 4)
    is_on_tick = np.abs(times - ticks) <= min(slack, np.diff(times).min(initial=SECOND) / 4)
    return rows, np.where(is_on_tick, ticks, times)


def resampled(node: Node, fps: float, method: str, tolerance: float | None) -> tuple[Node, int]:
    """Also returns the number of rows that are left out."""
    period = period_of(fps)
    limit = tolerance_of(tolerance)
    is_linear = check_method(method) == "linear"
    if node.live:
        raise TypeError("the rows of a buffer may change; resample a copy of them")
    has_times = _has_nanoseconds(node) or has_timestamps(node)
    if not has_times and None in stated_rates(node):
        raise ValueError("it has no rate and no key 'timestamp' or 'time_ns'; set batch.metadata['fps']")

    nothing = np.zeros(0, np.int64)
    matches = [(nothing, nothing, np.zeros(0))]
    pieces = []
    origins = []
    left_out = 0
    for episode in np.flatnonzero(node.episodes.lengths).tolist():
        rows, times = _rows_and_times(node, episode, period)
        ticks = grid(0, int(times[-1]), period)
        found = match(times, ticks, method, limit)
        kept = np.flatnonzero(found.is_there)
        left_out += len(ticks) - len(kept)
        matches.append((rows[found.rows[kept]], rows[found.later[kept]], found.shares[kept if is_linear else nothing]))
        for piece in np.split(ticks[kept], run_starts(kept)[1:]):
            pieces.append((piece - piece[0]) / SECOND)
            origins.append(episode)

    episodes = cut_from(node.episodes, np.array(origins, np.int64), np.array(list(map(len, pieces)), np.int64))
    first, later, shares = map(np.concatenate, zip(*matches, strict=True))
    sampled = SampledNode(node, episodes, Match(first, later, shares, nothing), is_linear)
    seconds = np.concatenate([np.zeros(0), *pieces])
    old = node.space.leaves.get(TIMESTAMP)
    if old is not None and old.dtype.kind == "f" and old.shape in ((), (1,)):
        seconds = seconds.astype(old.dtype).reshape(-1, *old.shape)
    clock = clock_node(seconds, episodes, node)
    clock.metadata = sampled.metadata | {"fps": fps}
    sources = {path: Source(sampled, path) for path in node.space.leaves}
    space = node.space
    if has_times and isinstance(space, DictSpace):
        sources[TIMESTAMP] = Source(clock, TIMESTAMP)
        space = merge(space, clock.space) if old is None else space.with_leaves({**space.leaves, **clock.space.leaves})
    return over_clock(clock, space, sources), left_out
