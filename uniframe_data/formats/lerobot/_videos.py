"""Finds each episode's frames in the video files."""

import functools
from contextlib import suppress
from pathlib import Path

from ...common import MissingFileError, UniframeError, run_parallel, some_of
from ...files import SourceFile, is_remote
from ...storages.video import Clip, track_tables
from .._base import DATA_FAULTS, OpenRequest
from ._clips import Remarks, VideoFile, timing_of
from ._meta import Meta
from ._pairing import LONGER
from ._paths import PathTemplate, files_by_episode, pick_file
from ._rows import EpisodeRows, RowFinder
from ._spans import Claim
from ._values import as_number

Found = dict[int, list[Clip] | UniframeError]


def _fetch_header(path: Path) -> None:
    with suppress(*DATA_FAULTS):  # It comes again when the file is looked at.
        track_tables(SourceFile.at(path))


class VideoFinder:
    """Knows which files hold each camera."""

    def __init__(self, request: OpenRequest, meta: Meta, rows: RowFinder) -> None:
        self._request = request
        self._meta = meta
        self._rows = rows
        self.remarks: set[tuple[str, str]] = set()  # Each that has been noted, with its key.

    @functools.cached_property
    def _template(self) -> PathTemplate:
        return PathTemplate(self._request, self._meta, "video_path")

    def _files_of(self, key: str) -> list[Path]:
        depth = len(self._meta.root.parts)
        return [path for path in self._meta.videos if key in path.parts[depth:-1]]

    def cameras_on_disk(self) -> list[str]:
        """The names of the folders of videos, other than those of chunks."""
        depth = len(self._meta.root.parts) + 1
        folders = (name for path in self._meta.videos for name in path.parts[depth:-1])
        return [name for name in dict.fromkeys(folders) if not name.startswith("chunk")]

    def has_files(self, key: str, numbers: list[int]) -> bool:
        declared = (self._template.path(number, key) for number in numbers)
        return bool(self._files_of(key)) or any(path and path.exists() for path in declared)

    def find(self, key: str, episodes: dict[int, EpisodeRows]) -> Found:
        """The clips that hold a frame for each row of each episode."""
        unplaced = MissingFileError("does not say which video holds them", self._meta.root / "meta" / "episodes")
        found: Found = dict.fromkeys(episodes, unplaced)
        remarks: Remarks = {}
        sharing = self._sharing(key, episodes)
        needed = [path for path, numbers in sharing.items() if any(number in episodes for number in numbers)]
        if is_remote(self._meta.root):
            run_parallel(_fetch_header, needed, waits=True)
        for path in needed:
            wanted = [number for number in sharing[path] if number in episodes]
            try:
                claims = self._claims(key, path, sharing[path], episodes)
                file = SourceFile.at(path)
                video = VideoFile(file, timing_of(file), claims, self._meta.fps, remarks)
            except DATA_FAULTS as error:
                found |= dict.fromkeys(wanted, error)
                continue
            for number in wanted:
                try:
                    found[number] = video.clips(number, episodes[number])
                except DATA_FAULTS as error:
                    found[number] = error
        for fault in found.values():
            if isinstance(fault, UniframeError):
                fault.key = key
        if self._meta.extras["has_spare_frames"]:
            remarks.pop(LONGER, None)
        for remark, places in remarks.items():
            self.remarks.add((key, remark))
            self._request.note(f"videos of {key!r} {remark}: {some_of(places, 3)}")
        return found

    def _sharing(self, key: str, episodes: dict[int, EpisodeRows]) -> dict[Path, list[int]]:
        """The episodes in each file."""
        files = self._files_of(key)
        by_name = files_by_episode(files)
        by_ending: dict[tuple[str, str], list[Path]] = {}
        for file in files if self._meta.is_v3 else ():
            by_ending.setdefault(_numbers_in(file), []).append(file)
        sharing: dict[Path, list[int]] = {}
        for number in self._rows.numbers if self._meta.is_v3 else sorted(episodes):
            path = self._template.path(number, key)
            named = by_name.get(number, [])
            if path is not None:
                others = named or (by_ending.get(_numbers_in(path), []) if self._meta.is_v3 else [])
                sharing.setdefault(pick_file(self._request, path, others, "video_path"), []).append(number)
            elif len(named) == 1:
                sharing[named[0]] = [number]
        return sharing or self._sharing_by_count(files)

    def _sharing_by_count(self, files: list[Path]) -> dict[Path, list[int]]:
        """For metadata that names no file: there is only one, or the episodes fill them exactly, one after another."""
        numbers = self._rows.numbers
        if len(files) == 1:
            return {files[0]: numbers}
        waiting = list(zip(numbers, self._rows.lengths(numbers), strict=True))[::-1]
        sharing: dict[Path, list[int]] = {}
        for path in files:
            room = timing_of(SourceFile.at(path)).length
            while waiting and room > 0:
                number, length = waiting.pop()
                sharing.setdefault(path, []).append(number)
                room -= room + 1 if length is None else length
            if room:
                return {}
        return {} if waiting else sharing

    def _claims(self, key: str, path: Path, numbers: list[int], episodes: dict[int, EpisodeRows]) -> dict[int, Claim]:
        if not self._meta.is_v3:
            return {number: Claim(0.0, None, episodes[number].range.length) for number in numbers}
        begins = [self._time(number, key, "from") for number in numbers]
        if len(numbers) == 1 and begins[0] is None and numbers[0] in files_by_episode([path]):
            begins = [0.0]  # The file is named for this episode.
        if None in begins or len(set(begins)) < len(begins):
            lengths = self._rows.lengths(numbers)  # All depends on them, so the declared ones will not do.
        else:
            lengths = [episodes[n].range.length if n in episodes else self._meta.length(n) for n in numbers]
        ends = [self._time(number, key, "to") for number in numbers]
        return dict(zip(numbers, map(Claim, begins, ends, lengths), strict=True))

    def _time(self, number: int, key: str, end: str) -> float | None:
        value = as_number(self._meta.episodes.get(number, {}).get(f"videos/{key}/{end}_timestamp"))
        return value if value is not None and 0 <= value < 1e9 else None


def _numbers_in(path: Path) -> tuple[str, str]:
    """The chunk and the file number of a v3 path, however they are padded."""
    folder = next((name for name in reversed(path.parts[:-1]) if name.startswith("chunk")), "")
    chunk, file = ("".join(filter(str.isdecimal, name)).lstrip("0") for name in (folder, path.stem))
    return chunk, file
