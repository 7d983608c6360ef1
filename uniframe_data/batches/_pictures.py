"""Which keys are pictures."""

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.transforms import looks_like_pictures

from ..storages import ImageStorage, Storage, VideoStorage
from ._base import Batch


def first_origin(batch: Batch, path: KeyPath) -> Storage | None:
    origin = batch._origin(path, np.zeros(1, np.int64)) if len(batch) else None
    return None if origin is None else origin[0]


def pictures(batch: Batch) -> list[KeyPath]:
    return [
        path
        for path, leaf in batch.space.leaves.items()
        if looks_like_pictures(leaf) or isinstance(first_origin(batch, path), ImageStorage | VideoStorage)
    ]
