"""Storages: rows by position, one class for each medium."""

from . import _custom, _kept_dict, _kept_image  # noqa: F401  (Each adds its kind to those that can be restored.)
from ._base import Storage
from ._compressed import CompressedStorage
from ._dict import DictStorage
from ._image import ImageStorage
from ._object import ObjectStorage
from ._spec import register_storage
from ._tensor import TensorStorage
from ._transformed import FlattenedStorage, TransformedStorage
from .arrow import ArrowStorage
from .hdf5 import HDF5Storage
from .video import VideoStorage, video_devices

__all__ = [
    "ArrowStorage",
    "CompressedStorage",
    "DictStorage",
    "FlattenedStorage",
    "HDF5Storage",
    "ImageStorage",
    "ObjectStorage",
    "Storage",
    "TensorStorage",
    "TransformedStorage",
    "VideoStorage",
    "register_storage",
    "video_devices",
]

register_storage("compressed", CompressedStorage)
register_storage("dict", DictStorage)
register_storage("flattened", FlattenedStorage)
register_storage("hdf5", HDF5Storage)
register_storage("image", ImageStorage)
register_storage("object", ObjectStorage)
register_storage("tensor", TensorStorage)
register_storage("transformed", TransformedStorage)
register_storage("video", VideoStorage)
