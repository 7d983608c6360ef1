"""Statistics in the shapes that LeRobot gives them, so that it can combine them with those of further episodes."""

import math
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.spaces import LeafSpace

from ...batches import QUANTILES, Batch, Moments, measure, node_of, read_leaves
from ...common import spans

_FIGURES = ("min", "max", "mean", "std", *QUANTILES)
_QUANTILE_VALUES = 4_000_000


def _of_last_axis(batch: Batch, path: KeyPath) -> dict[str, Any]:
    key = batch.select(path)
    shape = key.space.leaves[path].shape
    moments = Moments(shape[-1:])
    share = _QUANTILE_VALUES / (len(key) * math.prod(shape))
    rng = np.random.default_rng(0)
    for rows in spans(0, len(key), key.space, 4 << 20):
        values = read_leaves(key, rows)[path].reshape(-1, shape[-1])
        moments.add(values, None, rng.random(len(values)) < share)
    return moments.result() | {"count": len(key)}


def in_lerobot_shapes(found: dict[str, Any], leaf: LeafSpace, is_picture: bool) -> dict[str, Any]:
    """The statistics of one key, from those that `Batch.stats` gives."""
    if is_picture:
        shaped = {name: found[name].reshape(-1, 1, 1) / (255 if leaf.dtype == np.uint8 else 1) for name in _FIGURES}
    else:
        shaped = {name: np.atleast_1d(found[name]) for name in _FIGURES}
    return {name: values.tolist() for name, values in shaped.items()} | {"count": [found["count"]]}


def statistics(batch: Batch, features: dict[str, Any], frames: int) -> dict[str, Any]:
    """`batch` has LeRobot's keys. Pictures are measured on `frames` rows."""
    leaves = batch.space.leaves
    paths: list[KeyPath] = [(name,) for name in features if features[name]["dtype"] not in ("string", "language")]
    pictures = [path for path in paths if features[path[0]]["dtype"] in ("image", "video")]
    matrices = [path for path in paths if path not in pictures and len(leaves[path].shape) > 1]
    found = measure(node_of(batch), [path for path in paths if path not in matrices], frames)
    found |= {path: _of_last_axis(batch, path) for path in matrices}
    return {path[0]: in_lerobot_shapes(found[path], leaves[path], path in pictures) for path in paths}
