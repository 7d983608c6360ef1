"""The storage over video files."""

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import BoxSpace, Space
from uniframe_interface.arrays import Host

from ...common import CorruptDataError, DataWarning, Rows
from ...files import PathLike, SourceFile
from .._base import Storage
from .._image import picture_space
from .._persist import create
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
    if (size := declared_size(file)) > file.size:
        raise CorruptDataError(f"is cut short: it has {file.size} bytes of {size}", file.path)
    return Clip(file, 0, len(index_of(file)))


def check_size(size: Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not isinstance(size, Sequence) or len(size) != 2 or min(map(operator.index, size)) < 1:
        raise ValueError(f"a size is (height, width) in pixels, got {size!r}")
    return int(size[0]), int(size[1])


def _index_at(files: list[SourceFile], number: int) -> PacketIndex:
    return index_of(files[number])


class VideoStorage(Storage):
    """Video frames. Frame i is exactly the i-th frame that a sequential decode gives.

    Colour reads as uint8 RGB, upright. A grey stream of more than eight bits is depth, and reads as its uint16 values.
    """

    space: BoxSpace

    def __init__(self, _clips: Sequence[Clip], _size: Sequence[int] | None = None, _hwaccel: str | None = None) -> None:
        numbers: dict[SourceFile, int] = {}
        table = np.array([(numbers.setdefault(file, len(numbers)), start, length) for file, start, length in _clips])
        first, size = index_of(_clips[0].file), check_size(_size)
        channels, dtype = (1, np.dtype(np.uint16)) if first.picture.is_depth else (3, np.dtype(np.uint8))
        index, shape = functools.partial(_index_at, list(numbers)), (*first.picture.shown_size, channels)
        codec = first.stream.codec.replace("libdav1d", "av1")
        frames = Frames(table[:, 0], table[:, 1], table[:, 2], index, shape, dtype, check_hwaccel(_hwaccel), codec)
        self._opened = frames if size is None else frames.resized(size)
        self.space = picture_space(self._opened.shape, dtype)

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
            if damage := index_of(clips[-1].file).damage:
                warnings.warn(f"{path} {damage}", DataWarning, stacklevel=2)
        return VideoStorage(clips, size, hwaccel)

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
        `hwaccel` is "auto", a device type or None, for encoding and decoding.
        """
        encoding = {"codec": codec, "pix_fmt": pix_fmt, "crf": crf, "preset": preset, "gop": gop, "lossless": lossless}
        return create(cls.spec(fps=fps, **encoding, depth_range=depth_range, hwaccel=hwaccel), space, path)

    @property
    def _frames(self) -> Frames:
        return self._opened

    @property
    def decoder(self) -> str:
        """What decodes the frames now: "software", or a device type."""
        return self._frames.device or "software"

    def __len__(self) -> int:
        return self._frames.parts.total

    def read(self, rows: Rows) -> Host:
        return self._frames.read(rows)

    @property
    def _depths(self) -> Host | None:
        """The value of each pixel code, if pixels are codes."""
        return None

    def _scaled(self, size: tuple[int, int]) -> "VideoStorage":
        if size == self.space.shape[:2]:
            return self
        other = VideoStorage.__new__(VideoStorage)
        other._opened = self._frames.resized(size)
        other.space = picture_space(other._opened.shape, other._opened.dtype)
        return other

    def _in_memory(self, rows: Rows) -> Storage:
        return MemoryVideo(self._frames, rows, self.space, self._depths)

    def _stored_bytes(self, rows: Rows) -> int:
        runs = self._frames.runs(rows)
        return sum(int(index.packets["size"][index.frames["packet"][at : at + n]].sum()) for index, at, n in runs)

    @property
    def _like(self) -> Any:
        return "video"
