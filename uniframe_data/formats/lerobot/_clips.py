"""Cuts one video file into the clips that the rows of its episodes show."""

import functools

import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError, Rows, run_starts, some_of
from ...files import SourceFile
from ...storages.video import Clip, index_of, too_short
from ._pairing import BY_POSITION, Pairing, pair, period_of
from ._rows import EpisodeRows
from ._spans import Claim, Span, counted_spans, is_timed_at, spans_in_order, timed_spans
from ._timing import Timing, declared_timing

Remarks = dict[str, list[str]]  # For each remark on a camera, the episodes that it applies to.

_UNPLACED = "have no times in the table of episodes, but a frame for each row, so the episodes are taken in order"
_UNTIMED = "are paired by frame_index, because the rows' timestamps are not usable"
_OTHER_CLOCK = "end before the rows' timestamps begin, so these are counted from each episode's first row"


def timing_of(file: SourceFile) -> Timing:
    return declared_timing(file) or Timing.of(index_of(file, trusts_tables=True).frames["time"])


class VideoFile:
    """One file of a camera, and the episodes that share it."""

    def __init__(
        self, file: SourceFile, timing: Timing, claims: dict[int, Claim], fps: float | None, remarks: Remarks
    ) -> None:
        self._file = file
        self._fps = fps
        self._remarks = remarks
        self._length = timing.length
        self._is_on_the_clock = fps is not None and timing.runs_at(fps)
        begins = [claim.begin for claim in claims.values()]
        self._first_begin = min(begin or 0 for begin in begins)

        spans = counted_spans(claims, timing.length, fps)
        if spans is None and (None in begins or len(set(begins)) < len(begins)):
            spans = spans_in_order(claims, timing.length)
            if spans is not None:
                self._remark(_UNPLACED, file.path)
        self._is_counted = spans is not None
        self._spans = self._timed_spans(claims) if spans is None else spans

    def _remark(self, remark: str, where: str) -> None:
        self._remarks.setdefault(remark, []).append(where)

    def _timed_spans(self, claims: dict[int, Claim]) -> dict[int, Span]:
        unknown = [number for number, claim in claims.items() if claim.begin is None]
        if unknown:
            cause = f"the metadata does not say where episodes {some_of(unknown)} begin in it"
            raise CorruptDataError(cause, self._file.path)
        if self._fps is not None and is_timed_at(claims, self._times, self._fps):
            self._times = np.arange(len(self._times)) / self._fps
            self._remark(f"state another rate, but are read at the dataset's {self._fps} fps", self._file.path)
        if len(claims) == 1 and not self._first_begin and next(iter(claims.values())).end is None:
            return dict.fromkeys(claims, Span(0, len(self._times), 0.0))
        return timed_spans(claims, self._times - self._origin(self._first_begin), self._period)

    @functools.cached_property
    def _times(self) -> Host:
        """The time of each frame, which takes an index of the file."""
        return np.array(index_of(self._file, trusts_tables=True).frames["time"])

    @functools.cached_property
    def _period(self) -> float:
        return period_of(self._times, 1 / (self._fps or 1))

    def _origin(self, earliest: float) -> float:
        """A file's clock may start late. Times that would lie before its first frame count from that frame."""
        first = float(self._times[0])
        return first if earliest < first - self._period / 2 else min(first, 0.0)

    def _row_times(self, rows: EpisodeRows, where: str) -> Host | None:
        """None if nothing says when the rows are."""
        times = rows.times
        if times is not None and not (np.abs(times) < 1e18).all():
            times = None
        if times is not None and (len(times) == 1 or times.min() < times.max()):
            return times
        if rows.times is not None:
            self._remark(_UNTIMED, where)
        if self._fps is None:
            return None
        is_on_the_clock = rows.has_timestamps and rows.times is None
        if is_on_the_clock or rows.frame_numbers is None:
            return np.arange(rows.range.length) / self._fps
        return rows.frame_numbers / self._fps

    def _pair(self, span: Span, rows: EpisodeRows, where: str) -> Pairing:
        length = rows.range.length
        row_times = self._row_times(rows, where)
        if row_times is None or not span.length:
            if span.length == length:
                return Pairing(np.arange(length))
            return Pairing(np.arange(length) if rows.frame_numbers is None else rows.frame_numbers, _UNTIMED)
        if self._is_counted and self._is_on_the_clock and self._fps is not None:
            period = 1 / self._fps
            frame_times = np.arange(span.length) * period
        else:
            period = self._period
            frame_times = self._times[span.start : span.start + span.length]
            if len(frame_times) < span.length:
                raise too_short(self._file, len(self._times), self._length)
            if self._is_counted:
                frame_times = frame_times - frame_times[0]
            else:
                is_alone = len(self._spans) == 1
                frame_times = frame_times - self._origin(self._first_begin + row_times.min() * is_alone)
                row_times = row_times + span.zero
        counts_from_zero = rows.frame_numbers is None
        if row_times.min() >= frame_times[-1] + period and counts_from_zero and span.length != length:
            self._remark(_OTHER_CLOCK, where)
            row_times = row_times - row_times.min() + frame_times[0]
        return pair(row_times, frame_times, period, period_of(row_times, 1 / (self._fps or 1)))

    def clips(self, number: int, rows: EpisodeRows) -> list[Clip]:
        span = self._spans[number]
        length = rows.range.length
        where = f"{self._file.path} has {span.length} frames for the {length} rows of episode {number}"
        is_plain = rows.times is None and (rows.has_timestamps or rows.frame_numbers is None)
        if self._is_counted and is_plain:
            if not self._is_on_the_clock and self._fps is not None:
                self._remark(BY_POSITION, where)
            return [Clip(self._file, span.start, length)]
        frames, remark = self._pair(span, rows, where)
        self._check_range(number, span, frames)
        if remark is not None:
            self._remark(remark, where)
        firsts = run_starts(frames)
        starts = (frames[firsts] + span.start).tolist()
        counts = np.diff(firsts, append=length).tolist()
        return [Clip(self._file, start, count) for start, count in zip(starts, counts, strict=True)]

    def _check_range(self, number: int, span: Span, frames: Rows) -> None:
        needed = int(frames.max()) + 1
        if frames.min() < 0:
            raise CorruptDataError(f"episode {number} has rows from before its first frame", self._file.path)
        if needed <= span.length:
            return
        if span.start + span.length >= len(self._times):
            raise too_short(self._file, len(self._times), span.start + needed)
        cause = f"the video has {span.length} frames for episode {number}, but its table needs {needed}"
        raise CorruptDataError(cause, self._file.path)
