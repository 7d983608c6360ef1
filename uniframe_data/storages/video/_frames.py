"""Rows as frames of many files, read in parallel."""

import copy
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from uniframe_interface.arrays import DType, Host, empty

from ...common import CorruptDataError, HardwareError, Parts, Rows, run_parallel, thread_count
from ...files import SourceFile
from .._repeats import copy_repeats, first_occurrences
from ._hardware import choose_device, is_automatic
from ._index import PacketIndex, Unproven
from ._pixels import store
from ._runs import FILE_STEP, Run, byte_ranges, plan_runs, share_out

if TYPE_CHECKING:
    from ._reading import Put


def index_of(file: SourceFile, trusts_tables: bool = False) -> PacketIndex:
    """The index by a pass over all the packets, or by an MP4's own tables. A remote file's are always trusted."""
    from ._indexing import packet_index  # PyAV takes longer to import than numpy does.
    from ._table_index import table_index

    return table_index(file) if trusts_tables or file.is_remote else packet_index(file)


def _checked(index: PacketIndex) -> PacketIndex:
    from ._table_index import checked_index

    return index if index.unchecked is None else checked_index(index)


def too_short(file: SourceFile, frames: int, needed: int) -> CorruptDataError:
    return CorruptDataError(f"the video has {frames} frames, but its table needs {needed}", file.path)


def _fetch(runs: list[Run]) -> None:
    runs[0].index.data.prefetch(functools.partial(byte_ranges, runs))


class Frames:
    """Clips end to end: `lengths[i]` frames from `starts[i]` on, of the file whose index is `index(files[i])`."""

    is_remote = False
    renumber: Callable[[int], Rows | None] | None = None
    """For a file that is looked at only when it is read: which frame each of its numbers means, if not that one."""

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
        self._opened: set[int] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": set()}

    def resized(self, size: tuple[int, int]) -> "Frames":
        other = copy.copy(self)
        other.shape = (*size, *self.shape[2:])
        other.is_resized = True
        return other

    def over(self, lengths: Rows, index: Callable[[int], PacketIndex]) -> "Frames":
        """Frames like these, of whole files with these lengths."""
        other = copy.copy(self)
        other.is_remote = False
        other.renumber = None
        other.set_clips(np.arange(len(lengths)), np.zeros(len(lengths), np.int64), lengths, index)
        return other

    def _index(self, number: int, last_frame: int) -> PacketIndex:
        index = self._index_of(number)
        if len(index.frames) <= last_frame:
            needed = int((self._shifts + self.parts.ends)[self._files == number].max())
            raise too_short(index.file, len(index), max(needed, last_frame + 1))
        picture = index.picture
        if picture.is_depth != (self.dtype != np.uint8) or not (
            self.is_resized or picture.shown_size == self.shape[:2]
        ):
            kind = "depth" if picture.is_depth else "colour"
            cause = f"has {kind} frames of size {picture.shown_size}, but the rows are {self.dtype} {self.shape}"
            raise CorruptDataError(cause, index.file.path)
        return index

    def _locate(self, rows: Rows) -> tuple[list[PacketIndex], Rows, Rows]:
        """The indexes of the files that hold `rows`, and for each row the place of its file there, and its frame."""
        clips = self.parts.find(rows)
        frames = rows + self._shifts[clips]
        numbers, files = np.unique(self._files[clips], return_inverse=True)
        unopened = [number for number in numbers.tolist() if number not in self._opened]
        run_parallel(self._index_of, unopened, waits=self.is_remote)
        self._opened.update(unopened)
        for place, meant in enumerate(map(self.renumber, numbers.tolist()) if self.renumber else ()):
            if meant is not None:
                frames[files == place] = meant[frames[files == place]]
        last_frames = np.zeros(len(numbers), np.int64)
        np.maximum.at(last_frames, files, frames)
        return list(map(self._index, numbers.tolist(), last_frames.tolist())), files, frames

    def runs(self, rows: Rows, is_checked: bool = True) -> Iterator[tuple[PacketIndex, int, int]]:
        """The rows as ranges of frames: the file's index, the first frame and the count."""
        indexes, files, frames = self._locate(rows)
        clips = self.parts.find(rows)
        firsts = np.flatnonzero((np.diff(frames, prepend=-2) != 1) | (np.diff(clips, prepend=-1) != 0))
        for first, run in zip(firsts.tolist(), np.split(frames, firsts[1:]), strict=False):
            index = indexes[files[first]]
            yield _checked(index) if is_checked else index, int(run[0]), len(run)

    def plan(self, rows: Rows) -> tuple[list[Run], Rows]:
        """The passes that decode the distinct frames, and for each position the one at which its frame is put."""
        indexes, files, frames = self._locate(rows)
        keys, firsts, origins = first_occurrences(files * FILE_STEP + frames)
        runs = plan_runs(indexes, keys, firsts)
        if self.is_remote:
            by_file = [list(group) for _, group in itertools.groupby(runs, lambda run: id(run.index))]
            run_parallel(_fetch, by_file, waits=True)
        return runs, origins

    def read(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.shape), self.dtype)
        while len(rows):
            runs, origins = self.plan(rows)
            unproven: dict[SourceFile, PacketIndex] = {}
            run_parallel(self._decoding(functools.partial(self._put, out), unproven), share_out(runs, thread_count()))
            if not unproven:
                copy_repeats(out, origins)
                break
            run_parallel(_checked, list(unproven.values()))
        return out

    def _put(self, out: Host, frame: Any, index: PacketIndex, converter: Any, position: int) -> None:
        picture = index.picture
        if not self.is_resized and (frame.height != picture.height or frame.width != picture.width):
            sizes = f"{picture.width}x{picture.height} to {frame.width}x{frame.height}"
            raise CorruptDataError(f"the frame size changes from {sizes}; ask for one size", index.file.path)
        store(frame, picture, converter, out[position])

    def _decoding(self, put: "Put", unproven: dict[SourceFile, PacketIndex]) -> Callable[[list[Run]], None]:
        """The function that decodes the runs of a task, or notes that a file needs a checked index."""
        from ._reading import decode_on_device, decode_run, decode_together

        def decode(runs: list[Run]) -> None:
            if len(runs) == 1 or self.device is not None or not decode_together(runs, put):
                for run in runs:
                    decode_alone(run)

        def decode_alone(run: Run) -> None:
            device = self.device
            try:
                try:
                    return decode_run(run, put) if device is None else decode_on_device(run, put, device, False)
                except HardwareError as error:
                    decode_run(run, put)  # If this fails too, the fault is in the file.
                    self._leave_device(error)
            except Unproven:
                unproven[run.index.file] = run.index

        return decode

    def _leave_device(self, error: HardwareError) -> None:
        if not is_automatic(self._hwaccel):
            raise error
        if self.device is not None:
            self.device = None
            warnings.warn(f"{error}; software takes over", RuntimeWarning, stacklevel=2)

    def decode_to_device(self, runs: list[Run], put: "Put") -> bool:
        """Gives `put` frames that lie on the device. If that fails, `read` will find out why, and what to do."""
        from ._reading import decode_on_device

        device = self.device
        if device is None:
            return False
        try:
            run_parallel(lambda run: decode_on_device(run, put, device, True), runs)
        except (HardwareError, Unproven):
            return False
        return True
