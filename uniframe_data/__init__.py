"""Storages, batches, views, dataset formats and loading."""

from ._errors import (
    CorruptDataError,
    DataWarning,
    HardwareError,
    MissingFileError,
    UniframeError,
    UnknownFormatError,
    WriteError,
)
from .batches import Batch, CombinedBatch, Episodes, FrameStackBatch, SliceStackBatch, StorageBatch, from_arrays
from .convert import convert, verify
from .datasets import DatasetWriter
from .formats import open_dataset
from .loading import Loader
from .storages import (
    ArrowStorage,
    CompressedStorage,
    DictStorage,
    FlattenedStorage,
    HDF5Storage,
    ImageStorage,
    ObjectStorage,
    Storage,
    TensorStorage,
    TransformedStorage,
    VideoStorage,
    register_storage,
    video_devices,
)

__version__ = "0.1.0"

__all__ = [
    "ArrowStorage",
    "Batch",
    "CombinedBatch",
    "CompressedStorage",
    "CorruptDataError",
    "DataWarning",
    "DatasetWriter",
    "DictStorage",
    "Episodes",
    "FlattenedStorage",
    "FrameStackBatch",
    "HDF5Storage",
    "HardwareError",
    "ImageStorage",
    "Loader",
    "MissingFileError",
    "ObjectStorage",
    "SliceStackBatch",
    "Storage",
    "StorageBatch",
    "TensorStorage",
    "TransformedStorage",
    "UniframeError",
    "UnknownFormatError",
    "VideoStorage",
    "WriteError",
    "convert",
    "from_arrays",
    "open_dataset",
    "register_storage",
    "verify",
    "video_devices",
]
