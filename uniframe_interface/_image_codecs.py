"""JPEG, PNG and TIFF bytes as arrays."""

import io
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from ._dtypes import DType, Host, as_dtype, cast_exactly

_JPEG = b"\xff\xd8\xff"
_SIGNATURES = (_JPEG, b"\x89PNG\r\n\x1a\n", b"II*\0", b"MM\0*")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# For each format, the channels that it can hold of each dtype.
_CHANNELS: dict[str, dict[str, tuple[int, ...]]] = {
    "png": {"uint8": (1, 3, 4), "uint16": (1,)},
    "jpeg": {"uint8": (1, 3)},
    "tiff": {"uint8": (1, 3, 4), "uint16": (1,), "float32": (1,)},
}
DECODE_ERRORS = (ValueError, OSError, SyntaxError, Image.DecompressionBombError)


def looks_like_image(data: Any) -> bool:
    return bytes(data[:8]).startswith(_SIGNATURES)


def decode(data: Any, channels: int = 3) -> Host:
    """Height x width x channel, upright. Colour has `channels` channels; depth has one, and keeps its values."""
    if not looks_like_image(data):
        raise ValueError(f"it starts with {bytes(data[:8])!r}, which is no JPEG, PNG or TIFF")
    image: Image.Image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "TIFF"))
    ImageOps.exif_transpose(image, in_place=True)
    if not image.mode.startswith(("I", "F")) and image.mode != _MODES[channels]:
        image = (image.convert("RGBA") if image.mode == "P" else image).convert(_MODES[channels])
    pixels = np.asarray(image)
    return pixels.astype(as_dtype(pixels.dtype), copy=False).reshape(image.height, image.width, -1)


def decode_into(data: Any, out: Host, is_swapped: bool = False) -> None:
    """Decodes into `out`, whose shape and dtype the picture must have."""
    head = bytes(data[:256])
    if head.startswith(_JPEG) and b"Exif" not in head and out.shape[2:] == (3,) and out.dtype == np.uint8:
        try:
            order = "BGR" if is_swapped else "RGB"
            if simplejpeg.decode_jpeg(data, order, fastdct=False, fastupsample=False, buffer=out).shape == out.shape:
                return
        except ValueError as error:
            if "buffer" not in str(error):  # A picture that is too large is reported below, with its size.
                raise
    shape = out.shape if out.ndim == 3 else (*out.shape, 1)
    pixels = decode(data, shape[2])
    if pixels.shape != shape or (pixels.dtype == np.uint8) != (out.dtype == np.uint8):
        raise ValueError(f"it is {pixels.dtype} {pixels.shape}, where the other rows are {out.dtype} {out.shape}")
    out[...] = cast_exactly(pixels[..., ::-1] if is_swapped else pixels, out.dtype).reshape(out.shape)


def format_of(data: Any) -> str:
    return "jpeg" if bytes(data[:3]) == _JPEG else "png" if bytes(data[1:4]) == b"PNG" else "tiff"


def encode(pixels: Host, format: str, quality: int) -> bytes:
    pixels = np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
    is_grey = pixels.shape[2] == 1
    if format == "jpeg":
        return simplejpeg.encode_jpeg(pixels, quality, *(("GRAY", "Gray") if is_grey else ("RGB", "420")))
    # PNG's higher levels take several times as long, for a few percent.
    options: dict[str, Any] = {"compress_level": 3} if format == "png" else {"compression": "tiff_adobe_deflate"}
    Image.fromarray(pixels[..., 0] if is_grey else pixels).save(output := io.BytesIO(), format.upper(), **options)
    return output.getvalue()


def check_encodable(shape: tuple[int, ...], dtype: DType, format: str, quality: int) -> None:
    if format not in _CHANNELS or type(quality) is not int or not 1 <= quality <= 100:
        raise ValueError(f"the format is 'png', 'jpeg' or 'tiff', and the quality 1 to 100; got {format!r}, {quality}")
    channels = (*shape, 1)[2] if len(shape) in (2, 3) and all(shape) else None
    if channels not in _CHANNELS[format].get(dtype.name, ()):
        held = "; ".join(f"{name} with {counts} channels" for name, counts in _CHANNELS[format].items())
        raise ValueError(f"{dtype} {list(shape)} is no {format} picture: that is height x width x channel, {held}")
