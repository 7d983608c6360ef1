"""Storages: rows by position, one class for each medium."""

from ._base import Storage
from ._dict import DictStorage
from ._image import ImageStorage
from ._tensor import TensorStorage
from .arrow import ArrowStorage
from .hdf5 import HDF5Storage
from .video import VideoStorage

__all__ = ["ArrowStorage", "DictStorage", "HDF5Storage", "ImageStorage", "Storage", "TensorStorage", "VideoStorage"]
