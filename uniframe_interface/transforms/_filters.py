"""The filter with which pictures are scaled: a triangle, as wide as an output pixel where that is the wider one.

For uint8 it has Pillow's weights and rounding, and scales across before it scales down.
"""

import functools
from typing import NamedTuple

import numpy as np

from ..arrays import DType, Host

WEIGHT_BITS = 22


class Filter(NamedTuple):
    """Along one axis, output pixel i is a weighted sum of `counts[i]` pixels from `starts[i]` on."""

    source_size: int
    starts: Host
    counts: Host
    weights: Host


@functools.lru_cache(16)
def dense_weights(source: int, target: int) -> Host:
    """The filter as a matrix of target x source."""
    centres = (np.arange(target) + 0.5) * (source / target)
    weights = np.maximum(0, 1 - np.abs(np.arange(source) - centres[:, None] + 0.5) / max(1, source / target))
    return weights / weights.sum(1, keepdims=True)


@functools.lru_cache(2048)  # Random crops come in hundreds of sizes.
def filter_for(source: int, target: int, dtype: DType) -> Filter:
    """The filter for uint8 or float32 pictures."""
    dense = dense_weights(source, target)
    dense = (dense * (1 << WEIGHT_BITS) + 0.5).astype(np.int32) if dtype == np.uint8 else dense.astype(np.float32)
    starts = (dense > 0).argmax(1)
    counts = (dense > 0).sum(1)
    taps = np.minimum(starts[:, None] + np.arange(counts.max()), source - 1)
    return Filter(source, starts, counts, np.take_along_axis(dense, taps, 1))
