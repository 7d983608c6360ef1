"""Raw and encoded pictures in messages."""

import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host, KeyPath, empty

from ..common import CorruptDataError, Rows, run_parallel
from ..storages import ImageStorage, Storage, StorageSpec, picture_space
from ._payloads import Payloads

Fields = Mapping[KeyPath, Storage]
FIRST = np.zeros(1, np.int64)
_UNITS = {"16UC1": "mm", "32FC1": "m"}
_COLOURS = re.compile(r"(rgba?|bgra?|mono)(8|16)")
_OF_OPENCV = re.compile(r"(8|16|32|64)([USF])C([1-4])")
_BAYER = re.compile(r"bayer_(rggb|bggr|gbrg|grbg)8")
_PACKED_YUV = {"yuv422": True, "uyvy": True, "yuv422_yuy2": False, "yuyv": False}  # Whether colour comes first.
_DEPTH_HEADER = struct.Struct("<iff")


def _with_ffmpeg(pixels: Host, format: str) -> Host:
    import av

    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format).to_ndarray(format="rgb24")


def _layout_of(encoding: str) -> tuple[np.dtype[Any], int, Callable[[Host], Host]]:
    """The type and the number of each pixel's values, and what makes RGB of them."""
    if found := _COLOURS.fullmatch(encoding):
        order = slice(2, None, -1) if found[1].startswith("bgr") else slice(3)
        return (
            np.dtype(f"uint{found[2]}"),
            1 if found[1] == "mono" else len(found[1]),
            lambda pixels: pixels[..., order],
        )
    if found := _OF_OPENCV.fullmatch(encoding):
        kind = {"U": "uint", "S": "int", "F": "float"}[found[2]]
        return np.dtype(f"{kind}{found[1]}" if kind + found[1] != "float8" else "uint8"), int(found[3]), np.asarray
    if _BAYER.fullmatch(encoding):
        return np.dtype(np.uint8), 1, lambda pixels: _with_ffmpeg(pixels[..., 0], encoding)
    if encoding in _PACKED_YUV:
        order = slice(None, None, -1 if _PACKED_YUV[encoding] else 1)
        return np.dtype(np.uint8), 2, lambda pixels: _with_ffmpeg(pixels[..., order], "yuyv422")
    raise ValueError(f"its pictures have the encoding {encoding!r}, which cannot be read")


def _stored_pixels(data: Any, height: int, width: int, step: int, encoding: str, is_big: bool) -> Host:
    dtype, channels, _ = _layout_of(encoding)
    row_bytes = width * channels * dtype.itemsize
    step = step or row_bytes
    if not (height > 0 and 0 < row_bytes <= step and step * (height - 1) + row_bytes <= len(data) <= step * height):
        raise ValueError(f"{len(data)} bytes are no {encoding} picture of {height} x {width} with rows of {step} bytes")
    strides = step, channels * dtype.itemsize, dtype.itemsize
    return np.ndarray((height, width, channels), dtype.newbyteorder(">" if is_big else "<"), data, strides=strides)


class RawPictures(Storage):
    """Pixels with their layout in other fields. Colour reads as RGB, and grey and depth have one channel."""

    space: BoxSpace

    def __init__(self, payloads: Payloads, fields: Fields, notes: list[str]) -> None:
        self._payloads = payloads
        self._fields = [fields.get((name,)) for name in ("height", "width", "step", "encoding", "is_bigendian")]
        (layout,) = self._layouts(FIRST)
        encoding = str(layout[3])
        stored = _stored_pixels(payloads.fetch(FIRST)[0], *layout)
        pixels = _layout_of(encoding)[2](stored)
        self.space = picture_space(pixels.shape, pixels.dtype.newbyteorder("="), _UNITS.get(encoding))
        if self.space.kind is None:
            self.space = self.space.declaring(kind="image")
        if encoding.startswith(("rgba", "bgra")) and stored[..., 3].min() < np.iinfo(self.space.dtype).max:
            notes.append("its pictures are read without their alpha")

    def _layouts(self, rows: Rows) -> list[tuple[Any, ...]]:
        columns = ([0] * len(rows) if field is None else field.read(rows).tolist() for field in self._fields)
        return [(*layout[:3], str(layout[3]), layout[4]) for layout in zip(*columns, strict=True)]

    def __len__(self) -> int:
        return len(self._payloads)

    def read(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        layouts = self._layouts(rows)
        contents = self._payloads.fetch(rows)

        def put(position: int) -> None:
            try:
                pixels = _layout_of(layouts[position][3])[2](_stored_pixels(contents[position], *layouts[position]))
                if pixels.shape != self.space.shape or pixels.dtype.newbyteorder("=") != self.space.dtype:
                    raise ValueError(f"it is {pixels.dtype} {pixels.shape}, where the first is {self.space.summary()}")
            except ValueError as error:
                row = int(rows[position])
                raise CorruptDataError(f"the picture of row {row}: {error}", self._payloads.origin(row)) from None
            if pixels.strides[2] < 0:  # numpy is slow to reverse so short an axis.
                for channel in range(3):
                    out[position, ..., channel] = pixels[..., channel]
            else:
                out[position] = pixels

        run_parallel(put, range(len(rows)))
        return out

    def equivalent_spec(self) -> str | StorageSpec:
        return "compressed"


class _AfterDepthHeader:
    """The PNG files in compressedDepth messages."""

    def __init__(self, payloads: Payloads) -> None:
        self._payloads = payloads
        self.origin = payloads.origin

    def __len__(self) -> int:
        return len(self._payloads)

    def fetch(self, rows: Rows) -> list[Any]:
        return [data[_DEPTH_HEADER.size :] for data in self._payloads.fetch(rows)]


class _InverseDepth(Storage):
    """Metres, which compressedDepth keeps as their quantised inverse. 0 is no reading."""

    def __init__(self, codes: ImageStorage, payloads: Payloads) -> None:
        self.space = picture_space(codes.space.shape, np.float32, "m")
        self._codes = codes
        self._payloads = payloads

    def __len__(self) -> int:
        return len(self._codes)

    def read(self, rows: Rows) -> Host:
        codes = self._codes.read(rows).astype(np.float32)
        headers = [_DEPTH_HEADER.unpack_from(data)[1:] for data in self._payloads.fetch(rows)]
        scale, shift = np.array(headers, np.float32).reshape(-1, 2).T.reshape(2, -1, 1, 1, 1)
        with np.errstate(divide="ignore"):
            return np.where(codes > 0, scale / (codes - shift), np.float32(np.nan))

    def equivalent_spec(self) -> str | StorageSpec:
        return "compressed"


def encoded_pictures(payloads: Payloads, format: str) -> Storage:
    """The format is free text. It tells of depth, but the bytes tell JPEG from PNG."""
    from uniframe_interface.image_codecs import looks_like_image

    if "rvl" in format.lower():
        raise ValueError("its depth is compressed with RVL, which cannot be read")
    has_header = "compressedDepth" in format and not looks_like_image(payloads.fetch(FIRST)[0])
    pictures = ImageStorage(_AfterDepthHeader(payloads) if has_header else payloads)
    if has_header and format.startswith("32FC1"):
        return _InverseDepth(pictures, payloads)
    if format.startswith("16UC1") and pictures.space.dtype == np.uint16:
        pictures.space = pictures.space.declaring(units="mm")
    return pictures
