"""A file of records. It has no index, so one is made: where each feature of each record lies."""

import math
import struct
from contextlib import suppress
from typing import NamedTuple

import google_crc32c
import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError, UnknownFormatError
from ...files import INDEXES, SourceFile, cache_path, replacing
from ._features import Feature
from ._protobuf import BYTES, INTEGERS, features, fields, integers

_CACHE_VERSION = 2
_WORTH_CACHING_BYTES = 8 << 20
_BLOCK_BYTES = 16 << 10
ABSENT = -1
DAMAGED = -2


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Reader:
    """Serves many small reads from the last block, since parsing goes forwards."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._start = 0
        self._block = b""

    def __call__(self, start: int, count: int) -> bytes:
        if not self._start <= start <= self._start + len(self._block) - count:
            count = max(0, min(count, self._file.size - start))
            self._block = self._file.read_often(start, max(count, _BLOCK_BYTES))
            self._start = start
        return self._block[start - self._start : start - self._start + count]


def packed(read: Reader, start: int, stop: int) -> bytes:
    """The numbers of a list."""
    return b"".join(read(first, last - first) for _, first, last in fields(read, start, stop))


def _count_rows(read: Reader, feature: Feature, kind: int, start: int, stop: int) -> int:
    size = math.prod(feature.shape)
    if kind == BYTES:
        count = sum(1 for _ in fields(read, start, stop))
        return count // size if feature.kind == "text" else count
    data = packed(read, start, stop)
    return (len(integers(data)) if kind == INTEGERS else len(data) // 4) // size


def _count_steps(read: Reader, counters: tuple[Feature, ...], places: dict[str, list[int]]) -> int:
    """The first count on which two features agree, so that one odd feature does not set an episode's length."""
    counts: list[int] = []
    for feature in counters:
        count = _count_rows(read, feature, *places[feature.name]) if feature.name in places else 0
        if count and count in counts:
            return count
        counts.append(count)
    return next(filter(None, counts), 0)


def _has_checksum(file: SourceFile, start: int, stop: int) -> bool:
    checksum = 0
    for at in range(start, stop, 8 << 20):
        checksum = google_crc32c.extend(checksum, file.read_often(at, min(8 << 20, stop - at)))
    return _masked(checksum) == int.from_bytes(file.read_often(stop, 4), "little")


def _build(file: SourceFile, names: tuple[str, ...], counters: tuple[Feature, ...], checks: bool) -> Host:
    read = Reader(file)
    position = 0
    records = []
    absent = [ABSENT] * 3
    while position < file.size:
        offset = position
        records.append([*[absent] * len(names), [DAMAGED, offset, 0]])
        head = read(offset, 12)
        size, checksum = struct.unpack("<QI", head.ljust(12, b"\0"))
        start = offset + 12
        position = start + size + 4
        if _masked(google_crc32c.value(head[:8])) != checksum or position > file.size:
            break
        with suppress(ValueError):
            if not checks or _has_checksum(file, start, start + size):
                places = {name: place for name, *place in features(read, start, start + size)}
                steps = _count_steps(read, counters, places)
                records[-1] = [*(places.get(name, absent) for name in names), [steps, offset, 0]]
    return np.array(records, np.int64).reshape(-1, len(names) + 1, 3)


class Shard:
    """One file of records. `names` are the stored lists, and `counters` are features with a value for each step."""

    def __init__(self, file: SourceFile, names: tuple[str, ...], counters: tuple[Feature, ...], checks: bool) -> None:
        self.file = file
        self.names = names
        self._recipe = (file, names, counters, checks)

    def _load_or_build(self) -> Host:
        path = cache_path("rlds", (_CACHE_VERSION, self._recipe), ".npy")
        with suppress(Exception):  # Whatever is wrong with a cached index, it can be built again.
            return np.load(path)
        index = _build(*self._recipe)
        if self.file.size >= _WORTH_CACHING_BYTES:
            with suppress(OSError), replacing(path) as output:
                np.save(output, index)
        return index

    @property
    def index(self) -> Host:
        """For each record and name: the kind of list, its start and its stop. Last come the steps and the offset."""
        return INDEXES.get(self._recipe, self._load_or_build)

    def record(self, number: int) -> "Record":
        """Raises if the file does not have this record whole."""
        index = self.index
        if number >= len(index):
            raise CorruptDataError(f"is cut short: it ends after {len(index)} records", self.file.path)
        steps, offset, _ = index[number, -1].tolist()
        if steps != DAMAGED:
            return Record(self, number, steps)
        if offset == 0 and self.file.read(0, 3) == b"\x1f\x8b\x08":
            raise UnknownFormatError("is compressed with gzip; unpack it under the same name", self.file.path)
        raise CorruptDataError(f"the record at byte {offset} is damaged or cut short", self.file.path)


class Record(NamedTuple):
    """One episode: the record with this `number` in its shard."""

    shard: Shard
    number: int
    steps: int

    def place(self, name: str) -> list[int]:
        """The kind, the start and the stop of one of its lists."""
        return self.shard.index[self.number, self.shard.names.index(name)].tolist()

    def has(self, feature: Feature) -> bool:
        return self.place(feature.stored_names[0])[0] != ABSENT
