"""The compiled loops that crop uint8 RGB pictures and map their colours. They hold no GIL.

A picture lies in a flat array, with `stride` values from one line to the next. A *window* gives, for each of the two
axes, a shift and the first and last line or column that may be taken; beyond those, the edge is repeated.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ..arrays import Host
from ..compiled import (
    INT8,
    INT32,
    byte_pointer,
    copy_bytes,
    load_repeated,
    load_vector,
    pick_lanes,
    released_kernel,
    store_vector,
)

_LANES = 16
_FLOAT = ir.FloatType()


def _mapped_channel(builder: Any, planes: list[Any], colour: Any, channel: int, is_rounded: Any) -> Any:
    """One channel of the result, from the red, green and blue of some pixels. `colour` is as in `map_colours`."""
    kind = planes[0].type
    *weights, value, low, high, scale, shift = (
        load_repeated(builder, colour, _FLOAT, INT32(3 * row + channel), kind.count) for row in range(8)
    )
    for plane, weight in zip(planes, weights, strict=True):
        value = builder.fadd(value, builder.fmul(plane, weight))
    value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
    value = builder.select(builder.fcmp_ordered("<", value, high), value, high)
    whole = builder.sitofp(builder.fptosi(value, ir.VectorType(INT32, kind.count)), kind)
    return builder.fadd(builder.fmul(builder.select(is_rounded, whole, value), scale), shift)


def _store_channels(builder: Any, channels: list[Any], target: Any, plane_bytes: Any) -> None:
    """In planes that lie `plane_bytes` apart, or if that is 0, pixel by pixel."""
    lanes = channels[0].type.count
    with builder.if_else(builder.icmp_signed("==", plane_bytes, plane_bytes.type(0))) as (packed, planar):
        with packed:
            first_two = pick_lanes(builder, range(2 * lanes), channels[0], channels[1])
            third = pick_lanes(builder, range(2 * lanes), channels[2])
            order = (channel * lanes + lane for lane in range(lanes) for channel in range(3))
            store_vector(builder, pick_lanes(builder, order, first_two, third), target)
        with planar:
            for number, channel in enumerate(channels):
                place = builder.gep(target, [builder.mul(plane_bytes, plane_bytes.type(number))])
                store_vector(builder, channel, place)


def _pixel_mapper(lanes: int) -> Any:
    """`(target, at, source, start, colours, first, plane_bytes, is_rounded)` maps `lanes` pixels. Places are bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source, colour = (
            byte_pointer(context, builder, signature.args[n], arguments[n], arguments[n + 1]) for n in (0, 2, 4)
        )
        integers = ir.VectorType(INT32, lanes)
        pixels = load_vector(builder, source, INT8, 3 * lanes)
        planes = [pick_lanes(builder, range(channel, 3 * lanes, 3), pixels) for channel in range(3)]
        planes = [builder.sitofp(builder.zext(plane, integers), ir.VectorType(_FLOAT, lanes)) for plane in planes]
        channels = [_mapped_channel(builder, planes, colour, channel, arguments[7]) for channel in range(3)]
        if signature.args[0].dtype == numba.uint8:
            channels = [builder.trunc(builder.fptosi(each, integers), ir.VectorType(INT8, lanes)) for each in channels]
        _store_channels(builder, channels, target, arguments[6])

    def map_pixels(
        typing: Any, target: Any, at: Any, source: Any, start: Any, colours: Any, first: Any, plane: Any, rounds: Any
    ) -> Any:
        whole = numba.intp
        return numba.void(target, whole, source, whole, colours, whole, whole, numba.boolean), generate

    return intrinsic(map_pixels)


_map_many = _pixel_mapper(_LANES)
_map_one = _pixel_mapper(1)


@released_kernel
def _take_line(pictures: Host, number: int, stride: int, windows: Host, y: int, line: Host) -> None:
    """Fills `line` with the pixels of line `y` of a picture's window."""
    width = len(line) // 3
    source_line = min(max(y + windows[number, 0, 0], windows[number, 0, 1]), windows[number, 0, 2])
    start = number * pictures.shape[1] + source_line * stride
    shift = windows[number, 1, 0]
    first = windows[number, 1, 1]
    last = windows[number, 1, 2]
    begin = min(max(first - shift, 0), width)
    end = max(min(last + 1 - shift, width), begin)
    for x in range(begin):
        copy_bytes(line, 3 * x, pictures, start + 3 * first, 3)
    copy_bytes(line, 3 * begin, pictures, start + 3 * (begin + shift), 3 * (end - begin))
    for x in range(end, width):
        copy_bytes(line, 3 * x, pictures, start + 3 * last, 3)


@released_kernel
def mean_colours(pictures: Host, stride: int, windows: Host, height: int, width: int) -> Host:
    """The mean colour of a window of each picture."""
    means = np.zeros((len(pictures), 3))
    line = np.empty(3 * width, np.uint8)
    totals = np.empty(3 * width, np.uint32)
    for number in range(len(pictures)):
        totals[:] = 0
        for y in range(height):
            _take_line(pictures, number, stride, windows, y, line)
            for at in range(len(line)):
                totals[at] += line[at]
        for x in range(width):
            for channel in range(3):
                means[number, channel] += totals[3 * x + channel]
    return means / (height * width)


@released_kernel
def map_colours(
    pictures: Host, stride: int, windows: Host, colours: Host, is_rounded: bool, is_planar: bool, out: Host
) -> None:
    """Maps the colours of a window of each picture into `out`, which is count x height x (3 x width) in any layout.

    A picture's `colours` has a column for each channel of the result. Its rows are the weights of red, green and blue,
    an offset, the bounds to clip to, and a scale and a shift that follow the rounding.
    """
    height = out.shape[1]
    width = out.shape[2] // 3
    pixel_bytes = out.itemsize if is_planar else 3 * out.itemsize
    plane_bytes = height * width * out.itemsize if is_planar else 0
    line = np.empty(3 * width, np.uint8)
    for number in range(len(out)):
        first = number * colours.strides[0]
        for y in range(height):
            _take_line(pictures, number, stride, windows, y, line)
            at = number * out.strides[0] + y * width * pixel_bytes
            if width < _LANES:
                for x in range(width):
                    _map_one(out, at + x * pixel_bytes, line, 3 * x, colours, first, plane_bytes, is_rounded)
                continue
            for block in range(-(-width // _LANES)):
                x = min(block * _LANES, width - _LANES)  # The last block overlaps the one before it.
                _map_many(out, at + x * pixel_bytes, line, 3 * x, colours, first, plane_bytes, is_rounded)
