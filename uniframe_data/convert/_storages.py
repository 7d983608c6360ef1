"""The storage in which a copy keeps a key."""

import numpy as np

from uniframe_interface import ObjectSpace
from uniframe_interface.arrays import KeyPath

from ..batches import Batch, first_origin, node_of, origin_of, storages_below
from ..storages import Choice, ImageStorage, Storage, StorageSpec, VideoStorage, as_spec


def is_from_video(source: Batch, path: KeyPath) -> bool:
    """Whether these are colour frames of a video, perhaps transformed."""
    leaf = source.space.leaves[path]
    is_colour = leaf.dtype == np.uint8 and leaf.shape[2:] == (3,)
    specs = (as_spec(storage.equivalent_spec()) for storage in storages_below(node_of(source), path))
    return is_colour and any(spec.storage is VideoStorage for spec in specs)


def _is_encoded_as(storage: Storage | None, like: StorageSpec) -> bool:
    other = as_spec("tensor" if storage is None else storage.equivalent_spec())
    if isinstance(storage, VideoStorage) and like.storage is VideoStorage:
        is_same_depth = like.options.get("depth_range") == other.options.get("depth_range")
        return is_same_depth and not storage.video_frames().is_resized
    return other == like


def _can_copy_every_episode(source: Batch, path: KeyPath, like: StorageSpec) -> bool:
    origins = (
        origin_of(source, path, np.array([start])) for start in source.episodes.starts[source.episodes.lengths > 0]
    )
    storages = {id(origin and origin[0]): origin and origin[0] for origin in origins}
    return all(_is_encoded_as(storage, like) for storage in storages.values())


def storage_for_copy(source: Batch, path: KeyPath, asked: Choice | None) -> tuple[StorageSpec, bool]:
    """The storage for a leaf, and whether its encoded data may be copied. What was not asked for loses nothing."""
    origin = first_origin(source, path)
    like = as_spec("tensor" if origin is None else origin.equivalent_spec())
    is_encoded = like.storage in (VideoStorage, ImageStorage)
    if asked is not None:
        spec = as_spec(asked)
        # Options ask for a new encoding; a bare name is met by the one that is there.
        is_met = not spec.options or (spec.storage is ImageStorage and spec == like)
        return (like, True) if is_met and is_encoded and spec.storage is like.storage else (spec, False)
    if isinstance(source.space.leaves[path], ObjectSpace):
        return as_spec("object"), False
    if is_encoded and _can_copy_every_episode(source, path, like):
        return like, True
    if is_from_video(source, path):
        return VideoStorage.spec(lossless=True), False
    return as_spec("compressed") if is_encoded else like, False
