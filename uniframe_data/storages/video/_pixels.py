"""Decoded frames as arrays."""

from typing import Any

import deflate
import numpy as np

from uniframe_interface.arrays import Host
from uniframe_interface.transforms import scale_into

from ._index import Picture

_AT_THE_START = np.zeros(1, np.int64)


def picture_of(frame: Any) -> Picture:
    from av.sidedata.sidedata import SideDataContainer, Type

    components = frame.format.components
    if len(components) == 1 and components[0].bits > 16:
        raise ValueError(f"its pixel format {frame.format.name} has more than the 16 bits that depth may have")
    picture = Picture(frame.height, frame.width, is_depth=len(components) == 1 and components[0].bits > 8)
    # Not frame.side_data, which makes a reference cycle that keeps the frame alive.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return picture
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return picture._replace(transpose=True, flip_rows=b < 0, flip_columns=c < 0)
    return picture._replace(flip_rows=d < 0, flip_columns=a < 0)


def plane_rows(plane: Any, row_bytes: int) -> Host:
    """A view of a plane without the padding at the end of each row."""
    stride = plane.line_size
    rows: Host = np.ndarray((plane.height, row_bytes), np.uint8, plane, strides=(abs(stride), 1))
    return rows if stride > 0 else rows[::-1]


def checksum(frame: Any) -> int:
    layout = frame.format
    value = 0
    sample_bits = -(-layout.components[0].bits // 8) * 8 if layout.is_planar else layout.padded_bits_per_pixel
    for plane in frame.planes[: len(layout.components)]:
        value = deflate.crc32(np.ascontiguousarray(plane_rows(plane, plane.width * sample_bits // 8)), value)
    if layout.has_palette:
        value = deflate.crc32(bytes(frame.planes[1]), value)
    return value


def _planar(frame: Any) -> Any:
    """An NV12 frame, as hardware gives them, in the layout of software decoders.

    libswscale converts that one several times faster, and rounds the two in different ways.
    """
    planar = type(frame)(frame.width, frame.height, "yuv420p")
    planar.colorspace = frame.colorspace
    planar.color_range = frame.color_range
    luma, chroma = frame.planes
    y, u, v = (plane_rows(plane, plane.width) for plane in planar.planes)
    pairs = plane_rows(chroma, 2 * chroma.width)
    y[...] = plane_rows(luma, luma.width)
    u[...] = pairs[:, 0::2]
    v[...] = pairs[:, 1::2]
    return planar


def _upright_pixels(frame: Any, picture: Picture, converter: Any, channels: int) -> Host:
    """The frame as height x width x channel, as a player shows it."""
    if picture.is_depth:
        order = ">u2" if frame.format.is_big_endian else "<u2"
        pixels = plane_rows(frame.planes[0], frame.width * 2).view(order)[..., None]
    else:
        source = _planar(frame) if frame.format.name == "nv12" else frame
        plane = converter.to_pixels(source, "rgb24" if channels == 3 else "gray").planes[0]
        pixels = plane_rows(plane, plane.width * channels).reshape(-1, plane.width, channels)
    if picture.visible:
        pixels = pixels[: picture.visible[0], : picture.visible[1]]
    if picture.transpose:
        pixels = pixels.transpose(1, 0, 2)
    if picture.flip_rows:
        pixels = pixels[::-1]
    return pixels[:, ::-1] if picture.flip_columns else pixels


def store(frame: Any, picture: Picture, converter: Any, out: Host) -> None:
    """Converts a frame to RGB by its own range and matrix, turns it upright, and scales it as `Resize` would."""
    if out.shape == (frame.height, frame.width, 3) and picture.is_plain and frame.format.name != "nv12":
        plane = converter.to_pixels(frame, "rgb24").planes[0]  # Nothing else is to be done, as is usual.
        if plane.line_size > 0:
            out[...] = np.ndarray(out.shape, np.uint8, plane, 0, (plane.line_size, 3, 1))
            return
    target = out if out.ndim == 3 else out[..., None]
    height, width, channels = target.shape
    pixels = _upright_pixels(frame, picture, converter, channels)
    if pixels.shape == target.shape:
        target[...] = pixels
    elif picture.is_depth:  # The nearest sample, since an average of two depths lies on no surface.
        target[...] = pixels[_nearest(pixels.shape[0], height)][:, _nearest(pixels.shape[1], width)]
    else:
        source = np.ascontiguousarray(pixels).reshape(-1)
        scale_into(source, _AT_THE_START, pixels.shape[1] * channels, pixels.shape[:2], target[None])


def _nearest(source: int, target: int) -> Host:
    return (2 * np.arange(target) + 1) * source // (2 * target)
