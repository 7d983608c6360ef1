"""Puts channels with their own times on one clock."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import DictSpace
from uniframe_interface.arrays import Host, KeyPath
from uniframe_interface.backends import to_host

from ...common import Rows, run_starts, some_of
from ...storages import DictStorage, TensorStorage
from ..nodes import AssembledNode, Episodes, Node, Source, StorageNode
from ._cutting import WHOLE, Span, spans_of_markers, spans_of_ranges
from ._matching import NO_LIMIT, SECOND, Match, check_method, grid, match, nanoseconds, period_of, tolerance_of
from ._sampled import SampledNode

TIME = ("time_ns",)
TIMESTAMP = ("timestamp",)
_NEAR_A_WHOLE_RATE = 0.01


class Channel(NamedTuple):
    """How one channel is read. One that `is_optional` costs no row: it is blank before its first message.

    One that `is_constant` has its first message there instead.
    """

    node: Node
    method: str = "previous"
    tolerance: float | None = None
    offsets: Any = None
    is_optional: bool = False
    is_constant: bool = False


@dataclass
class Alignment:
    """What is asked for. `left_out` then counts the rows that each channel has cost, and `oldest` its greatest age."""

    channels: Mapping[str, Channel]
    clock: str | None = None
    fps: float | None = None
    ranges: Any = None
    markers: Node | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    rows_left_out: int = 0
    oldest: dict[str, int] = field(default_factory=dict)

    def loss(self) -> str | None:
        causes = some_of([f"{name!r} for {count}" for name, count in self.left_out.most_common() if count])
        rows = "1 row is" if self.rows_left_out == 1 else f"{self.rows_left_out} rows are"
        return f"{rows} left out, since a channel has no value then ({causes})" if self.rows_left_out else None


def times_of(node: Node, episode: int) -> tuple[Rows, Rows]:
    """An episode's rows in the order of their times, and those times."""
    rows = node.episodes.parts.rows(episode)
    times = to_host(node.read({TIME: rows})[TIME]).reshape(-1).astype(np.int64, copy=False)
    if (times[1:] < times[:-1]).any():
        order = times.argsort(kind="stable")
        return rows[order], times[order]
    return rows, times


def _check(alignment: Alignment) -> int:
    """Returns the number of episodes."""
    channels = alignment.channels
    if not channels or "timestamp" in channels:
        raise ValueError("name at least one channel, and none 'timestamp'")
    if (alignment.clock is None) == (alignment.fps is None):
        raise ValueError(f"give either clock=, which is one of {list(channels)}, or fps=")
    if alignment.clock is not None and alignment.clock not in channels:
        raise KeyError(f"the clock {alignment.clock!r} is not among the channels {list(channels)}")
    nodes = {name: channel.node for name, channel in channels.items()}
    for name, node in (nodes | ({"markers": alignment.markers} if alignment.markers is not None else {})).items():
        leaf = node.space.leaves.get(TIME)
        if leaf is None or leaf.dtype.kind not in "iu" or leaf.dtype.itemsize < 8 or leaf.shape not in ((), (1,)):
            raise ValueError(f"{name!r} needs a key 'time_ns' of int64, and has {leaf.summary() if leaf else 'none'}")
        if node.live:
            raise TypeError(f"the rows of {name!r} are a buffer's, and may change; align a copy of them")
        nodes[name] = node
    counts = {name: len(node.episodes) for name, node in nodes.items()}
    if len({count for count in counts.values() if count}) > 1:
        raise ValueError(f"channels are aligned episode by episode, but their numbers of episodes are {counts}")
    if alignment.ranges is not None and (alignment.markers is not None or max(counts.values()) > 1):
        raise ValueError("ranges= cuts one recording, and does not go with markers=")
    return max(counts.values())


class _Track:
    """One channel, and its matches so far."""

    def __init__(self, name: str, channel: Channel) -> None:
        self.channel = channel
        self._method = check_method(channel.method)
        self._tolerance = tolerance_of(channel.tolerance)
        self._offsets = nanoseconds(0 if channel.offsets is None else channel.offsets, "each offset")
        if channel.offsets is not None and (self._offsets.ndim != 1 or not len(self._offsets)):
            raise ValueError(f"the offsets of {name!r} are a list of seconds, got {channel.offsets!r:.60}")
        self.rows = self.times = np.zeros(0, np.int64)
        self.oldest = 0
        self._kept = [self.match_at(self.times)]

    def turn_to(self, episode: int) -> None:
        if len(self.channel.node.episodes):
            self.rows, self.times = times_of(self.channel.node, episode)

    def first_time(self) -> int:
        return int(self.times[0] - self._offsets.min())

    def last_time(self) -> int:
        """After it, a line would have no other end."""
        return int(self.times[-1] - self._offsets.max()) if self._method == "linear" else NO_LIMIT

    def match_at(self, times: Rows, own_rows: Rows | None = None) -> Match:
        """`own_rows` are the clock's own messages, each of which has a row even if their times are equal."""
        wanted = np.add.outer(times, self._offsets)
        found = match(self.times, wanted, self._method, self._tolerance)
        rows, later, shares, is_there = found
        if own_rows is not None:
            own = own_rows.reshape(-1, *[1] * self._offsets.ndim)
            rows, later = (np.where(self._offsets == 0, own, each) for each in (rows, later))
        if self.channel.is_optional:
            rows = np.where(is_there, rows, 0 if self.channel.is_constant and len(self.times) else -1)
            later = np.where(is_there, later, rows)
            is_there = np.ones_like(is_there)
        return Match(rows, later, shares, np.asarray(is_there.all(1)) if self._offsets.ndim else is_there)

    def keep(self, times: Rows, found: Match, kept: Rows) -> None:
        rows = found.rows[kept]
        if len(self.times) and len(kept):
            self.oldest = max(self.oldest, int((np.add.outer(times[kept], self._offsets) - self.times[rows]).max()))
        below = np.append(self.rows[:0], -1) if not len(self.rows) else self.rows
        rows, later = (np.where(each < 0, -1, below[each]) for each in (rows, found.later[kept]))
        self._kept.append(Match(rows, later, found.shares[kept] if self._method == "linear" else kept, kept))

    def node(self, episodes: Episodes) -> Node:
        is_linear = self._method == "linear"
        rows = np.concatenate([each.rows for each in self._kept])
        later = np.concatenate([each.later for each in self._kept]) if is_linear else rows
        shares = np.concatenate([each.shares for each in self._kept]) if is_linear else np.zeros(0)
        return SampledNode(self.channel.node, episodes, Match(rows, later, shares, np.zeros(0)), is_linear)


def _spans(alignment: Alignment, tracks: Mapping[str, _Track], episode: int) -> list[Span]:
    if alignment.markers is not None:
        has_markers = len(alignment.markers.episodes) > 0
        return spans_of_markers(alignment.markers, *times_of(alignment.markers, episode)) if has_markers else []
    firsts = [int(track.times[0]) for track in tracks.values() if len(track.times) and not track.channel.is_optional]
    return [WHOLE] if alignment.ranges is None else spans_of_ranges(alignment.ranges, min(firsts, default=0))


def _ticks(alignment: Alignment, tracks: Mapping[str, _Track], span: Span) -> tuple[Rows, Rows | None]:
    """The times of the rows, and with a clock, which of its messages they are."""
    if alignment.fps is None:
        times = tracks[str(alignment.clock)].times
        own = np.arange(times.searchsorted(span.start), times.searchsorted(span.stop))
        return times[own], own
    needed = [track for track in tracks.values() if len(track.times) and not track.channel.is_optional]
    start = max([span.start, *(track.first_time() for track in needed)]) if needed else 0
    end = max((int(track.times[-1]) for track in needed), default=-1)
    return grid(
        start, min(end, span.stop - 1, *(track.last_time() for track in needed)), period_of(alignment.fps)
    ), None


def _pieces(alignment: Alignment, tracks: Mapping[str, _Track], span: Span) -> Iterator[Rows]:
    """The times of each run of rows that have all their values."""
    times, own = _ticks(alignment, tracks, span)
    found = {name: track.match_at(times, own if name == alignment.clock else None) for name, track in tracks.items()}
    kept = np.flatnonzero(np.all([each.is_there for each in found.values()], 0))
    alignment.rows_left_out += len(times) - len(kept)
    for name, track in tracks.items():
        alignment.left_out[name] += int((~found[name].is_there).sum())
        track.keep(times, found[name], kept)
    if len(kept):
        yield from np.split(times[kept], run_starts(kept)[1:])


def _describe(sources: list[Episodes], origins: list[tuple[int, dict[str, Any]]], number: int) -> dict[str, Any]:
    episode, own = origins[number]
    metadata: dict[str, Any] = {}
    for source in reversed(sources):
        metadata |= source.metadata(episode)
    return metadata | own


def _measured_rate(pieces: list[Rows]) -> float | None:
    periods = np.concatenate([np.zeros(0), *map(np.diff, pieces)])
    if not periods.any():
        return None
    rate = SECOND / float(periods[periods < 1.9 * np.median(periods[periods > 0])].mean())
    return round(rate) if abs(rate - round(rate)) < _NEAR_A_WHOLE_RATE * rate else float(f"{rate:.4g}")


def clock_node(seconds: Host, episodes: Episodes, like: Node) -> Node:
    """A node with the one key `timestamp`."""
    return StorageNode(DictStorage({"timestamp": TensorStorage(seconds)}), episodes, like.backend)


def over_clock(clock: Node, space: Any, sources: Mapping[KeyPath, Source]) -> Node:
    node = AssembledNode(clock, space, sources)
    below = [source.node for source in sources.values()]
    node.is_remote = any(each.is_remote for each in below)
    node.is_random = any(each.is_random for each in below)
    node.reads_in_bulk = all(each.reads_in_bulk for each in below)
    return node


def aligned(alignment: Alignment) -> Node:
    count = _check(alignment)
    tracks = {name: _Track(name, channel) for name, channel in alignment.channels.items()}
    pieces = []
    origins = []
    for episode in range(count):
        for track in tracks.values():
            track.turn_to(episode)
        for span in _spans(alignment, tracks, episode):
            for times in _pieces(alignment, tracks, span):
                pieces.append(times)
                origins.append((episode, span.metadata | {"start_ns": int(times[0])}))
    alignment.oldest = {name: track.oldest for name, track in tracks.items()}
    nodes = [channel.node for channel in alignment.channels.values()]
    described = [node.episodes for node in nodes if len(node.episodes)]
    episodes = Episodes(np.array(list(map(len, pieces)), np.int64), functools.partial(_describe, described, origins))
    seconds = np.concatenate([np.zeros(0), *((times - times[0]) / SECOND for times in pieces)])
    clock = clock_node(seconds, episodes, nodes[0])
    fps = alignment.fps or _measured_rate(pieces)
    clock.metadata = {} if fps is None else {"fps": fps}

    sampled = {name: track.node(episodes) for name, track in tracks.items()}
    sources = {(name, *path): Source(node, path) for name, node in sampled.items() for path in node.space.leaves}
    spaces = {name: node.space for name, node in sampled.items()} | {"timestamp": clock.space.leaves[TIMESTAMP]}
    return over_clock(clock, DictSpace(spaces), sources | {TIMESTAMP: Source(clock, TIMESTAMP)})
