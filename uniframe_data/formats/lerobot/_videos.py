"""Finds each episode's frames in the video files."""

import functools
from pathlib import Path

import numpy as np

from ..._errors import CorruptDataError, MissingFileError, UniframeError, some_of
from ..._rows import run_starts
from ...files._source import SourceFile, walk
from ...storages.video._frames import index_of, too_short
from ...storages.video._headers import VIDEO_SUFFIXES, declared_frames
from ...storages.video._storage import Clip
from .._base import OpenRequest
from ._meta import Meta, is_number
from ._rows import EpisodeRows, files_by_episode, pick_file

_TOLERANCE_FRAMES = 0.25


class VideoFinder:
    def __init__(self, request: OpenRequest, meta: Meta) -> None:
        self._request, self._meta = request, meta

    @functools.cached_property
    def _on_disk(self) -> list[Path]:
        return walk(self._meta.root / "videos", *VIDEO_SUFFIXES)

    def _files_of(self, key: str) -> list[Path]:
        depth = len(self._meta.root.parts)
        return [path for path in self._on_disk if key in path.parts[depth:-1]]

    def has_files(self, key: str, numbers: list[int]) -> bool:
        declared = (self._meta.path("video_path", number, key) for number in numbers)
        return bool(self._files_of(key)) or any(path and path.exists() for path in declared)

    def find(self, key: str, episodes: dict[int, EpisodeRows]) -> dict[int, list[Clip] | UniframeError]:
        """The clips that hold a frame for each row of each episode."""
        meta = self._meta
        by_name = {} if meta.is_v3 else files_by_episode(self._files_of(key))
        found: dict[int, list[Clip] | UniframeError] = {}
        sharing: dict[Path, list[int]] = {}
        for number in sorted({*episodes, *meta.episodes} if meta.is_v3 else episodes):
            if path := meta.path("video_path", number, key):
                path = pick_file(self._request, path, by_name.get(number, []), "video_path")
                sharing.setdefault(path, []).append(number)
            elif number in episodes:
                cause = f"does not say which video holds episode {number}"
                found[number] = MissingFileError(cause, meta.root / "meta" / "episodes", key)
        longer: list[str] = []
        for path, numbers in sharing.items():
            if wanted := {number: episodes[number] for number in numbers if number in episodes}:
                try:
                    found |= self._cut(SourceFile.at(path), key, numbers, wanted, longer)
                except UniframeError as error:
                    found |= dict.fromkeys(wanted, error)
        for fault in found.values():
            if isinstance(fault, UniframeError):
                fault.key = key
        if longer:
            self._request.note(f"videos of {key!r} are longer than their tables: {some_of(longer, 3)}")
        return found

    def _cut(
        self, file: SourceFile, key: str, numbers: list[int], wanted: dict[int, EpisodeRows], longer: list[str]
    ) -> dict[int, list[Clip] | UniframeError]:
        """Shares one file out among the episodes in it."""
        spans = self._trusted_spans(file, key, numbers, wanted) or self._measured_spans(file, key, numbers)
        found: dict[int, list[Clip] | UniframeError] = {}
        for number, rows in wanted.items():
            (start, available), length, frames = spans[number], rows.range.length, rows.frame_numbers
            if frames is None or (available == length and bool((np.diff(frames) >= 0).all())):
                frames = np.arange(length)  # One frame for each row, however the rows are numbered.
            needed = int(frames.max()) + 1
            if frames.min() < 0:
                found[number] = CorruptDataError("frame_index is negative", rows.range.footer.file.path)
            elif needed <= available:
                firsts = run_starts(frames).tolist()
                bounds = zip(firsts, [*firsts[1:], length], strict=True)
                found[number] = [Clip(file, start + int(frames[first]), end - first) for first, end in bounds]
                if available > length:
                    longer.append(f"{file.path} has {available} frames for the {length} rows of episode {number}")
            elif start + available >= len(index_of(file)):
                found[number] = too_short(file, len(index_of(file)), start + needed)
            else:
                cause = f"the video has {available} frames for episode {number}, but its table needs {needed}"
                found[number] = CorruptDataError(cause, file.path)
        return found

    def _time(self, number: int, key: str, end: str) -> float | None:
        if not self._meta.is_v3:
            return 0.0 if end == "from" else None
        value = self._meta.episodes[number].get(f"videos/{key}/{end}_timestamp")
        return value if is_number(value) and 0 <= value < 1e9 else None

    def _trusted_spans(
        self, file: SourceFile, key: str, numbers: list[int], wanted: dict[int, EpisodeRows]
    ) -> dict[int, tuple[int, int]] | None:
        """The first frame and the frame count of each episode, if timestamps, lengths and the header all agree."""
        spans, total = {}, 0
        for number in numbers:
            length = wanted[number].range.length if number in wanted else self._meta.episodes[number].get("length")
            time = self._time(number, key, "from")
            if time is None or not is_number(length) or abs(time * (self._meta.fps or 0) - total) > _TOLERANCE_FRAMES:
                return None
            spans[number], total = (total, int(length)), total + int(length)
        return spans if declared_frames(file) == total else None

    def _measured_spans(self, file: SourceFile, key: str, numbers: list[int]) -> dict[int, tuple[int, int]]:
        """The same from the frames' own times, which takes an index of the file."""
        times = index_of(file).frames["time"]
        period = float(np.median(np.diff(times))) if len(times) > 1 else 1 / (self._meta.fps or 1)
        # The time at which each frame starts, and at which the last one ends.
        edges = np.append(times, times[-1] + period) - times[0]
        begins = {number: self._time(number, key, "from") for number in numbers}
        if unknown := [number for number, time in begins.items() if time is None]:
            raise CorruptDataError(
                f"the metadata does not say where episodes {some_of(unknown)} begin in it", file.path
            )
        stated = np.array(list(begins.values()))
        beyond = np.maximum(stated - edges[-1], 0) / period
        positions = np.interp(stated, edges, np.arange(len(edges))) + beyond
        rate = 1 / period
        if np.abs(positions - positions.round()).max() > _TOLERANCE_FRAMES:
            rate = self._meta.fps or rate  # The timestamps were counted at the declared rate, not the video's own.
            positions = stated * rate
        if np.abs(positions - positions.round()).max() > _TOLERANCE_FRAMES:
            raise CorruptDataError("the from_timestamp of its episodes falls between frames", file.path)
        starts = positions.round().astype(np.int64)
        limits = np.append(np.unique(starts[starts < len(times)]), len(times))
        spans = {}
        for number, start, time in zip(numbers, starts.tolist(), stated.tolist(), strict=True):
            available = int(limits[min(limits.searchsorted(start, "right"), len(limits) - 1)]) - start
            # Frames after to_timestamp belong to an episode that the metadata no longer lists.
            if (end := self._time(number, key, "to")) is not None and end > time:
                available = min(available, round((end - time) * (self._meta.fps or rate) + _TOLERANCE_FRAMES))
            spans[number] = start, max(available, 0)
        return spans
