"""Video that is decoded on a GPU and stays there."""

from typing import Any, TypeGuard

import numpy as np

from uniframe_interface import BoxSpace, ComputeBackend
from uniframe_interface.arrays import Array, Host, KeyPath

from ...common import Rows
from .._base import Storage, has_overrides
from ._index import PacketIndex, Picture
from ._storage import VideoStorage

_PIXEL_FORMATS = ("yuv420p", "yuvj420p", "nv12")
_FULL_RANGE = 2
# The shares of red and blue in luma, by FFmpeg's number for the matrix. Any other is BT.601, as it is in libswscale.
_LUMA_SHARES = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)
_PIXELS_AT_ONCE = 1 << 24


def _colour_map(matrix: int, color_range: int) -> Host:
    """Four rows: what a unit of Y, of U and of V adds to red, green and blue, and their values where all are 0."""
    red, blue = _LUMA_SHARES.get(matrix, _BT601)
    green = 1 - red - blue
    black, luma_gain, chroma_gain = (0, 1, 1) if color_range == _FULL_RANGE else (16, 255 / 219, 255 / 224)
    of_y = np.full(3, luma_gain)
    of_u = 2 * (1 - blue) * chroma_gain * np.array([0, -blue / green, 1])
    of_v = 2 * (1 - red) * chroma_gain * np.array([1, -red / green, 0])
    return np.array([of_y, of_u, of_v, 0.5 - black * of_y - 128 * (of_u + of_v)])


def _is_plain(index: PacketIndex, height: int, width: int) -> bool:
    is_even = height % 2 == width % 2 == 0
    return is_even and index.picture == Picture(height, width) and index.stream.pixel_format in _PIXEL_FORMATS


class _Planes:
    """The NV12 planes of the frames of one read, on the device."""

    def __init__(self, backend: Any, count: int, height: int, width: int) -> None:
        self._backend = backend
        self._luma = backend.zeros((count, height, width), "uint8")
        self._chroma = backend.zeros((count, height // 2, width // 2, 2), "uint8")
        self._colours = np.zeros((count, 2), np.int64)

    def put(self, frame: Any, index: PacketIndex, converter: Any, position: int) -> None:
        luma, chroma = map(self._backend.from_dlpack, frame.planes)
        if luma.shape != self._luma.shape[1:]:
            raise ValueError("the frame size changes")
        self._luma[position] = luma
        self._chroma[position] = chroma
        self._colours[position] = frame.colorspace, frame.color_range

    def to_rgb(self) -> Array:
        """Each sample of colour serves its four pixels, as in the conversion on the host."""
        backend = self._backend
        count, height, width = self._luma.shape
        kinds, kind_of = np.unique(self._colours, axis=0, return_inverse=True)
        maps = np.array([_colour_map(*kind) for kind in kinds.tolist()], np.float32)[kind_of.reshape(-1)]
        maps = backend.from_numpy(maps.reshape(count, 4, 1, 1, 1, 1, 3))
        luma = self._luma.reshape(count, height // 2, 2, width // 2, 2, 1)
        chroma = self._chroma.reshape(count, height // 2, 1, width // 2, 1, 2)
        out = backend.zeros((*luma.shape[:-1], 3), "uint8")
        step = max(1, _PIXELS_AT_ONCE // (height * width))
        for start in range(0, count, step):
            some = slice(start, start + step)
            of_y, of_u, of_v, offset = (maps[some, row] for row in range(4))
            tint = chroma[some, ..., :1] * of_u + chroma[some, ..., 1:] * of_v + offset
            out[some] = (luma[some] * of_y + tint).clip(0, 255)
        return out.reshape(count, height, width, 3)


class GpuVideo(Storage):
    """The frames of a video as torch tensors on the GPU that decodes it.

    Frames that are turned, scaled or of more than eight bits go through the host, as do all if the decoder fails.
    """

    space: BoxSpace

    def __init__(self, video: VideoStorage, backend: ComputeBackend) -> None:
        self.space = video.space
        self.backend: Any = backend
        self._video = video

    @staticmethod
    def suits(storage: Storage, backend: ComputeBackend) -> TypeGuard[VideoStorage]:
        if not isinstance(storage, VideoStorage) or has_overrides(storage) or backend.name != "torch":
            return False
        if storage.space.shape[2:] != (3,) or storage.video_frames().device != backend.device_name:
            return False
        from . import _av

        return _av.HAS_DLPACK

    def __len__(self) -> int:
        return len(self._video)

    def read(self, rows: Rows) -> Array:
        frames = self.backend.made_on_default_stream(lambda: self._read_there(rows)) if len(rows) else None
        return self.backend.from_numpy(self._video.read(rows)) if frames is None else frames

    def _read_there(self, rows: Rows) -> Array | None:
        frames = self._video.video_frames()
        size = self.space.shape[:2]
        runs, origins = frames.plan(rows)
        if not all(_is_plain(run.index, *size) for run in runs):
            return None
        planes = _Planes(self.backend, len(rows), *size)
        if not frames.decode_to_device(runs, planes.put):
            return None
        pixels = planes.to_rgb()
        return pixels if (origins == np.arange(len(rows))).all() else self.backend.take_rows(pixels, origins)

    def origin_of(self, path: KeyPath, rows: Rows) -> tuple[Storage, Rows] | None:
        return self._video.origin_of(path, rows)
