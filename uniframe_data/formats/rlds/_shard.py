"""A file of records. It has no index, so one is made: where each feature of each record lies."""

import math
import struct
from contextlib import suppress

import google_crc32c
import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError
from ...files import INDEXES, SourceFile, cache_path, replacing
from ._features import Feature
from ._protobuf import BYTES, FLOATS, INTEGERS, features, fields, integers

_CACHE_VERSION, _WORTH_CACHING_BYTES = 1, 8 << 20
_BLOCK_BYTES = 16 << 10
ABSENT, DAMAGED = -1, -2


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Reader:
    """Serves many small reads from the last block, since parsing goes forwards."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._start, self._block = file, 0, b""

    def __call__(self, start: int, count: int) -> bytes:
        if not self._start <= start <= self._start + len(self._block) - count:
            count = max(0, min(count, self._file.size - start))
            self._start, self._block = start, self._file.read_often(start, max(count, _BLOCK_BYTES))
        return self._block[start - self._start : start - self._start + count]


def packed(read: Reader, start: int, stop: int) -> bytes:
    """The numbers of a list."""
    return b"".join(read(first, last - first) for _, first, last in fields(read, start, stop))


def _count_steps(read: Reader, feature: Feature, kind: int, start: int, stop: int) -> int:
    if kind == BYTES:
        count = sum(1 for _ in fields(read, start, stop))
        return count // math.prod(feature.shape) if feature.kind == "text" else count
    data = packed(read, start, stop)
    return (len(data) // 4 if kind == FLOATS else len(integers(data)) if kind == INTEGERS else 0) // math.prod(
        feature.shape
    )


def _has_checksum(file: SourceFile, start: int, stop: int) -> bool:
    checksum = 0
    for at in range(start, stop, 8 << 20):
        checksum = google_crc32c.extend(checksum, file.read_often(at, min(8 << 20, stop - at)))
    return _masked(checksum) == int.from_bytes(file.read_often(stop, 4), "little")


def _build(file: SourceFile, names: tuple[str, ...], counter: Feature, checks: bool) -> Host:
    read, position, records = Reader(file), 0, []
    columns = {name: column for column, name in enumerate(names)}
    while position < file.size:
        records.append(record := np.full((len(names) + 1, 3), ABSENT))
        record[-1] = DAMAGED, position, 0
        size, checksum = struct.unpack("<QI", (head := read(position, 12)).ljust(12, b"\0"))
        start, position = position + 12, position + 16 + size
        if _masked(google_crc32c.value(head[:8])) != checksum or position > file.size:
            break
        with suppress(ValueError):
            if not checks or _has_checksum(file, start, start + size):
                for name, *place in features(read, start, start + size):
                    if name in columns:
                        record[columns[name]] = place
                record[-1, 0] = _count_steps(read, counter, *record[columns[counter.name]].tolist())
    return np.array(records, np.int64).reshape(-1, len(names) + 1, 3)


class Shard:
    """`names` are the stored features, and `counter` is one with a value for each step."""

    def __init__(self, file: SourceFile, names: tuple[str, ...], counter: Feature, checks: bool) -> None:
        self.file, self.names, self._recipe = file, names, (file, names, counter, checks)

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

    def fault(self, record: int) -> CorruptDataError | None:
        steps, offset, _ = self.index[record, -1].tolist()
        cause = f"the record at byte {offset} is damaged or cut short"
        return CorruptDataError(cause, self.file.path) if steps == DAMAGED else None
