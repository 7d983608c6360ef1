"""Which keys are pictures."""

import numpy as np

from uniframe_interface._trees import KeyPath
from uniframe_interface.spaces._base import LeafSpace

from ..storages import ImageStorage, Storage, VideoStorage
from ._base import Batch

_SMALLEST_SIDE = 8


def first_origin(batch: Batch, path: KeyPath) -> Storage | None:
    origin = batch._origin(path, np.zeros(1, np.int64)) if len(batch) else None
    return None if origin is None else origin[0]


def looks_like_pictures(leaf: LeafSpace) -> bool:
    """Declared as such, or uint8 height x width x 3, as raw cameras are stored without a word. Perhaps stacked."""
    is_raw = leaf.dtype == np.uint8 and leaf.shape[-1:] == (3,) and min(leaf.shape[-3:-1], default=0) >= _SMALLEST_SIDE
    return len(leaf.shape) >= 3 and (getattr(leaf, "kind", None) in ("rgb", "depth") or is_raw)


def pictures(batch: Batch) -> list[KeyPath]:
    return [
        path
        for path, leaf in batch.space._leaves.items()
        if looks_like_pictures(leaf) or isinstance(first_origin(batch, path), ImageStorage | VideoStorage)
    ]
