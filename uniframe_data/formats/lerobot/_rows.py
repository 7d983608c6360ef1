"""Finds each episode's rows in the parquet files."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface._dtypes import Host

from ..._errors import CorruptDataError, MissingFileError, UniframeError, some_of
from ..._rows import run_starts
from ..._threads import run_parallel
from ...files._source import SourceFile, walk
from ...storages.arrow._convert import to_numpy
from ...storages.arrow._file import opened
from ...storages.arrow._table import Footer, Range
from .._base import OpenRequest
from ._meta import Meta

_EPISODE_FILE = re.compile(r"episode_(\d+)\.\w+")


@dataclass
class EpisodeRows:
    range: Range
    frame_numbers: Host | None  # The frame_index column, unless it simply counts from 0.


def files_by_episode(paths: list[Path]) -> dict[int, list[Path]]:
    """v2 files by the number in their names, for datasets whose path templates are wrong."""
    found: dict[int, list[Path]] = {}
    for path in paths:
        if match := _EPISODE_FILE.fullmatch(path.name):
            found.setdefault(int(match[1]), []).append(path)
    return found


def pick_file(request: OpenRequest, declared: Path, found: list[Path], template: str) -> Path:
    if not found or declared in found or declared.exists():
        return declared
    if len(found) > 1:
        raise CorruptDataError(f"is missing, and any of {some_of(found)} could be meant", declared)
    request.note(f"{template} does not fit the files, which were found by their names")
    return found[0]


def _scan(path: Path, only: int | None) -> dict[int, EpisodeRows]:
    """The episodes in one file. In v2 a file is `only` one episode, whatever its column says."""
    file = SourceFile.at(path)
    with opened(file) as handle:
        footer = Footer.of(file, handle)
        table = handle.read([name for name in ("episode_index", "frame_index") if name in footer.types])
        try:
            columns = {name: to_numpy(table[name], BoxSpace(None, None, (), "int64")) for name in table.column_names}
        except ValueError as error:
            raise CorruptDataError(f"episode_index or frame_index {error}", path) from None
    count = sum(footer.group_lengths)
    if only is None and "episode_index" not in columns:
        raise CorruptDataError("has no episode_index column to tell its episodes apart", path)
    starts = run_starts(columns["episode_index"], 0).tolist() if "episode_index" in columns else [0]
    if only is not None and len(starts) > 1:
        raise CorruptDataError(f"should be one episode, but its episode_index changes at row {starts[1]}", path)
    found = {}
    for start, stop in zip(starts, [*starts[1:], count], strict=False):
        number = int(columns["episode_index"][start]) if only is None else only
        if number in found:
            raise CorruptDataError(f"the rows of episode {number} are not together", path)
        frames = columns["frame_index"][start:stop].copy() if "frame_index" in columns else None
        plain = frames is None or np.array_equal(frames, np.arange(stop - start))
        found[number] = EpisodeRows(Range(footer, start, stop - start), None if plain else frames)
    return found


class RowFinder:
    """Knows which episodes there are, from the metadata and the files together, and reads only the files needed."""

    def __init__(self, request: OpenRequest, meta: Meta) -> None:
        self._request, self._meta = request, meta
        self._scans: dict[Path, dict[int, EpisodeRows] | UniframeError] = {}
        self._on_disk = walk(meta.root / "data", ".parquet")
        self._declared = {number: meta.path("data_path", number) for number in meta.episodes}
        if meta.is_v3:
            # The metadata may lag behind the rows; without a choice of episodes every file is needed anyway.
            declared = set(self._declared.values())
            whole = request.episodes is None
            self._scan_all({path: None for path in self._on_disk if whole or path not in declared})
            present = {number for scan in self._scans.values() if isinstance(scan, dict) for number in scan}
            for path, scan in self._scans.items():
                if isinstance(scan, UniframeError) and path not in declared:
                    request.note(f"a file that the metadata does not list is left out ({scan})")
        else:
            self._by_name = files_by_episode(self._on_disk)
            present = set(self._by_name)
        self.numbers = sorted(present | set(meta.episodes))
        if unlisted := sorted(present - set(meta.episodes)):
            request.note(f"the metadata does not list the episodes {some_of(unlisted)}, whose rows are there")
        if not self.numbers:
            raise MissingFileError("has no parquet files with episodes", meta.root / "data")

    def _scan_all(self, files: dict[Path, int | None]) -> None:
        def scan(path: Path) -> None:
            try:
                self._scans[path] = _scan(path, files[path])
            except UniframeError as error:
                self._scans[path] = error

        run_parallel(scan, [path for path in files if path not in self._scans])

    def _path(self, number: int) -> Path | None:
        declared = self._declared.get(number) or self._meta.path("data_path", number)
        if declared is None or self._meta.is_v3:
            return declared
        return pick_file(self._request, declared, self._by_name.get(number, []), "data_path")

    def find(self, numbers: list[int]) -> dict[int, EpisodeRows | UniframeError]:
        paths = {number: self._path(number) for number in numbers}
        self._scan_all({path: None if self._meta.is_v3 else number for number, path in paths.items() if path})
        holders = self._holders()
        if self._meta.is_v3 and any(number not in holders for number in numbers):
            self._scan_all(dict.fromkeys(self._on_disk))
            holders = self._holders()
        found: dict[int, EpisodeRows | UniframeError] = {}
        for number, path in paths.items():
            candidates = holders.get(number, {})
            if len(candidates) > 1:
                files = some_of(sorted(candidates))
                found[number] = CorruptDataError(
                    f"episode {number} has rows in several files: {files}", self._meta.root
                )
            elif candidates:
                found[number] = next(iter(candidates.values()))
                if path and path not in candidates:
                    self._request.note("the metadata puts some episodes in other files than those with their rows")
            else:
                scan = self._scans[path] if path else None
                absent = MissingFileError(f"has no rows of episode {number}", path or self._meta.root / "data")
                found[number] = scan if isinstance(scan, UniframeError) else absent
        return found

    def _holders(self) -> dict[int, dict[Path, EpisodeRows]]:
        holders: dict[int, dict[Path, EpisodeRows]] = {}
        for path, scan in self._scans.items():
            for number, rows in scan.items() if isinstance(scan, dict) else ():
                holders.setdefault(number, {})[path] = rows
        return holders
