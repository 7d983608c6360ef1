"""Cameras as a screen shows them."""

import functools
from contextlib import suppress

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, value_range
from uniframe_interface.backends import to_host
from uniframe_interface.transforms import is_channels_first, is_picture

from ...common import Rows, UniframeError
from ..nodes import Node, picture_paths, while_held

_SMALLEST_SIDE = 16
_ROWS_FOR_A_SCALE = 6
_LOWEST_DEPTH_LEVEL = 32
DEPTH_COLOURS = ((250, 230, 40), (95, 200, 95), (35, 145, 140), (60, 80, 140), (70, 20, 100))  # From near to far.


def camera_paths(node: Node) -> list[KeyPath]:
    """The keys of one picture a row. They include grey and float frames, which are elsewhere plain arrays."""
    known = picture_paths(node)
    found = []
    for path, leaf in node.space.leaves.items():
        is_grey = leaf.dtype in (np.uint8, np.uint16) and leaf.shape[2:] in ((), (1,)) and len(leaf.shape) > 1
        is_float_colour = leaf.dtype.kind == "f" and leaf.shape[2:] == (3,)
        is_undeclared = (is_grey or is_float_colour) and min(leaf.shape[:2]) >= _SMALLEST_SIDE
        if is_undeclared or (path in known and len(leaf.shape) in (2, 3)):
            found.append(path)
    return found


def shown_paths(node: Node) -> list[KeyPath]:
    """The cameras, and what windows and transforms have made of them."""
    cameras = camera_paths(node)
    return [
        path for path, leaf in node.space.leaves.items() if (path in cameras or is_picture(leaf)) and all(leaf.shape)
    ]


class Screen:
    """Shows one key's pictures, all on one scale, which is found from a few rows.

    One channel of anything but uint8 is depth. It gets colours, and is black where it is 0, not finite, or the largest
    integer, which is how sensors mark a pixel that they could not measure.
    """

    def __init__(self, node: Node, path: KeyPath) -> None:
        self._node = node
        self._path = path
        self._leaf = leaf = node.space.leaves[path]
        is_planar = is_channels_first(leaf) or len(leaf.shape) == 2
        self.height, self.width = leaf.shape[-2:] if is_planar else leaf.shape[-3:-1]
        channels = 1 if len(leaf.shape) == 2 else leaf.shape[-3 if is_planar else -1]
        self.is_depth = channels == 1 and leaf.dtype != np.uint8

    def read(self, rows: Rows) -> Host:
        """The values as rows x height x width x channel. Of a window, the last frame."""
        leaf = self._leaf
        frames = to_host(while_held(self._node.live, self._node.read, {self._path: rows})[self._path])
        if len(leaf.shape) > 3:
            frames = frames.reshape(len(rows), -1, *leaf.shape[-3:])[:, -1]
        if is_channels_first(leaf):
            return np.moveaxis(frames, 1, -1)
        return frames.reshape(len(rows), self.height, self.width, -1)

    def _is_valid(self, frames: Host) -> Host:
        if not self.is_depth:
            return np.isfinite(frames)
        return (frames != 0) & (frames != value_range(frames.dtype)[1]) & np.isfinite(frames)

    @functools.cached_property
    def scale(self) -> tuple[float, float]:
        """The values at the two ends of the scale."""
        seen = [np.zeros(0)]
        for row in np.unique(np.linspace(0, len(self._node) - 1, _ROWS_FOR_A_SCALE).astype(np.int64)):
            with suppress(UniframeError):  # Whoever shows that row will say so.
                frame = self.read(row[None])
                seen.append(frame[self._is_valid(frame)][::7].astype(float))
        values = np.concatenate(seen)
        if not len(values):
            return 0.0, 1.0
        low, high = np.quantile(values, [0.01, 0.99] if self.is_depth else [0, 1]).tolist()
        usual = next((top for top in (1.0, 255.0) if low >= 0 and high <= top and not self.is_depth), None)
        return (0.0, usual) if usual else (low, high if high > low else low + 1)

    def levels(self, frames: Host) -> Host:
        """Frames as uint8, with their own channels. For depth, only the pixels that were not measured are 0."""
        if frames.dtype == np.uint8:
            return frames
        low, high = self.scale
        first = _LOWEST_DEPTH_LEVEL * self.is_depth
        with np.errstate(invalid="ignore", over="ignore"):
            levels = (frames.astype(np.float32) - low) * ((255 - first) / (high - low)) + (first + 0.5)
            return np.where(self._is_valid(frames), levels.clip(first, 255), 0).astype(np.uint8)

    def read_rgb(self, rows: Rows) -> Host:
        levels = self.levels(self.read(rows))
        if self.is_depth:
            return _depth_colours()[levels[..., 0]]
        return np.ascontiguousarray(levels[..., :3] if levels.shape[3] >= 3 else levels[..., :1].repeat(3, 3))


@functools.cache
def _depth_colours() -> Host:
    stops = np.linspace(_LOWEST_DEPTH_LEVEL, 255, len(DEPTH_COLOURS))
    channels = [np.interp(np.arange(256), stops, channel, left=0) for channel in zip(*DEPTH_COLOURS, strict=True)]
    return np.stack(channels, 1).round().astype(np.uint8)
