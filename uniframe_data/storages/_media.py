"""The table of the built-in storages: the class of each, and the column that holds what it writes."""

from ._column_storage import ColumnStorage
from ._compressed import CompressedStorage, compressed_column
from ._custom import CustomColumn
from ._dict import DictStorage
from ._dict_column import DictColumn
from ._image import ImageStorage, image_column
from ._object import ObjectStorage, object_column
from ._spec import MEDIA, NAMES, Medium
from ._tensor import TensorStorage, tensor_column
from ._transformed import FlattenedStorage, TransformedStorage, flattened_column, transformed_column
from .hdf5 import HDF5Column, HDF5Storage
from .video import VideoColumn, VideoStorage


def register_built_in_storages() -> None:
    MEDIA.update(
        compressed=Medium(CompressedStorage, compressed_column),
        dict=Medium(DictStorage, DictColumn, takes_trees=True, needs_files=True),
        flattened=Medium(FlattenedStorage, flattened_column, takes_trees=True, needs_files=True),
        hdf5=Medium(HDF5Storage, HDF5Column, needs_files=True),
        image=Medium(ImageStorage, image_column),
        object=Medium(ObjectStorage, object_column),
        tensor=Medium(TensorStorage, tensor_column),
        transformed=Medium(TransformedStorage, transformed_column, takes_trees=True, needs_files=True),
        video=Medium(VideoStorage, VideoColumn, needs_files=True),
    )
    NAMES.update({name: medium.storage for name, medium in MEDIA.items()})
    # A manifest has this kind for a class of the user's. It cannot be chosen by name.
    MEDIA["custom"] = Medium(ColumnStorage, CustomColumn, needs_files=True)
