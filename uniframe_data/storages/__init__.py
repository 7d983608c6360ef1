"""Storages: rows by position, with one class for each medium.

`Storage` is the interface. A storage that uniframe writes keeps its rows in a `Column`, which owns the files and their
commit protocol; most columns are a `RowCodec` and a place for its byte strings. An `EpisodeEncoder` turns rows into the
pieces that columns append. The remaining classes are read-only parts, from which `formats` puts datasets together.

It may use `files` and `common`. The folders `arrow`, `hdf5` and `video` are part of its interface.
"""

from ._base import Storage, register_storage
from ._blob_column import MemoryColumn
from ._blobs import ListedBlobs
from ._column import Column
from ._compressed import CompressedStorage
from ._copying import copied_pieces, encoded_pieces, pieces_of_twin, without_rows
from ._dict import DictStorage
from ._dict_column import DictColumn, folder_name
from ._encoding import PieceLists, chunks, concatenate, row_count
from ._first_row import leaf_paths, space_of_first
from ._image import ImageStorage, opening_pictures
from ._joined import JoinedStorage
from ._later import LaterStorage
from ._lookup import CodedText, EpisodeText
from ._mapped import gather_at
from ._media import register_built_in_storages
from ._npz import Member, NpzStorage, decode_text, members
from ._object import ObjectStorage
from ._persist import (
    BAD_DESCRIPTION,
    create_column,
    create_in_memory,
    described_in,
    plain_options,
    restore_column,
    spec_from_plain,
    storage_over,
)
from ._picked import LastStepFlag, PickedStorage, UnfoldedStorage
from ._picture_codec import picture_space
from ._pieces import PieceBlobs, PieceStorage
from ._resident import FileStorage
from ._row_bytes import from_bytes, to_bytes
from ._spec import Choice, Choices, StorageSpec, as_spec, as_specs, assign, chosen_nodes, storage_names, subspace
from ._tensor import TensorStorage
from ._transformed import FlattenedStorage, TransformedStorage
from ._versions import FileFormat
from .arrow import ArrowStorage
from .hdf5 import HDF5Storage
from .video import VideoStorage, video_devices

__all__ = [
    "BAD_DESCRIPTION",
    "ArrowStorage",
    "Choice",
    "Choices",
    "CodedText",
    "Column",
    "CompressedStorage",
    "DictColumn",
    "DictStorage",
    "EpisodeText",
    "FileFormat",
    "FileStorage",
    "FlattenedStorage",
    "HDF5Storage",
    "ImageStorage",
    "JoinedStorage",
    "LastStepFlag",
    "LaterStorage",
    "ListedBlobs",
    "Member",
    "MemoryColumn",
    "NpzStorage",
    "ObjectStorage",
    "PickedStorage",
    "PieceBlobs",
    "PieceLists",
    "PieceStorage",
    "Storage",
    "StorageSpec",
    "TensorStorage",
    "TransformedStorage",
    "UnfoldedStorage",
    "VideoStorage",
    "as_spec",
    "as_specs",
    "assign",
    "chosen_nodes",
    "chunks",
    "concatenate",
    "copied_pieces",
    "create_column",
    "create_in_memory",
    "decode_text",
    "described_in",
    "encoded_pieces",
    "folder_name",
    "from_bytes",
    "gather_at",
    "leaf_paths",
    "members",
    "opening_pictures",
    "picture_space",
    "pieces_of_twin",
    "plain_options",
    "register_storage",
    "restore_column",
    "row_count",
    "space_of_first",
    "spec_from_plain",
    "storage_names",
    "storage_over",
    "subspace",
    "to_bytes",
    "video_devices",
    "without_rows",
]

register_built_in_storages()
