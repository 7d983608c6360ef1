"""The values of one feature in the records of some episodes."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import Host, cast_exactly, object_array
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, Rows, UnknownFormatError
from ...files import INDEXES, UNPACKED
from ...storages import ImageStorage, Storage
from ...storages._image import picture_space
from ...storages._pieces import PieceBlobs, PieceColumn
from ._features import Feature
from ._protobuf import BYTES, FLOATS, INTEGERS, fields, integers
from ._shard import ABSENT, Reader, Shard, packed

Record = tuple[Shard, int, int]  # With its number in the shard, and its steps.
FLAT_VALUES, ROW_LENGTHS = "/ragged_flat_values", "/ragged_row_lengths_0"
_MAX_ROW_BYTES = 1 << 31


@contextmanager
def _parsing(record: Record, name: str) -> Iterator[tuple[Reader, int, int, int]]:
    shard, number, _ = record
    try:
        kind, start, stop = shard.index[number, shard.names.index(name)].tolist()
        if kind == ABSENT:
            raise ValueError("it lacks this feature")
        yield Reader(shard.file), kind, start, stop
    except (ValueError, zlib.error) as error:
        raise CorruptDataError(f"record {number} does not fit features.json: {error}", shard.file.path, name) from None


def flat_values(record: Record, name: str, dtype: Any) -> Host:
    """All the values of a list. TensorFlow stores every integer as int64, and every float as float32."""
    with _parsing(record, name) as (read, kind, start, stop):
        if kind == BYTES and dtype.hasobject:
            return object_array(read(first, last - first).decode() for _, first, last in fields(read, start, stop))
        if stop > start and kind != (FLOATS if dtype.kind not in "biu" else INTEGERS):
            raise ValueError(f"it holds no {dtype} values")
        data = packed(read, start, stop)
        if kind == FLOATS:
            return np.frombuffer(data, "<f4").astype(dtype)
        return integers(data).view(dtype) if dtype == np.uint64 else cast_exactly(integers(data), dtype)


class _Values:
    def __init__(self, feature: Feature, records: Sequence[Record]) -> None:
        self._feature, self._records = feature, records

    def _whole(self, record: Record) -> Host:
        name, _, shape, dtype, _, sequences = self._feature
        with _parsing(record, name + FLAT_VALUES * (sequences > 1)):
            if sequences == 1:
                return flat_values(record, name, dtype).reshape(record[2], *shape)
            lengths = flat_values(record, name + ROW_LENGTHS, np.dtype(np.int64)).reshape(record[2])
            values = flat_values(record, name + FLAT_VALUES, dtype).reshape(lengths.sum(), *shape)
            return object_array(np.split(values, np.cumsum(lengths))[:-1])

    def listed(self, episode: int, rows: Rows) -> Host:
        record = self._records[episode]
        if self._feature.sequences > 1:
            return object_array(map(np.array, self._whole(record)[rows]))
        return UNPACKED.get((record[0].file, record[1], self._feature), lambda: self._whole(record))[rows]

    def _extents(self, record: Record) -> Host:
        with _parsing(record, self._feature.name) as (read, kind, start, stop):
            extents = np.array([extent[1:] for extent in fields(read, start, stop)], np.int64).reshape(-1, 2)
            if kind != BYTES or len(extents) != record[2]:
                raise ValueError(f"it does not hold bytes for each of {record[2]} steps")
            return extents

    def blobs(self, episode: int, rows: Rows) -> list[Any]:
        shard, number, _ = record = self._records[episode]
        extents = INDEXES.get((shard.file, number, self._feature.name), lambda: self._extents(record))[rows]
        mapped = memoryview(shard.file.map(lambda: tuple(extents.T)))
        return [mapped[start:stop] for start, stop in extents.tolist()]

    def buffers(self, episode: int, rows: Rows) -> Host:
        name, _, shape, dtype, encoding, _ = self._feature
        with _parsing(self._records[episode], name):
            items, size = self.blobs(episode, rows), math.prod(shape) * dtype.itemsize
            items = [zlib.decompressobj().decompress(item, size + 1) for item in items] if encoding == "zlib" else items
            return np.stack([np.frombuffer(item, dtype).reshape(shape) for item in items])


class _FloatPictures(Storage):
    """Depth, whose four bytes are the channels of a PNG."""

    space: LeafSpace

    def __init__(self, blobs: PieceBlobs, size: tuple[int, ...]) -> None:
        self.space, self._bytes = (
            picture_space((*size, 1), np.float32),
            ImageStorage(blobs, picture_space((*size, 4), np.uint8)),
        )

    def __len__(self) -> int:
        return len(self._bytes)

    def read(self, rows: Rows) -> Host:
        return self._bytes.read(rows).view(np.float32)

    @property
    def _like(self) -> str:
        return "compressed"


def _open_pictures(feature: Feature, blobs: PieceBlobs) -> Storage:
    found = ImageStorage(blobs)
    if feature.dtype == np.float32:
        return _FloatPictures(blobs, found.space.shape[:2])
    if feature.dtype == np.uint8 and feature.shape[2:] in ((1,), (4,)):
        found.space = picture_space((*found.space.shape[:2], feature.shape[2]), np.uint8)
    return found


def open_feature(feature: Feature, records: Sequence[Record]) -> Storage:
    values, lengths = _Values(feature, records), [record[2] for record in records]
    if feature.kind == "image" and feature.sequences == 1:
        return _open_pictures(feature, PieceBlobs(lengths, values.blobs, [record[0].file.path for record in records]))
    is_listed = feature.encoding == "none"
    is_known = feature.sequences == 1 or (feature.sequences == 2 and feature.kind == "tensor" and is_listed)
    if feature.kind not in ("tensor", "text") or not is_known or min(feature.shape, default=0) < 0:
        raise UnknownFormatError(f"it is a {feature.kind} feature whose shape varies", records[0][0].file.path)
    if math.prod(feature.shape) * feature.dtype.itemsize > _MAX_ROW_BYTES:
        raise UnknownFormatError(f"its shape {feature.shape} is larger than a record can be", records[0][0].file.path)
    space: LeafSpace = (
        TextSpace(feature.shape) if feature.kind == "text" else BoxSpace(None, None, feature.shape, feature.dtype)
    )
    space = RaggedSpace(space) if feature.sequences == 2 else space
    load = values.listed if is_listed or feature.kind == "text" else values.buffers
    if first := next((number for number, length in enumerate(lengths, 1) if length), None):
        load(first - 1, np.zeros(1, np.int64))  # A wrong shape shows before anything of that size is allocated.
    return PieceColumn(space, lengths, load, is_packed=feature.encoding == "zlib")
