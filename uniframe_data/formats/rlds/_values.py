"""The values of one feature in the records of some episodes."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import Host, cast_exactly, object_array
from uniframe_interface.image_codecs import looks_like_image
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, Rows, UnknownFormatError
from ...files import INDEXES, UNPACKED
from ...storages import ImageStorage, PieceBlobs, PieceStorage, Storage, picture_space
from ._features import FLAT_VALUES, ROW_LENGTHS, Feature
from ._protobuf import BYTES, FLOATS, INTEGERS, fields, integers
from ._shard import ABSENT, Reader, Record, packed

_COMPARED_EPISODES = 16
_MAX_AXES = 30
_MAX_ROW_BYTES = 1 << 31


@contextmanager
def _parsing(record: Record, name: str) -> Iterator[tuple[Reader, int, int, int]]:
    shard, number, _ = record
    try:
        kind, start, stop = record.place(name)
        if kind == ABSENT:
            raise ValueError("it lacks this feature")
        yield Reader(shard.file), kind, start, stop
    except UnicodeDecodeError:
        cause = f"record {number} holds bytes that are neither UTF-8 text nor a picture"
        raise UnknownFormatError(cause, shard.file.path, name) from None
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
    """Loads rows of one feature, in each way that TFDS stores them. An `episode` is a position in `records`."""

    def __init__(self, feature: Feature, records: Sequence[Record]) -> None:
        self._feature = feature
        self._records = records

    def _whole(self, record: Record) -> Host:
        name, _, shape, dtype, _, sequences = self._feature
        with _parsing(record, self._feature.stored_names[0]):
            if sequences == 1:
                return flat_values(record, name, dtype).reshape(record.steps, *shape)
            lengths = flat_values(record, name + ROW_LENGTHS, np.dtype(np.int64)).reshape(record.steps)
            values = flat_values(record, name + FLAT_VALUES, dtype).reshape(lengths.sum(), *shape)
            return object_array(np.split(values, np.cumsum(lengths))[:-1])

    def listed(self, episode: int, rows: Rows) -> Host:
        record = self._records[episode]
        if self._feature.sequences > 1:
            return object_array(map(np.array, self._whole(record)[rows]))
        return UNPACKED.get((record.shard.file, record.number, self._feature), lambda: self._whole(record))[rows]

    def _extents(self, record: Record) -> Host:
        with _parsing(record, self._feature.name) as (read, kind, start, stop):
            extents = np.array([extent[1:] for extent in fields(read, start, stop)], np.int64).reshape(-1, 2)
            if kind != BYTES or len(extents) != record.steps:
                raise ValueError(f"it does not hold bytes for each of {record.steps} steps")
            return extents

    def blobs(self, episode: int, rows: Rows) -> list[Any]:
        shard, number, _ = record = self._records[episode]
        extents = INDEXES.get((shard.file, number, self._feature.name), lambda: self._extents(record))[rows]
        mapped = memoryview(shard.file.map(lambda: tuple(extents.T)))
        items = [bytes(mapped[start:stop]) for start, stop in extents.tolist()]
        shard.file.check()
        return items

    def buffers(self, episode: int, rows: Rows) -> Host:
        name, _, shape, dtype, encoding, _ = self._feature
        is_ragged = -1 in shape
        with _parsing(self._records[episode], name):
            items = self.blobs(episode, rows)
            if encoding == "zlib":
                limit = _MAX_ROW_BYTES if is_ragged else math.prod(shape) * dtype.itemsize
                items = [_inflate(item, limit) for item in items]
            arrays = [np.frombuffer(item, dtype).reshape(shape) for item in items]
            return object_array(map(np.array, arrays)) if is_ragged else np.stack(arrays)


def _inflate(data: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    inflated = stream.decompress(data, limit + 1)
    if not stream.eof:
        raise ValueError("a compressed value is cut short or too long")
    return inflated


class _FloatPictures(Storage):
    """Depth, whose four bytes are the channels of a PNG."""

    space: LeafSpace

    def __init__(self, blobs: PieceBlobs, size: tuple[int, ...]) -> None:
        self.space = picture_space((*size, 1), np.float32)
        self._bytes = ImageStorage(blobs, picture_space((*size, 4), np.uint8))

    def __len__(self) -> int:
        return len(self._bytes)

    def read(self, rows: Rows) -> Host:
        return self._bytes.read(rows).view(np.float32)

    def equivalent_spec(self) -> str:
        return "compressed"


def _blobs(feature: Feature, records: Sequence[Record]) -> PieceBlobs:
    origins = [record.shard.file.path for record in records]
    return PieceBlobs([record.steps for record in records], _Values(feature, records).blobs, origins)


def _check_pictures(feature: Feature, records: Sequence[Record]) -> None:
    """Raises if some episodes have no pictures, or pictures of another size."""
    filled = [record for record in records if record.steps]
    if not filled:
        raise UnknownFormatError("there is no picture to take its shape from", records[0].shard.file.path)
    for record in filled:
        _, start, stop = record.place(feature.name)
        if stop - start <= 2 * record.steps:  # An empty value takes two bytes.
            raise UnknownFormatError(f"its pictures are empty in record {record.number}", record.shard.file.path)
    if -1 in feature.shape[:2] or feature.kind == "text":
        sample = filled[:: -(-len(filled) // _COMPARED_EPISODES)]
        sizes = {ImageStorage(_blobs(feature, [record])).space.shape[:2] for record in sample}
        if len(sizes) > 1:
            raise UnknownFormatError(f"its pictures differ in size: {sorted(sizes)}", records[0].shard.file.path)


def _open_pictures(feature: Feature, records: Sequence[Record]) -> Storage:
    _check_pictures(feature, records)
    blobs = _blobs(feature, records)
    found = ImageStorage(blobs)
    size = found.space.shape[:2]
    if feature.dtype == np.float32:
        return _FloatPictures(blobs, size)
    if feature.dtype != np.uint8 or feature.shape[2:] == found.space.shape[2:]:
        return found
    # TensorFlow gives the declared channels, whatever the file has.
    if feature.shape[2:] in ((1,), (4,)):
        found.space = picture_space((*size, feature.shape[2]), np.uint8)
    elif feature.shape[2:] == (3,) and found.space.dtype == np.uint8:
        return ImageStorage(blobs, picture_space((*size, 3), np.uint8))
    return found


def _row_space(feature: Feature, where: str) -> LeafSpace:
    is_listed = feature.encoding == "none"
    is_open_ended = feature.shape[:1] == (-1,) and not is_listed and feature.sequences == 1
    is_nested = feature.sequences == 2 and is_listed
    is_ragged = feature.kind == "tensor" and (is_open_ended or is_nested)
    shape = feature.shape[1:] if is_ragged and is_open_ended else feature.shape
    if feature.kind == "unknown":
        raise UnknownFormatError("features.json gives it a class or an element type that is not known", where)
    if min(shape, default=0) < 0 or not (is_ragged or feature.sequences == 1):
        raise UnknownFormatError(f"it is a {feature.kind} feature whose shape varies", where)
    if math.prod(max(1, size) for size in shape) * feature.dtype.itemsize > _MAX_ROW_BYTES or len(shape) > _MAX_AXES:
        raise UnknownFormatError(f"its shape {feature.shape} is larger than a record can be", where)
    if feature.kind == "text":
        return TextSpace(shape)
    space = BoxSpace(None, None, shape, feature.dtype)
    return RaggedSpace(space) if is_ragged else space


def open_feature(feature: Feature, records: Sequence[Record]) -> Storage:
    """One feature as a key. What is wrong with its first row shows now, before anything large is allocated."""
    for record in records:
        if not record.has(feature) and record.steps and feature.kind != "unknown":
            cause = f"record {record.number} lacks it, or its shape varies"
            raise UnknownFormatError(cause, record.shard.file.path)
    if feature.kind == "image" and feature.sequences == 1:
        return _open_pictures(feature, records)
    space = _row_space(feature, records[0].shard.file.path)
    values = _Values(feature, records)
    load = values.listed if feature.encoding == "none" or feature.kind == "text" else values.buffers
    lengths = [record.steps for record in records]
    if any(lengths):
        first = next(number for number, length in enumerate(lengths) if length)
        row = np.zeros(1, np.int64)
        if feature.kind == "text" and not feature.shape and looks_like_image(values.blobs(first, row)[0]):
            return _open_pictures(feature, records)
        load(first, row)
        _check_float_counts(feature, records)
    return PieceStorage(space, lengths, load, is_packed=feature.encoding == "zlib")


def _check_float_counts(feature: Feature, records: Sequence[Record]) -> None:
    """The index shows without a read where a list of floats is too short for its episode."""
    if feature.dtype.kind != "f" or feature.encoding != "none" or feature.sequences != 1:
        return
    row_bytes = 4 * math.prod(feature.shape)
    for record in records:
        _, start, stop = record.place(feature.name)
        if stop - start < record.steps * row_bytes:
            cause = f"record {record.number} has too few values for {record.steps} steps"
            raise CorruptDataError(cause, record.shard.file.path)


def episode_value(feature: Feature, record: Record) -> Any:
    """The value of a feature that is not per step."""
    if feature.kind == "image" or feature.encoding != "none":
        return open_feature(feature._replace(sequences=1), [record._replace(steps=1)]).read(np.zeros(1, np.int64))[0]
    values = flat_values(record, feature.name, feature.dtype)
    if feature.sequences or len(values) != math.prod(feature.shape) or -1 in feature.shape:
        return values
    return values.reshape(feature.shape) if feature.shape else values.tolist()[0]
