"""The storage over video files."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface._dtypes import Host, empty

from ..._errors import CorruptDataError
from ..._rows import Parts, Rows, groups
from ..._threads import run_parallel
from ...files._source import PathLike, SourceFile
from .._base import Storage, copy_repeats, first_occurrences
from .._image import picture_space
from ._headers import declared_size
from ._index import PacketIndex

if TYPE_CHECKING:
    from ._reading import Run


class Clip(NamedTuple):
    """Consecutive frames of one file."""

    file: SourceFile
    start: int
    length: int


def index_of(file: SourceFile) -> PacketIndex:
    from ._indexing import packet_index  # PyAV takes longer to import than numpy does.

    return packet_index(file)


def whole_clip(file: SourceFile) -> Clip:
    if (size := declared_size(file)) > file.size:
        raise CorruptDataError(f"is cut short: it has {file.size} bytes of {size}", file.path)
    return Clip(file, 0, len(index_of(file)))


def too_short(file: SourceFile, frames: int, needed: int) -> CorruptDataError:
    return CorruptDataError(f"the video has {frames} frames, but its table needs {needed}", file.path)


def check_size(size: Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not isinstance(size, Sequence) or len(size) != 2 or min(map(operator.index, size)) < 1:
        raise ValueError(f"a size is (height, width) in pixels, got {size!r}")
    return int(size[0]), int(size[1])


class VideoStorage(Storage):
    """Video frames. Frame i is exactly the i-th frame that a sequential decode gives.

    Colour reads as uint8 RGB, upright. A grey stream of more than eight bits is depth, and reads as its uint16 values.
    """

    space: BoxSpace

    def __init__(self, _clips: Sequence[Clip], _size: Sequence[int] | None = None) -> None:
        numbers: dict[SourceFile, int] = {}
        self._file_numbers = np.array([numbers.setdefault(clip.file, len(numbers)) for clip in _clips])
        self._files = list(numbers)
        self._parts = Parts([clip.length for clip in _clips])
        self._shifts = np.array([clip.start for clip in _clips], np.int64) - self._parts.starts
        self._needed = np.zeros(len(numbers), np.int64)
        np.maximum.at(self._needed, self._file_numbers, self._shifts + self._parts.ends)
        size = check_size(_size)
        picture = index_of(self._files[0]).picture
        self._resize, self._is_depth = size is not None, picture.is_depth
        shape = (*(size or picture.shown_size), 1 if picture.is_depth else 3)
        self.space = picture_space(shape, np.uint16 if picture.is_depth else np.uint8)

    @classmethod
    def open(cls, paths: PathLike | Sequence[PathLike], size: tuple[int, int] | None = None) -> "VideoStorage":
        """Reads the first video stream of one file, or of several end to end, scaled to `size` (height, width)."""
        paths = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
        if not paths:
            raise ValueError("name at least one file")
        return cls([whole_clip(SourceFile.at(path)) for path in paths], size)

    def __len__(self) -> int:
        return self._parts.total

    def _index(self, number: int) -> PacketIndex:
        file = self._files[number]
        index = index_of(file)
        if len(index) < self._needed[number]:
            raise too_short(file, len(index), int(self._needed[number]))
        picture = index.picture
        if picture.is_depth != self._is_depth or (not self._resize and picture.shown_size != self.space.shape[:2]):
            kind = "depth" if picture.is_depth else "colour"
            cause = f"has {kind} frames of size {picture.shown_size}, but the first file has {self.space._summary()}"
            raise CorruptDataError(cause, file.path)
        return index

    def read(self, rows: Rows) -> Host:
        from ._reading import decode_run, plan_runs

        out = empty((len(rows), *self.space.shape), self.space.dtype)
        clips = self._parts.find(rows)
        frames, origins = rows + self._shifts[clips], np.empty(len(rows), np.int64)
        by_file = list(groups(self._file_numbers[clips]))
        indexes: dict[int, PacketIndex] = {}
        run_parallel(lambda number: indexes.update({number: self._index(number)}), [number for number, _ in by_file])
        runs: list[Run] = []
        for number, positions in by_file:
            distinct, first, origin = first_occurrences(frames[positions])
            origins[positions] = positions[origin]
            runs += plan_runs(indexes[number], distinct, positions[first])
        runs.sort(key=lambda run: run.entry - run.last)  # The longest first, so that the threads finish together.
        run_parallel(lambda run: decode_run(run, out, self._resize), runs)
        copy_repeats(out, origins)
        return out
