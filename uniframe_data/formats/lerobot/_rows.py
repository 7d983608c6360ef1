"""Finds each episode's rows in the parquet files."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host

from ...common import CorruptDataError, MissingFileError, Rows, UniframeError, run_parallel, run_starts, some_of
from ...files import SourceFile, is_remote
from ...storages.arrow.tables import Footer, Range, element_type, opened, to_numpy
from .._base import DATA_FAULTS, OpenRequest
from ._meta import Meta
from ._pairing import rounding_of
from ._paths import PathTemplate, files_by_episode, pick_file

_SCANNED = {"episode_index": np.int64, "frame_index": np.int64, "task_index": np.int64, "timestamp": np.float64}
_USUAL_TYPES = (pa.int64(), pa.float32())


@dataclass
class EpisodeRows:
    """Where an episode's rows are, and what ties them to frames and to tasks."""

    range: Range
    has_timestamps: bool
    times: Host | None = None  # The timestamps, unless they simply count from 0 at the declared rate.
    frame_numbers: Host | None = None  # The frame_index column, unless it simply counts from 0.
    task_numbers: list[int] | None = None  # The distinct values of task_index, if it has only whole numbers.


def _numbers(column: Any, wanted: type) -> Host | None:
    """A column of single numbers; None if it holds anything else."""
    if column.type in _USUAL_TYPES and not column.null_count:
        values = column.to_numpy()
    else:
        dtype = element_type(column.type)[1]
        if dtype is None or dtype.hasobject:
            return None
        try:
            values = to_numpy(column, BoxSpace(None, None, (), dtype))
        except ValueError:
            return None
    if values.dtype == wanted or wanted is np.float64:
        return values.astype(wanted, copy=False)
    with np.errstate(invalid="ignore"):
        numbers = values.astype(wanted)
    return numbers if np.array_equal(numbers, values) else None


def _episode_rows(footer: Footer, starts: Rows, columns: dict[str, Host], fps: float | None) -> list[EpisodeRows]:
    """The episodes that begin at these rows of a file. Each check runs over the whole file, since there may be many."""
    count = sum(footer.group_lengths)
    lengths = np.append(starts[1:], count) - starts
    steps = np.arange(count) - starts.repeat(lengths)
    times = columns.get("timestamp")
    frames = columns.get("frame_index")
    tasks = columns.get("task_index")

    def in_all_rows(holds: Host) -> list[bool]:
        return np.logical_and.reduceat(holds, starts).tolist()

    never = [False] * len(starts)
    on_the_clock = never
    if times is not None and fps is not None:
        on_the_clock = in_all_rows(np.abs(times - steps / fps) <= rounding_of(steps / fps))
    counts_from_zero = never if frames is None else in_all_rows(frames == steps)
    has_one_task = never if tasks is None else in_all_rows(tasks == tasks[starts].repeat(lengths))
    found = []
    for at, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        span = slice(start, start + length)
        rows = EpisodeRows(Range(footer, start, length), has_timestamps=times is not None)
        if times is not None and not on_the_clock[at]:
            rows.times = times[span].copy()
        if frames is not None and not counts_from_zero[at]:
            rows.frame_numbers = frames[span].copy()
        if tasks is not None:
            rows.task_numbers = [int(tasks[start])] if has_one_task[at] else np.unique(tasks[span]).tolist()
        found.append(rows)
    return found


def scan_table(
    file: SourceFile, fps: float | None, only: int | None, declared: Callable[[int], Host] | None = None
) -> dict[int, EpisodeRows]:
    """The episodes in one file. In v2 a file is `only` one episode, whatever its column says.

    `declared(count)` gives the episode of each row of a file that does not say so itself.
    """
    with opened(file) as handle:
        footer = Footer.of(file, handle)
        names = [name for name in _SCANNED if name in footer.types and name not in footer.repeated_names]
        table = handle.read(names)
        read = {name: _numbers(table[name], _SCANNED[name]) for name in names}
    columns = {name: values for name, values in read.items() if values is not None}
    count = sum(footer.group_lengths)
    if not count:
        return {}
    episodes = columns.get("episode_index")
    if episodes is None:
        episodes = declared(count) if only is None and declared else np.zeros(1, np.int64)
    starts = run_starts(episodes, 0)
    if only is not None and len(starts) > 1:
        raise CorruptDataError(f"should be one episode, but its episode_index changes at row {starts[1]}", file.path)
    numbers = episodes[starts].tolist() if only is None else [only]
    found = {}
    for number, rows in zip(numbers, _episode_rows(footer, starts, columns, fps), strict=True):
        if number in found:
            raise CorruptDataError(f"the rows of episode {number} are not together", file.path)
        found[number] = rows
    return found


class RowFinder:
    """Knows which episodes there are, from the metadata and the files together, and reads only the files needed."""

    def __init__(self, request: OpenRequest, meta: Meta) -> None:
        self._request = request
        self._meta = meta
        self._template = PathTemplate(request, meta, "data_path")
        self._scans: dict[Path, dict[int, EpisodeRows] | UniframeError] = {}
        self._declared = {number: self._template.path(number) for number in meta.episodes}
        if meta.is_v3:
            # The metadata may lag behind the rows; without a choice of episodes every file is needed anyway.
            declared = set(self._declared.values())
            whole = request.episodes is None
            self._scan_all({path: None for path in meta.tables if whole or path not in declared})
            present = {number for scan in self._scans.values() if isinstance(scan, dict) for number in scan}
            for path, scan in self._scans.items():
                if isinstance(scan, UniframeError) and path not in declared:
                    request.note(f"a file that the metadata does not list is left out ({scan})")
        else:
            self._by_name = files_by_episode(meta.tables)
            present = set(self._by_name)
        self.numbers = sorted(present | set(meta.episodes))
        unlisted = sorted(present - set(meta.episodes))
        if unlisted:
            request.note(f"the metadata does not list the episodes {some_of(unlisted)}, whose rows are there")
        if not self.numbers:
            raise MissingFileError("has no parquet files with episodes", meta.root / "data")

    def _declared_episodes(self, path: Path, count: int) -> Host:
        """The episode of each row of a file that does not say so itself, if the declared lengths fill it exactly."""
        is_only_file = self._meta.tables == [path]
        numbers = sorted(number for number, declared in self._declared.items() if declared == path or is_only_file)
        lengths = [max(self._meta.length(number) or 0, 0) for number in numbers]
        if sum(lengths) != count:
            raise CorruptDataError("has no episode_index column of whole numbers to tell its episodes apart", path)
        self._request.note("the tables have no usable episode_index, so the declared lengths part the episodes")
        return np.repeat(numbers, lengths)

    def _scan_all(self, files: dict[Path, int | None]) -> None:
        def scan(path: Path) -> None:
            try:
                declared = functools.partial(self._declared_episodes, path)
                self._scans[path] = scan_table(SourceFile.at(path), self._meta.fps, files[path], declared)
            except DATA_FAULTS as error:
                self._scans[path] = error

        run_parallel(scan, [path for path in files if path not in self._scans], waits=is_remote(self._meta.root))

    def _path(self, number: int) -> Path | None:
        declared = self._declared.get(number) or self._template.path(number)
        if declared is None or self._meta.is_v3:
            return declared
        return pick_file(self._request, declared, self._by_name.get(number, []), "data_path")

    def find(self, numbers: list[int]) -> dict[int, EpisodeRows | UniframeError]:
        paths = {number: self._path(number) for number in numbers}
        self._scan_all({path: None if self._meta.is_v3 else number for number, path in paths.items() if path})
        holders = self._holders()
        if self._meta.is_v3 and any(number not in holders for number in numbers):
            self._scan_all(dict.fromkeys(self._meta.tables))
            holders = self._holders()
        found: dict[int, EpisodeRows | UniframeError] = {}
        for number, path in paths.items():
            candidates = holders.get(number, {})
            if len(candidates) > 1:
                cause = f"episode {number} has rows in several files: {some_of(sorted(candidates))}"
                found[number] = CorruptDataError(cause, self._meta.root)
            elif candidates:
                found[number] = next(iter(candidates.values()))
                if path and path not in candidates:
                    self._request.note("the metadata puts some episodes in other files than those with their rows")
            else:
                scan = self._scans[path] if path else None
                absent = MissingFileError(f"has no rows of episode {number}", path or self._meta.root / "data")
                found[number] = scan if isinstance(scan, UniframeError) else absent
        return found

    def lengths(self, numbers: list[int]) -> list[int | None]:
        """The rows of each episode, or its declared length where they are missing."""
        found = self.find(numbers)
        return [
            rows.range.length if isinstance(rows, EpisodeRows) else self._meta.length(number)
            for number, rows in found.items()
        ]

    def _holders(self) -> dict[int, dict[Path, EpisodeRows]]:
        holders: dict[int, dict[Path, EpisodeRows]] = {}
        for path, scan in self._scans.items():
            for number, rows in scan.items() if isinstance(scan, dict) else ():
                holders.setdefault(number, {})[path] = rows
        return holders
