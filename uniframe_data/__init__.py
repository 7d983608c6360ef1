"""Storages, batches, views, dataset formats and loading."""

from ._errors import CorruptDataError, DataWarning, MissingFileError, UniframeError, UnknownFormatError
from .batches import Batch, CombinedBatch, Episodes, FrameStackBatch, SliceStackBatch, StorageBatch, from_arrays
from .formats import open_dataset
from .loading import Loader
from .storages import ArrowStorage, DictStorage, HDF5Storage, ImageStorage, Storage, TensorStorage, VideoStorage

__version__ = "0.1.0"

__all__ = [
    "ArrowStorage",
    "Batch",
    "CombinedBatch",
    "CorruptDataError",
    "DataWarning",
    "DictStorage",
    "Episodes",
    "FrameStackBatch",
    "HDF5Storage",
    "ImageStorage",
    "Loader",
    "MissingFileError",
    "SliceStackBatch",
    "Storage",
    "StorageBatch",
    "TensorStorage",
    "UniframeError",
    "UnknownFormatError",
    "VideoStorage",
    "from_arrays",
    "open_dataset",
]
