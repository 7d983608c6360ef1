"""The bytes of picture files as arrays."""

import io
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps

from ..arrays import DType, Host, as_dtype, cast_exactly

_JPEG = b"\xff\xd8\xff"
_SIGNATURES = {
    "jpeg": (_JPEG,),
    "png": (b"\x89PNG\r\n\x1a\n",),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0\x08\0", b"MM\0+\0\x08"),
    "bmp": (b"BM",),
}
_TIFF_BITS = 258
_TIFF_SAMPLE_FORMAT = 339
_ALPHA_LOST = "its alpha channel, which is not opaque, is dropped"
_DEPTH_LOST = "its 16-bit colour is cut to 8 bits"
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# For each format, the channels that it can hold of each dtype.
_CHANNELS: dict[str, dict[str, tuple[int, ...]]] = {
    "png": {"uint8": (1, 3, 4), "uint16": (1,)},
    "jpeg": {"uint8": (1, 3)},
    "tiff": {"uint8": (1, 3, 4), "uint16": (1,), "float32": (1,)},
}
DECODE_ERRORS = (ValueError, OSError, SyntaxError, EOFError, OverflowError, TypeError, Image.DecompressionBombError)


class Decoded(NamedTuple):
    """Height x width x channel, and what of the file is not in them, if anything."""

    pixels: Host
    loss: str | None = None


def looks_like_image(data: Any) -> bool:
    """Whether these bytes, which might be anything, are a picture. BMP's signature is too short to tell."""
    return format_of(data) not in (None, "bmp")


def format_of(data: Any) -> str | None:
    head = bytes(data[:12])
    if head.startswith(b"RIFF") and head[8:] == b"WEBP":
        return "webp"
    return next((name for name, signatures in _SIGNATURES.items() if head.startswith(signatures)), None)


def _open(data: Any) -> Image.Image:
    """The picture's header. Its pixels are decoded when they are first used."""
    format = format_of(data)
    if format is None:
        raise ValueError(f"it starts with {bytes(data[:8])!r}, which is no JPEG, PNG, TIFF, WebP or BMP")
    return Image.open(io.BytesIO(data), formats=[format.upper()])


def palette_of(data: Any) -> bytes | None:
    """The colours of a picture whose pixels are indices of them."""
    if format_of(data) == "jpeg":
        return None
    image = _open(data)
    return bytes(image.getpalette() or ()) if image.mode == "P" else None


def decode(data: Any, channels: int | None = 3) -> Decoded:
    """The picture, upright, with this many channels, or else with those of the file.

    One channel of a palette picture is its indices. Depth has one channel in any case. No value is scaled down.
    """
    image = _open(data)
    pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # A phone's JPEG holds its previews too.
    if _has_deep_channels(image, data):
        decoded = _with_channels(_upright(_decode_deep(data), image), channels)
    else:
        decoded = _decode_with_pillow(image, channels)
    return decoded if pages == 1 else decoded._replace(loss=f"only the first of its {pages} pages is read")


def _decode_with_pillow(image: Image.Image, channels: int | None) -> Decoded:
    dtype = _stored_dtype(image)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")) or dtype == np.int8:
        values = np.asarray(image)
        return Decoded(np.atleast_3d(values.astype(dtype or as_dtype(values.dtype), copy=False)))
    if channels is None or (image.mode, channels) in (("P", 1), ("CMYK", 4), ("LA", 2)):
        stored = np.asarray(image)
        return Decoded(np.atleast_3d(stored.view(np.uint8).clip(0, 1) if image.mode == "1" else stored))
    loss = None
    if image.mode in ("P", "PA", "LA", "RGBA"):
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if channels in (1, 3) and np.asarray(image.getchannel("A")).min() < 255:
            loss = _ALPHA_LOST
    if channels not in _MODES:
        raise ValueError(f"a picture has no {channels} channels")
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])
    return Decoded(np.atleast_3d(np.asarray(image)), loss)


def _stored_dtype(image: Any) -> DType | None:
    """The type of a grey picture's values, where Pillow may hold them in another."""
    if image.format == "PNG" and image.mode == "I":
        return np.dtype(np.uint16)
    if image.format != "TIFF" or image.mode not in ("I", "L"):
        return None
    is_signed = image.tag_v2.get(_TIFF_SAMPLE_FORMAT, (1,))[0] == 2
    bits = image.tag_v2.get(_TIFF_BITS, (1,))[0]
    if is_signed and bits == 8:
        return np.dtype(np.int8)
    return np.dtype(np.uint32) if bits == 32 and not is_signed else None


def _has_deep_channels(image: Any, data: Any) -> bool:
    """Whether it has several channels of 16 bits, of which Pillow keeps only the high bytes."""
    if image.format == "PNG":
        bits, colour_type = bytes(data[24:26])
        return bits == 16 and colour_type != 0
    return bool(image.format == "TIFF" and len(image.getbands()) > 1 and image.tag_v2.get(_TIFF_BITS, (1,))[0] > 8)


def _decode_deep(data: Any) -> Host:
    import av

    context: Any = av.CodecContext.create(str(format_of(data)), "r")
    context.thread_count = 1
    packet = av.Packet(len(data))
    packet.update(bytes(data))
    try:
        frames = [*context.decode(packet), *context.decode(None)]
    except av.FFmpegError as error:
        raise ValueError(f"its 16-bit channels cannot be decoded ({error.strerror})") from None
    if not frames or frames[0].format.components[0].bits != 16:
        raise ValueError("its 16-bit channels cannot be decoded")
    frame = frames[0]
    layout = frame.format
    samples = np.dtype(">u2" if layout.is_big_endian else "<u2")
    per_pixel = 1 if layout.is_planar else len(layout.components)
    shape = frame.height, frame.width, per_pixel
    planes = [np.ndarray(shape, samples, plane, 0, (plane.line_size, 2 * per_pixel, 2)) for plane in frame.planes]
    if layout.is_planar:
        planes = [planes[component.plane] for component in layout.components]
    return np.concatenate(planes, 2, dtype=np.uint16)


def _upright(pixels: Host, image: Image.Image) -> Host:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.transpose(1, 0, 2)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _with_channels(pixels: Host, channels: int | None) -> Decoded:
    """Drops the alpha of 16-bit pixels, unless it is wanted. Grey stays one channel, as depth does."""
    if channels in (None, pixels.shape[2]) or pixels.shape[2] == 3:
        return Decoded(pixels)
    return Decoded(pixels[..., :-1], _ALPHA_LOST if pixels[..., -1].min() < 65535 else None)


def _is_plain_jpeg(data: Any) -> bool:
    """Whether it has none of the segments that may turn it (APP1) or make it CMYK (APP14)."""
    position = 2
    while True:
        segment = bytes(data[position : position + 4])
        if len(segment) < 4 or segment[0] != 0xFF or segment[1] in (0xE1, 0xEE, 0xFF):
            return False
        if not (0xE0 <= segment[1] <= 0xEF or segment[1] == 0xFE):
            return True
        position += 2 + int.from_bytes(segment[2:])


def decode_into(data: Any, out: Host, is_swapped: bool = False, as_stored: bool = False) -> str | None:
    """Decodes into `out`, whose shape the picture must have, and says what of the file is lost, if anything.

    With `as_stored`, the file must have the channels of `out` too.
    """
    is_colour = out.shape[2:] == (3,) and out.dtype == np.uint8
    if is_colour and not as_stored and bytes(data[:3]) == _JPEG and _is_plain_jpeg(data):
        try:
            order = "BGR" if is_swapped else "RGB"
            if simplejpeg.decode_jpeg(data, order, fastdct=False, fastupsample=False, buffer=out).shape == out.shape:
                return None
        except ValueError as error:
            if "buffer" not in str(error):  # A picture that is too large is reported below, with its size.
                raise
    shape = out.shape if out.ndim == 3 else (*out.shape, 1)
    pixels, loss = decode(data, None if as_stored else shape[2])
    if pixels.dtype == np.uint16 and out.dtype == np.uint8 and pixels.shape[2] >= 3 and not as_stored:
        pixels = (pixels >> 8).astype(np.uint8)
        loss = _DEPTH_LOST
    if pixels.shape != shape or (pixels.dtype == np.uint8) != (out.dtype == np.uint8):
        raise ValueError(f"it is {pixels.dtype} {pixels.shape}, where the other rows are {out.dtype} {out.shape}")
    if is_swapped and shape[2] >= 3:
        pixels = pixels[..., [2, 1, 0, 3][: shape[2]]]
    out[...] = cast_exactly(pixels, out.dtype).reshape(out.shape)
    return loss


def encode(pixels: Host, format: str, quality: int) -> bytes:
    pixels = np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
    is_grey = pixels.shape[2] == 1
    if format == "jpeg":
        return simplejpeg.encode_jpeg(pixels, quality, *(("GRAY", "Gray") if is_grey else ("RGB", "420")))
    # PNG's higher levels take several times as long, for a few percent.
    options: dict[str, Any] = {"compress_level": 3} if format == "png" else {"compression": "tiff_adobe_deflate"}
    output = io.BytesIO()
    Image.fromarray(pixels[..., 0] if is_grey else pixels).save(output, format.upper(), **options)
    return output.getvalue()


def can_encode(shape: tuple[int, ...], dtype: DType, format: str) -> bool:
    channels = (*shape, 1)[2] if len(shape) in (2, 3) and all(shape) else None
    return channels in _CHANNELS.get(format, {}).get(dtype.name, ())


def check_encodable(shape: tuple[int, ...], dtype: DType, format: str, quality: int) -> None:
    if format not in _CHANNELS or type(quality) is not int or not 1 <= quality <= 100:
        raise ValueError(f"the format is 'png', 'jpeg' or 'tiff', and the quality 1 to 100; got {format!r}, {quality}")
    if not can_encode(shape, dtype, format):
        held = "; ".join(f"{name} with {counts} channels" for name, counts in _CHANNELS[format].items())
        raise ValueError(f"{dtype} {list(shape)} is no {format} picture: that is height x width x channel, {held}")
