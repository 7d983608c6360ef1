"""Finds the bytes of variable-length rows in the file's global heap, so that reading one is a slice of a map."""

import struct
from typing import Any

import numpy as np

from uniframe_interface._dtypes import Host

from ...files._pool import INDEXES
from ._file import Dataset, opened

_REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("object", "<u4")])
_COLLECTION = struct.Struct("<4sB3xQ")  # Signature, version, size.
_OBJECT = struct.Struct("<H6xQ")  # Number, size; the data follows, padded to eight bytes.
_UNKNOWN = np.empty((0, 2), np.int64)


def _objects(mapped: Any, address: int) -> dict[int, tuple[int, int]]:
    signature, version, size = _COLLECTION.unpack_from(mapped, address)
    found: dict[int, tuple[int, int]] = {}
    position, end = address + _COLLECTION.size, min(address + size, len(mapped))
    while (signature, version) == (b"GCOL", 1) and position + _OBJECT.size <= end:
        number, count = _OBJECT.unpack_from(mapped, position)
        position += _OBJECT.size
        if number == 0 or position + count > end:  # Object 0 is the free space.
            break
        found[number] = position, count
        position += -(-count // 8) * 8
    return found


def _find_extents(dataset: Dataset) -> Host:
    if dataset.file.on_disk() is None:  # The heap is spread over the file, so all of it would have to be fetched.
        return _UNKNOWN
    with opened(dataset.file) as root:
        if dataset.offset is None or root.id.get_create_plist().get_sizes() != (8, 8):
            return _UNKNOWN
    mapped = dataset.file.map()
    collections: dict[int, dict[int, tuple[int, int]]] = {}
    extents = np.zeros((dataset.shape[0], 2), np.int64)
    try:
        references = np.frombuffer(mapped, _REFERENCE, dataset.shape[0], dataset.offset).tolist()
        for row, (length, address, number) in enumerate(references):
            if length:
                if address not in collections:
                    collections[address] = _objects(mapped, address)
                extents[row] = collections[address][number]
                if extents[row, 1] != length:
                    return _UNKNOWN
    except (KeyError, ValueError, OverflowError, struct.error):
        return _UNKNOWN
    return extents


def heap_extents(dataset: Dataset) -> Host | None:
    """The offset and size of each row of a vector of byte strings, or None if only the library can tell."""
    extents = INDEXES.get((dataset.file, dataset.name, "heap"), lambda: _find_extents(dataset))
    return extents if len(extents) else None
