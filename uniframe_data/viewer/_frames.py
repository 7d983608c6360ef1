"""Cameras as a screen shows them."""

import numpy as np

from uniframe_interface.arrays import Host, KeyPath
from uniframe_interface.backends import to_host

from ..batches import Batch, pictures, read_leaves
from ..common import Rows

_SMALLEST_SIDE = 16


def cameras(batch: Batch) -> list[KeyPath]:
    """The keys to show as pictures. They include grey frames, which the rest of uniframe takes for plain arrays."""
    known = pictures(batch)
    found = []
    for path, leaf in batch.space.leaves.items():
        is_grey = leaf.dtype in (np.uint8, np.uint16) and leaf.shape[2:] in ((), (1,)) and len(leaf.shape) > 1
        if (path in known and len(leaf.shape) in (2, 3)) or (is_grey and min(leaf.shape[:2]) >= _SMALLEST_SIDE):
            found.append(path)
    return found


def read_key(batch: Batch, path: KeyPath, rows: Rows) -> Host:
    return to_host(read_leaves(batch.select(path), rows)[path])


def as_rgb(frame: Host) -> Host:
    """Depth is grey, from black at 0 to white at the frame's 99th percentile."""
    frame = frame.reshape(*frame.shape[:2], -1)
    if frame.dtype != np.uint8:
        values = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
        frame = (np.clip(values / (np.percentile(values[::4, ::4], 99) or 1), 0, 1) * 255).astype(np.uint8)
    return np.ascontiguousarray(frame[..., :3] if frame.shape[2] >= 3 else frame[..., :1].repeat(3, 2))
