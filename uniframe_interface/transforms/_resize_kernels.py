"""The compiled loops that scale pictures. They hold no GIL.

A picture lies in a flat array, with `stride` values from one line to the next. The innermost steps are written as
LLVM vectors; left to itself, the compiler makes code that takes three times as long.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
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
    prefetch,
    released_kernel,
    store_vector,
)
from ._filters import WEIGHT_BITS, Filter

_LANES = 64
_STRIP_VALUES = 64
_TILE = 4


def _weighted_sum(lanes: int) -> Any:
    """`(target, at, source, start, stride, weights, first, count)`, with places in bytes.

    It stores `lanes` values, each the sum over `count` lines of `source` with the weights from `first` on.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source, weights = (
            byte_pointer(context, builder, signature.args[n], arguments[n], arguments[n + 1]) for n in (0, 2, 5)
        )
        is_float = isinstance(signature.args[0].dtype, numba.types.Float)
        stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), lanes)
        summed = stored if is_float else ir.VectorType(INT32, lanes)
        total = cgutils.alloca_once_value(builder, summed([0.0 if is_float else 1 << WEIGHT_BITS - 1] * lanes))
        with cgutils.for_range(builder, arguments[7]) as tap:
            weight = load_repeated(builder, weights, summed.element, tap.index, lanes)
            line = builder.gep(source, [builder.mul(tap.index, arguments[4])])
            values = load_vector(builder, line, stored.element, lanes)
            if is_float:
                builder.store(builder.fadd(builder.load(total), builder.fmul(values, weight)), total)
            else:
                product = builder.mul(builder.zext(values, summed), weight)
                builder.store(builder.add(builder.load(total), product), total)
        result = builder.load(total)
        if not is_float:
            result = builder.lshr(result, summed([WEIGHT_BITS] * lanes))
            most = summed([255] * lanes)
            result = builder.trunc(builder.select(builder.icmp_unsigned("<", result, most), result, most), stored)
        store_vector(builder, result, target)

    def weighted_sum(
        typing: Any, target: Any, at: Any, source: Any, start: Any, stride: Any, weights: Any, first: Any, count: Any
    ) -> Any:
        whole = numba.intp
        return numba.void(target, whole, source, whole, whole, weights, whole, whole), generate

    return intrinsic(weighted_sum)


def _turn_rgb_tile(typing: Any, target: Any, at: Any, step: Any, source: Any, start: Any, stride: Any) -> Any:
    """Transposes four lines of four uint8 RGB pixels. It reads and writes four bytes beyond each line's twelve."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (
            byte_pointer(context, builder, signature.args[n], arguments[n], arguments[n + 1]) for n in (0, 3)
        )
        step, stride = arguments[2], arguments[5]
        starts = (builder.gep(source, [builder.mul(stride, stride.type(y))]) for y in range(_TILE))
        lines = [load_vector(builder, start, INT8, 16) for start in starts]
        halves = [pick_lanes(builder, range(32), *pair) for pair in (lines[:2], lines[2:])]
        for x in range(_TILE):
            picks = [16 * y + 3 * x + channel for y in range(_TILE) for channel in range(3)]
            column = pick_lanes(builder, picks + picks[:4], *halves)
            store_vector(builder, column, builder.gep(target, [builder.mul(step, step.type(x))]))

    return numba.void(target, numba.intp, numba.intp, source, numba.intp, numba.intp), generate


_sum_many = _weighted_sum(_LANES)
_sum_one = _weighted_sum(1)
_turn_tile = intrinsic(_turn_rgb_tile)


@released_kernel
def _filter_lines(target: Host, step: int, source: Host, stride: int, length: int, taps: Filter) -> None:
    """Makes each line of `target` a weighted sum of neighbouring lines of `source`, over `length` values.

    The lines of `target` are `step` values apart, and those of `source` `stride`.
    """
    item = target.itemsize
    weights = taps.weights
    for line in range(len(taps.starts)):
        at = line * step * item
        start = taps.starts[line] * stride * item
        first = line * weights.strides[0]
        count = taps.counts[line]
        if length < _LANES:
            for x in range(0, length * item, item):
                _sum_one(target, at + x, source, start + x, stride * item, weights, first, count)
            continue
        for block in range(-(-length // _LANES)):
            x = min(block * _LANES, length - _LANES) * item  # The last block overlaps the one before it.
            _sum_many(target, at + x, source, start + x, stride * item, weights, first, count)


@released_kernel
def _transpose(
    target: Host, at: int, step: int, source: Host, start: int, stride: int, height: int, width: int, pixel: int
) -> None:
    """Makes each column of `source` a line of `target`. Places, distances and the size of a `pixel` are in bytes.

    Pixels are moved in whole words. So the lines of `target` need room to spare, which is left with any values.
    """
    last_start = source.size * source.itemsize - 16
    tiled_height = 0
    if pixel == 3:
        while tiled_height + _TILE <= height and width >= _TILE:
            top = start + tiled_height * stride
            if top + (_TILE - 1) * stride + 3 * (width - _TILE) > last_start:
                break
            for tile in range(-(-width // _TILE)):
                prefetch(source, top + _TILE * (stride + 3 * _TILE * tile))  # The next lines, while these are turned.
                x = min(tile * _TILE, width - _TILE)
                _turn_tile(target, at + x * step + 3 * tiled_height, step, source, top + 3 * x, stride)
            tiled_height += _TILE
    for y in range(tiled_height, height):
        to = at + y * pixel
        line = start + y * stride
        if pixel == 1:
            for x in range(width):
                copy_bytes(target, to + x * step, source, line + x, 1)
            continue
        if pixel <= 4:
            for x in range(width - 1):
                copy_bytes(target, to + x * step, source, line + x * pixel, 4)
        else:
            for x in range(width - 1):
                copy_bytes(target, to + x * step, source, line + x * pixel, 16)
        copy_bytes(target, to + (width - 1) * step, source, line + (width - 1) * pixel, pixel)


@released_kernel
def resize_pictures(
    source: Host, starts: Host, stride: int, channels: int, down: Filter, across: Filter, out: Host
) -> None:
    """Fills each row of `out` with the picture that begins at one of `starts`, scaled by the two filters.

    Strips of lines are turned on their side, so that scaling across is the same quick loop as scaling down.
    """
    height = down.source_size
    width = across.source_size
    new_width = len(across.starts)
    item = out.itemsize
    pixel = channels * item
    column = _STRIP_VALUES
    strip_lines = (column - 4) // channels // _TILE * _TILE
    line = new_width * channels
    turned = np.zeros(width * column, out.dtype)
    narrowed = np.zeros(new_width * column, out.dtype)
    halfway = np.empty(height * (line + _LANES), out.dtype)
    for number in range(len(out)):
        for top in range(0, height, strip_lines):
            lines = min(strip_lines, height - top)
            start = (starts[number] + top * stride) * item
            _transpose(turned, 0, column * item, source, start, stride * item, lines, width, pixel)
            _filter_lines(narrowed, column, turned, column, -(-lines * channels // _LANES) * _LANES, across)
            step = (line + _LANES) * item
            _transpose(halfway, top * step, step, narrowed, 0, column * item, new_width, lines, pixel)
        _filter_lines(out[number], line, halfway, line + _LANES, line, down)
