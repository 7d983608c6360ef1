"""Which leaves are pictures, and where their channels are.

A space's `kind` says so: "rgb", "depth" or, for any other picture, "image"; with "-chw" if the channels come first.
"""

import numpy as np

from ..arrays import Array, Host
from ..spaces import BoxSpace, LeafSpace

SMALLEST_SIDE = 8
CHANNELS_FIRST = "-chw"


def is_channels_first(leaf: LeafSpace) -> bool:
    return str(getattr(leaf, "kind", "")).endswith(CHANNELS_FIRST)


def looks_like_pictures(leaf: LeafSpace) -> bool:
    """Declared as such, or uint8 height x width x 3, as raw cameras are stored without a word. Perhaps stacked."""
    is_raw = leaf.dtype == np.uint8 and leaf.shape[-1:] == (3,) and min(leaf.shape[-3:-1], default=0) >= SMALLEST_SIDE
    is_declared = getattr(leaf, "kind", None) in ("rgb", "depth", "image")
    return len(leaf.shape) >= 3 and (is_declared or is_raw) and not is_channels_first(leaf)


def is_picture(leaf: LeafSpace) -> bool:
    """In either order of the axes."""
    return is_channels_first(leaf) or looks_like_pictures(leaf)


def still_a_picture(before: LeafSpace, after: LeafSpace) -> LeafSpace:
    """`after`, declared a picture if `before` was one and nothing else would tell."""
    if not isinstance(after, BoxSpace) or after.kind or not is_picture(before) or looks_like_pictures(after):
        return after
    kind = getattr(before, "kind", None) or "rgb"
    if after.shape[-1:] != before.shape[-1:] and not is_channels_first(before):
        kind = "image"
    return after.declaring(kind=kind)


def _reordered(leaf: BoxSpace, last_axes: tuple[int, ...], kind: str) -> BoxSpace:
    shape = (*leaf.shape[:-3], *(leaf.shape[axis] for axis in last_axes))
    low, high = leaf.compact_bounds
    return BoxSpace(low.min(), high.max(), shape, leaf.dtype, kind=kind, units=leaf.units)


def space_channels_first(leaf: BoxSpace) -> BoxSpace:
    return _reordered(leaf, (-1, -3, -2), (leaf.kind or "rgb") + CHANNELS_FIRST)


def space_channels_last(leaf: BoxSpace) -> BoxSpace:
    return _reordered(leaf, (-2, -1, -3), str(leaf.kind).removesuffix(CHANNELS_FIRST))


def channels_first(values: Array) -> Array:
    return values.swapaxes(-1, -2).swapaxes(-2, -3)


def channels_last(values: Array) -> Array:
    return values.swapaxes(-3, -2).swapaxes(-2, -1)


def along_channels(numbers: Host, leaf: LeafSpace) -> Host:
    """A number for each channel, shaped to broadcast along this leaf's channels. Anything else stays as it is."""
    if numbers.ndim == 1 and is_channels_first(leaf) and len(numbers) == leaf.shape[-3]:
        return numbers[:, None, None]
    if numbers.ndim == 3 and looks_like_pictures(leaf) and numbers.shape == (leaf.shape[-1], 1, 1):
        return numbers.reshape(-1)
    return numbers
