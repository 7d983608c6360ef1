"""The lines of a plot. However many steps there are, each spike shows."""

import math
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, is_numeric, path_text
from uniframe_interface.backends import to_host

from ..batches import Batch, camera_paths, node_of, read_leaves
from ..checks import is_counter
from ..common import spans

MOST_LINES = 64
_MOST_DIMENSIONS = 4096
_BUCKETS = 1000  # About as many as a plot has pixels.
_FIRST_PLOTTED = ("state", "qpos", "proprio", "action", "reward", "obs")


def _rank(path: KeyPath) -> int:
    """States and actions come first, deeply nested keys later, and counters last."""
    by_name = next((rank for rank, word in enumerate(_FIRST_PLOTTED) if word in path_text(path)), 9)
    return by_name + 10 * (len(path) > 2) + 100 * is_counter(path)


def plotted_paths(batch: Batch) -> list[KeyPath]:
    cameras = camera_paths(node_of(batch))
    leaves = batch.space.leaves.items()
    numbers = [
        path for path, leaf in leaves if is_numeric(leaf.dtype) and 0 < math.prod(leaf.shape) <= _MOST_DIMENSIONS
    ]
    return sorted((path for path in numbers if path not in cameras), key=_rank)


def described(batch: Batch, path: KeyPath) -> dict[str, Any]:
    leaf = batch.space.leaves[path]
    declared = getattr(leaf, "names", None) if len(leaf.shape) <= 1 else None
    names = declared or [",".join(map(str, place)) or path_text(path) for place in np.ndindex(leaf.shape)]
    return {"key": path_text(path), "names": list(names), "isCounter": is_counter(path)}


def _telling_steps(values: Host) -> Host:
    """For each line, the steps of its least and its greatest value in each bucket, and of any gap there."""
    count, lines = values.shape
    size = -(-count // _BUCKETS)
    if size <= 3:
        return np.broadcast_to(np.arange(count)[:, None], values.shape)
    buckets = np.pad(values, ((0, -count % size), (0, 0)), "edge").reshape(-1, size, lines)
    is_gap = ~np.isfinite(buckets)
    chosen = [
        np.where(is_gap, np.inf, buckets).argmin(1),
        np.where(is_gap, -np.inf, buckets).argmax(1),
        is_gap.argmax(1),
    ]
    steps = np.sort(np.stack(chosen, 1), 1) + size * np.arange(len(buckets))[:, None, None]
    return np.minimum(steps.reshape(-1, lines), count - 1)


def lines_of(episode: Batch, path: KeyPath, steps: range, dimensions: list[int]) -> list[dict[str, Any]]:
    """The `x` and `y` of each dimension. A value that is not finite is None."""
    key = episode.select(path)
    chunks = (to_host(read_leaves(key, rows)[path]) for rows in spans(steps.start, len(steps), key.space))
    values = np.concatenate([chunk.reshape(len(chunk), -1)[:, dimensions].real.astype(float) for chunk in chunks])
    lines = []
    for line, chosen in zip(values.T, _telling_steps(values).T, strict=True):
        heights = [value if math.isfinite(value) else None for value in line[chosen].tolist()]
        lines.append({"x": (chosen + steps.start).tolist(), "y": heights})
    return lines
