"""The episodes of a large v2 dataset, whose files are checked against the metadata when they are first read."""

import functools
import os
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...common import CorruptDataError, DataWarning, Rows, changed, ranges
from ...files import Pool, SourceFile, inside, is_remote, shelved, status_of
from ...storages.arrow.tables import Footer, element_type
from ...storages.video import PacketIndex, index_of
from ._clips import Remarks, VideoFile, timing_of
from ._meta import Meta
from ._paths import PathTemplate
from ._rows import EpisodeRows, scan_table
from ._spans import Claim
from ._timing import Timing

_REMEDY = "open the dataset with check_files=True, which goes by the files and not by the metadata"
_MOST_KEPT = 1 << 19


class _Video(NamedTuple):
    """An episode's video, and the frame of each row unless that is the row's own number."""

    file: SourceFile
    frames: Rows | None


def _holds(expected: Any, found: Any) -> bool:
    """Whether a column of the expected type can hold every value of the one that was found."""
    if expected == found:
        return True
    (depth, dtype), (other_depth, other) = element_type(expected), element_type(found)
    return dtype is not None and other is not None and depth == other_depth and np.can_cast(other, dtype)


class UnseenEpisodes:
    """Episodes by their position. `types` are those of the wanted columns, and `moment` is the time of opening."""

    def __init__(self, meta: Meta, numbers: Rows, lengths: Rows, types: dict[str, Any], moment: int) -> None:
        self._meta = meta
        self._templates = {name: PathTemplate(meta.request, meta, name) for name in ("data_path", "video_path")}
        self._numbers = numbers
        self._lengths = lengths
        self._types = types
        self._moment = moment
        self._checked = Pool(_MOST_KEPT)
        self.already_noted: set[tuple[str, str]] = set()

    def footer(self, position: int) -> Footer:
        return self._rows(position).range.footer

    def index(self, key: str, position: int) -> PacketIndex:
        return index_of(self._video(key, position).file, trusts_tables=True)

    def frames(self, key: str, position: int) -> Rows | None:
        return self._video(key, position).frames

    def _file(self, position: int, key: str | None) -> SourceFile:
        template = self._templates["data_path" if key is None else "video_path"]
        (name,) = template.names([int(self._numbers[position])], key)
        path = inside(self._meta.root, name, self._meta.info_path)
        file = SourceFile.at(path)
        if not is_remote(path) and self._has_changed(file.path):
            raise changed(file.path)
        return file

    def _has_changed(self, path: str) -> bool:
        """Whether it was written, or moved here, after the opening. A new link or new permissions are no change."""
        status = status_of(path)
        if status is None or max(status.st_ctime_ns, status.st_mtime_ns * (os.name != "posix")) <= self._moment:
            return False
        folder = status_of(os.path.dirname(path))
        return folder is None or max(status.st_mtime_ns, folder.st_mtime_ns) > self._moment

    def _rows(self, position: int) -> EpisodeRows:
        return self._checked.get(position, functools.partial(self._shared_rows, position))

    def _shared_rows(self, position: int) -> EpisodeRows:
        file = self._file(position, None)
        rows, group_lengths = shelved(("rows", file, self._moment), lambda: self._check_table(file, position))
        footer = Footer.of_lengths(file, group_lengths)
        return replace(rows, range=rows.range._replace(footer=footer))

    def _check_table(self, file: SourceFile, position: int) -> tuple[EpisodeRows, list[int]]:
        """The rows come without their footer, which for a remote file would bring its whole store along."""
        declared = int(self._lengths[position])
        rows = next(iter(scan_table(file, self._meta.fps, only=int(self._numbers[position])).values()), None)
        if rows is None or rows.range.length != declared:
            count = 0 if rows is None else rows.range.length
            raise CorruptDataError(f"has {count} rows, but the metadata says {declared}; {_REMEDY}", file.path)
        footer = rows.range.footer
        for name, expected in self._types.items():
            if name not in footer.types or name in footer.repeated_names:
                raise CorruptDataError(f"lacks this column, which other episodes have; {_REMEDY}", file.path, name)
            if not _holds(expected, footer.types[name]):
                cause = f"has the type {footer.types[name]}, but other episodes have {expected}; {_REMEDY}"
                raise CorruptDataError(cause, file.path, name)
            if name in footer.with_nulls:
                self._note(name, "nulls", f"{file.path}: {name!r} has missing (null) values; floats read as NaN")
        if rows.frame_numbers is not None and (np.diff(rows.frame_numbers) < 0).any():
            self._note("frame_index", "order", f"{file.path}: frame_index goes backwards; rows keep the file's order")
        no_footer: Any = None
        return replace(rows, range=rows.range._replace(footer=no_footer)), footer.group_lengths

    def _video(self, key: str, position: int) -> _Video:
        return self._checked.get((key, position), functools.partial(self._check_video, key, position))

    def _check_video(self, key: str, position: int) -> _Video:
        number = int(self._numbers[position])
        rows = self._rows(position)
        file = self._file(position, key)
        remarks: Remarks = {}
        claims = {number: Claim(0.0, None, rows.range.length)}
        index = index_of(file, trusts_tables=True)  # The read needs it next, so the header is read only once.
        timing = timing_of(file) if index.unchecked is None else Timing.of(index.frames["time"])
        clips = VideoFile(file, timing, claims, self._meta.fps, remarks).clips(number, rows)
        for remark, places in remarks.items():
            self._note(key, remark, f"{self._meta.root}: videos of {key!r} {remark}: {places[0]}")
        if len(clips) == 1 and clips[0].start == 0:
            return _Video(file, None)
        return _Video(file, ranges(*np.array([(clip.start, clip.length) for clip in clips]).T))

    def _note(self, key: str, kind: str, message: str) -> None:
        """Warns of each kind of oddity once."""
        if (key, kind) not in self.already_noted:
            self.already_noted.add((key, kind))
            warnings.warn(message, DataWarning, stacklevel=2)
