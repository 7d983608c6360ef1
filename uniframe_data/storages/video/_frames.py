"""Rows as frames of many files, read in parallel."""

import copy
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from uniframe_interface.arrays import DType, Host, empty

from ...common import CorruptDataError, HardwareError, Parts, Rows, groups, run_parallel
from ...files import SourceFile
from .._repeats import copy_repeats, first_occurrences
from ._hardware import choose_device
from ._index import PacketIndex

if TYPE_CHECKING:
    from ._reading import Run


def index_of(file: SourceFile) -> PacketIndex:
    from ._indexing import packet_index  # PyAV takes longer to import than numpy does.

    return packet_index(file)


def too_short(file: SourceFile, frames: int, needed: int) -> CorruptDataError:
    return CorruptDataError(f"the video has {frames} frames, but its table needs {needed}", file.path)


def _extents(runs: "list[Run]") -> tuple[Rows, Rows]:
    packets = np.concatenate([run.index.packets[run.entry : run.last + 1] for run in runs])
    return packets["offset"], packets["offset"] + packets["size"]


class Frames:
    """Clips end to end: `lengths[i]` frames from `starts[i]` on, of the file whose index is `index(files[i])`."""

    def __init__(
        self,
        files: Rows,
        starts: Rows,
        lengths: Rows,
        index: Callable[[int], PacketIndex],
        shape: tuple[int, ...],
        dtype: DType,
        hwaccel: str | None,
        codec: str,
    ) -> None:
        self.set_clips(files, starts, lengths, index)
        self.shape = shape
        self.dtype = dtype
        self.is_resized = False
        self._hwaccel = hwaccel
        self.device = choose_device(hwaccel, "decode", codec)
        if dtype != np.uint8:  # Hardware gives 8- or 10-bit YUV, which is no place for depth.
            self.device = None

    def set_clips(self, files: Rows, starts: Rows, lengths: Rows, index: Callable[[int], PacketIndex]) -> None:
        self._files = np.array(files, np.int64)
        self._index_of = index
        self.parts = Parts(lengths)
        self._shifts = starts - self.parts.starts

    def resized(self, size: tuple[int, int]) -> "Frames":
        other = copy.copy(self)
        other.shape = (*size, *self.shape[2:])
        other.is_resized = True
        return other

    def over(self, lengths: Rows, index: Callable[[int], PacketIndex]) -> "Frames":
        """Frames like these, of whole files with these lengths."""
        other = copy.copy(self)
        other.set_clips(np.arange(len(lengths)), np.zeros(len(lengths), np.int64), lengths, index)
        return other

    def _index(self, number: int, frames: Rows) -> PacketIndex:
        index = self._index_of(number)
        if len(index) <= frames.max():
            raise too_short(index.file, len(index), int((self._shifts + self.parts.ends)[self._files == number].max()))
        picture = index.picture
        if picture.is_depth != (self.dtype != np.uint8) or not (
            self.is_resized or picture.shown_size == self.shape[:2]
        ):
            kind = "depth" if picture.is_depth else "colour"
            cause = f"has {kind} frames of size {picture.shown_size}, but the rows are {self.dtype} {self.shape}"
            raise CorruptDataError(cause, index.file.path)
        return index

    def runs(self, rows: Rows) -> Iterator[tuple[PacketIndex, int, int]]:
        """The rows as ranges of frames: the file's index, the first frame and the count."""
        clips = self.parts.find(rows)
        frames = rows + self._shifts[clips]
        firsts = np.flatnonzero((np.diff(frames, prepend=-2) != 1) | (np.diff(clips, prepend=-1) != 0))
        for first, run in zip(firsts.tolist(), np.split(frames, firsts[1:]), strict=False):
            yield self._index(int(self._files[clips[first]]), run), int(run[0]), len(run)

    def read(self, rows: Rows) -> Host:
        from ._reading import plan_runs

        out = empty((len(rows), *self.shape), self.dtype)
        clips = self.parts.find(rows)
        frames = rows + self._shifts[clips]
        origins = np.empty(len(rows), np.int64)
        by_file = dict(groups(self._files[clips]))
        indexes: dict[int, PacketIndex] = {}
        run_parallel(lambda file: indexes.update({file: self._index(file, frames[by_file[file]])}), list(by_file))
        runs: list[Run] = []
        for file, positions in by_file.items():
            distinct, first, origin = first_occurrences(frames[positions])
            origins[positions] = positions[origin]
            planned = plan_runs(indexes[file], distinct, positions[first])
            runs += planned
            indexes[file].data.prefetch(functools.partial(_extents, planned))
        runs.sort(key=lambda run: run.entry - run.last)  # The longest first, so that the threads finish together.
        run_parallel(lambda run: self._decode(run, out), runs)
        copy_repeats(out, origins)
        return out

    def _decode(self, run: "Run", out: Host) -> None:
        from ._reading import decode_on_device, decode_run

        device = self.device
        if device is not None:
            try:
                return decode_on_device(run, out, self.is_resized, device)
            except HardwareError as error:
                decode_run(run, out, self.is_resized)  # If this fails too, the fault is in the file.
                if self._hwaccel != "auto":
                    raise
                if self.device is not None:
                    self.device = None
                    warnings.warn(f"{error}; software takes over", RuntimeWarning, stacklevel=2)
                return
        decode_run(run, out, self.is_resized)
