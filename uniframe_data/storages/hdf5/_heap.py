"""Finds the bytes of variable-length rows in the file's global heap, so that reading one is a slice of a map."""

import struct
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ...files import INDEXES
from ._file import Dataset, opened

_REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("object", "<u4")])
_COLLECTION = struct.Struct("<4sB3xQ")  # Signature, version, size.
_OBJECT = struct.Struct("<H6xQ")  # Number, size; the data follows, padded to eight bytes.
_DAMAGED = (0, -1)
_UNKNOWN = np.empty((0, 2), np.int64)


def _objects(mapped: Any, address: int) -> dict[int, tuple[int, int]]:
    """The offset and size of each object of a collection, by its number. A damaged collection has none."""
    if address + _COLLECTION.size > len(mapped):
        return {}
    signature, version, size = _COLLECTION.unpack_from(mapped, address)
    end = address + size
    if signature != b"GCOL" or version != 1 or end > len(mapped):
        return {}
    found: dict[int, tuple[int, int]] = {}
    position = address + _COLLECTION.size
    while position + _OBJECT.size <= end:
        number, count = _OBJECT.unpack_from(mapped, position)
        start = position + _OBJECT.size
        if number == 0:  # The free space, whose size includes its header.
            position += max(count, _OBJECT.size)
            continue
        if number in found or start + count > end:
            return {}
        found[number] = start, count
        position = start + -(-count // 8) * 8
    return found


def _is_known(dataset: Dataset) -> bool:
    """Whether it is a contiguous vector of byte strings, in a local file with addresses and lengths of eight bytes."""
    import h5py

    if dataset.offset is None or len(dataset.shape) != 1:
        return False
    element = h5py.check_vlen_dtype(dataset.dtype)
    if element not in (bytes, str) and element != np.uint8:
        return False
    if dataset.file.on_disk() is None:  # The heap is spread over the file, so all of it would have to be fetched.
        return False
    with opened(dataset.file) as root:
        return bool(root.id.get_create_plist().get_sizes() == (8, 8))


def _find_extents(dataset: Dataset) -> Host:
    if not _is_known(dataset):
        return _UNKNOWN
    mapped = dataset.file.map()
    collections: dict[int, dict[int, tuple[int, int]]] = {}
    extents = np.zeros((dataset.shape[0], 2), np.int64)
    references = np.frombuffer(mapped, _REFERENCE, dataset.shape[0], dataset.offset or 0).tolist()
    for row, (length, address, number) in enumerate(references):
        if not length and not address:  # A row that was never written.
            continue
        if address not in collections:
            collections[address] = _objects(mapped, address)
        extent = collections[address].get(number, _DAMAGED)
        extents[row] = extent if extent[1] == length else _DAMAGED
    dataset.file.check()  # The table is kept, so it must not come from a file that changed meanwhile.
    return extents


def heap_extents(dataset: Dataset) -> Host | None:
    """The offset and size of each row of a vector of byte strings, or None if only the library can tell.

    A damaged row has a negative size. It is not left to the library, which can hang on a damaged heap.
    """
    extents = INDEXES.get((dataset.file, dataset.name, "heap"), lambda: _find_extents(dataset))
    return extents if len(extents) else None
