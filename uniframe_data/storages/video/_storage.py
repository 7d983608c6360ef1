"""The storage over video files."""

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import BoxSpace, Space
from uniframe_interface.arrays import Host

from ...common import CorruptDataError, DataWarning, Rows
from ...files import PathLike, SourceFile
from .._base import Storage, has_overrides
from .._column_storage import ColumnStorage
from .._persist import create_storage, instantiate
from .._picture_codec import picture_space
from .._spec import StorageSpec
from ._column import VideoColumn
from ._frames import Frames, index_of
from ._hardware import check_hwaccel
from ._headers import declared_size
from ._index import PacketIndex
from ._memory import MemoryVideo


class Clip(NamedTuple):
    """Consecutive frames of one file."""

    file: SourceFile
    start: int
    length: int


def whole_clip(file: SourceFile) -> Clip:
    size = declared_size(file)
    if size > file.size:
        raise CorruptDataError(f"is cut short: it has {file.size} bytes of {size}", file.path)
    return Clip(file, 0, len(index_of(file)))


def check_size(size: Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not isinstance(size, Sequence) or len(size) != 2 or min(map(operator.index, size)) < 1:
        raise ValueError(f"a size is (height, width) in pixels, got {size!r}")
    return int(size[0]), int(size[1])


def _index_at(files: list[SourceFile], trusts_tables: bool, number: int) -> PacketIndex:
    return index_of(files[number], trusts_tables)


def frames_of(table: Rows, index: Callable[[int], PacketIndex], hwaccel: str | None) -> Frames:
    """Frames like those of the first clip. Each row of `table` is a clip's file, first frame and length."""
    first = index(int(table[0, 0]))
    shape = (*first.picture.shown_size, 1 if first.picture.is_depth else 3)
    dtype = np.dtype(np.uint16 if first.picture.is_depth else np.uint8)
    codec = first.stream.codec.replace("libdav1d", "av1")
    frames = Frames(table[:, 0], table[:, 1], table[:, 2], index, shape, dtype, check_hwaccel(hwaccel), codec)
    frames.is_remote = first.file.is_remote
    return frames


def frames_in(clips: Sequence[Clip], hwaccel: str | None, trusts_tables: bool = False) -> Frames:
    numbers: dict[SourceFile, int] = {}
    table = np.array([(numbers.setdefault(file, len(numbers)), start, length) for file, start, length in clips])
    return frames_of(table, functools.partial(_index_at, list(numbers), trusts_tables), hwaccel)


class VideoStorage(ColumnStorage):
    """Video frames. Frame i is exactly the i-th frame that a sequential decode gives.

    Colour reads as uint8 RGB, upright. A grey stream of more than eight bits is depth, and reads as its uint16 values.

    Raises:
        ValueError: From `create`, if the space is not one of pictures, or the options do not go together.
        CorruptDataError: If a file is damaged or cut short.
        HardwareError: If the device that `hwaccel` names cannot do the work.

    Examples:
        >>> storage = ud.VideoStorage.create(ui.BoxSpace(0, 255, (48, 64, 3), "uint8"), fps=30, lossless=True)
        >>> storage.append(np.full((10, 48, 64, 3), 7, np.uint8))
        >>> ud.StorageBatch(storage)[9][0, 0].tolist()
        [7, 7, 7]
    """

    space: BoxSpace

    def __init__(
        self,
        _clips: Sequence[Clip] | Frames | VideoColumn,
        _size: Sequence[int] | None = None,
        _hwaccel: str | None = None,
    ) -> None:
        if isinstance(_clips, VideoColumn):
            super().__init__(_clips)
            return
        size = check_size(_size)
        frames = _clips if isinstance(_clips, Frames) else frames_in(_clips, _hwaccel)
        self._opened = frames if size is None else frames.resized(size)
        self.space = picture_space(self._opened.shape, self._opened.dtype)

    @classmethod
    def open(
        cls, paths: PathLike | Sequence[PathLike], size: tuple[int, int] | None = None, *, hwaccel: str | None = None
    ) -> "VideoStorage":
        """Reads the first video stream of one file, or of several end to end, scaled to `size` (height, width)."""
        paths = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
        if not paths:
            raise ValueError("name at least one file")
        clips = []
        for path in paths:
            clips.append(whole_clip(SourceFile.at(path)))
            damage = index_of(clips[-1].file).damage
            if damage:
                warnings.warn(f"{path} {damage}", DataWarning, stacklevel=2)
        return instantiate(cls, VideoStorage, clips, size, hwaccel)

    @classmethod
    def create(
        cls,
        space: Space,
        path: PathLike | None = None,
        *,
        fps: float | None = None,
        codec: str | None = None,
        pix_fmt: str | None = None,
        crf: float | None = None,
        preset: str | int | None = None,
        gop: int | None = None,
        lossless: bool = False,
        depth_range: tuple[float, float] | None = None,
        hwaccel: str | None = None,
    ) -> Any:
        """A new storage in the directory `path`, or in a temporary one.

        uint8 frames are lossy unless `lossless`: `codec` is "h264", "hevc" or "av1", and a lower `crf` is better.
        Any frame costs at most three decodes, unless `gop` sets the distance between keyframes. uint16 depth is
        exact. Float depth is rounded to 65,533 even levels over `depth_range`; NaN and infinity are kept.
        `hwaccel` is "auto", a device such as "cuda:1", or None, for encoding and decoding. A device encodes with a
        keyframe every three frames, whatever `gop` and `preset` say.
        """
        encoding = {"codec": codec, "pix_fmt": pix_fmt, "crf": crf, "preset": preset, "gop": gop, "lossless": lossless}
        options = {"fps": fps, **encoding, "depth_range": depth_range, "hwaccel": hwaccel}
        return create_storage(cls, "video", space, path, options)

    def video_frames(self) -> Frames:
        """The decoder's view of the rows, through which their packets can be copied. It is for uniframe's own use."""
        column = self._stored_column
        return column.frames() if isinstance(column, VideoColumn) else self._opened

    @property
    def decoder(self) -> str:
        """What decodes the frames now: "software", or a device type."""
        return (self.video_frames().device or "software").partition(":")[0]

    def __len__(self) -> int:
        return self._opened.parts.total if self._stored_column is None else len(self._stored_column)

    def read(self, rows: Rows) -> Host:
        return self._opened.read(rows) if self._stored_column is None else self._stored_column.read(rows)

    def scaled_to(self, size: tuple[int, int]) -> "VideoStorage | None":
        """A read-only storage of the same frames, which the decoder scales to `size` (height, width).

        It is None for a subclass with a `read` of its own, which is to see the frames at their stored size, and
        for float depth, whose frames hold codes.
        """
        if has_overrides(self) or self.space.dtype.kind == "f":
            return None
        if size == self.space.shape[:2]:
            return self
        return VideoStorage(self.video_frames(), size)

    def copy_to_memory(self, rows: Rows) -> Storage:
        column = self._stored_column
        depths = column.depths() if isinstance(column, VideoColumn) else None
        return MemoryVideo(self.video_frames(), rows, self.space, depths)

    def count_stored_bytes(self, rows: Rows) -> int:
        runs = self.video_frames().runs(rows, is_checked=False)
        return sum(int(index.packets["size"][index.frames["packet"][at : at + n]].sum()) for index, at, n in runs)

    def equivalent_spec(self) -> str | StorageSpec:
        return "video" if self._stored_column is None else super().equivalent_spec()
