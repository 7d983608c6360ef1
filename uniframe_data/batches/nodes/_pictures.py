"""Which keys are pictures."""

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.transforms import looks_like_pictures

from ...storages import ImageStorage, Storage, VideoStorage
from ._node import Node


def first_storage(node: Node, path: KeyPath) -> Storage | None:
    origin = node.origin(path, np.zeros(1, np.int64)) if len(node) else None
    return None if origin is None else origin[0]


def picture_paths(node: Node) -> list[KeyPath]:
    return [
        path
        for path, leaf in node.space.leaves.items()
        if looks_like_pictures(leaf) or isinstance(first_storage(node, path), ImageStorage | VideoStorage)
    ]
