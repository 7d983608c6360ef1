"""Cameras as a screen shows them."""

import numpy as np

from uniframe_interface.arrays import Host, KeyPath
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace
from uniframe_interface.transforms import is_channels_first, is_picture

from ...common import Rows
from ..nodes import Node, picture_paths, while_held

_SMALLEST_SIDE = 16


def camera_paths(node: Node) -> list[KeyPath]:
    """The keys of one picture a row. They include grey frames, which the rest of uniframe takes for plain arrays."""
    known = picture_paths(node)
    found = []
    for path, leaf in node.space.leaves.items():
        is_grey = leaf.dtype in (np.uint8, np.uint16) and leaf.shape[2:] in ((), (1,)) and len(leaf.shape) > 1
        if (path in known and len(leaf.shape) in (2, 3)) or (is_grey and min(leaf.shape[:2]) >= _SMALLEST_SIDE):
            found.append(path)
    return found


def shown_paths(node: Node) -> list[KeyPath]:
    """The cameras, and what windows and transforms have made of them."""
    cameras = camera_paths(node)
    return [
        path for path, leaf in node.space.leaves.items() if (path in cameras or is_picture(leaf)) and all(leaf.shape)
    ]


def as_rgb(frame: Host) -> Host:
    """Depth is grey, from black at 0 to white at the frame's 99th percentile."""
    frame = frame.reshape(*frame.shape[:2], -1)
    if frame.dtype != np.uint8:
        values = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
        frame = (np.clip(values / (np.percentile(values[::4, ::4], 99) or 1), 0, 1) * 255).astype(np.uint8)
    return np.ascontiguousarray(frame[..., :3] if frame.shape[2] >= 3 else frame[..., :1].repeat(3, 2))


def size_on_screen(leaf: LeafSpace) -> tuple[int, int]:
    height, width = leaf.shape[-2:] if is_channels_first(leaf) or len(leaf.shape) == 2 else leaf.shape[-3:-1]
    return height, width


def read_as_rgb(node: Node, path: KeyPath, rows: Rows) -> Host:
    """Of a window, the last frame. Colour that a transform has made signed is shifted to begin at black."""
    leaf = node.space.leaves[path]
    frames = to_host(while_held(node.live, node.read, {path: rows})[path])
    if len(leaf.shape) > 3:
        frames = frames.reshape(len(rows), -1, *leaf.shape[-3:])[:, -1]
    if is_channels_first(leaf):
        frames = np.moveaxis(frames, 1, -1)
    if frames.dtype.kind == "f" and frames.shape[3:] == (3,):
        frames = frames - frames.min(initial=0, where=np.isfinite(frames))
    return np.stack(list(map(as_rgb, frames)))
