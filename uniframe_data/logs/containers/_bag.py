"""ROS 1 bags. `rosbags` refuses one that was not closed, so this file walks the records itself."""

import struct
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ._base import COMPRESSIONS, Connection
from ._chunked import FORMAT_ERRORS, Chunk, ChunkedContainer, CutOff, Record

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG_HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([opcode]) for opcode in range(2, 8))
_SIZE = struct.Struct("<I")
_TIME = struct.Struct("<II")
_MOST_HEADER_BYTES = 1 << 20
_MOST_RECORD_BYTES = 256 << 20
_LAST_INDEX_BYTES = 4096

Fields = dict[bytes, bytes]


def _fields(header: bytes) -> Fields:
    fields = {}
    position = 0
    while position < len(header):
        start = position + _SIZE.size
        position = start + _SIZE.unpack_from(header, position)[0]
        name, _, value = header[start:position].partition(b"=")
        fields[name] = value
    return fields


def _number(fields: Fields, name: bytes) -> int:
    if name not in fields:
        raise ValueError(f"a record lacks its field {name.decode()!r}")
    return int.from_bytes(fields[name], "little")


def _walk(data: bytes | bytearray) -> Iterator[tuple[Fields, int, int]]:
    """The header, and the start and the stop of the data, of each record."""
    position = 0
    while position < len(data):
        header = position + _SIZE.size
        start = header + int.from_bytes(data[position:header], "little") + _SIZE.size
        position = start + int.from_bytes(data[start - _SIZE.size : start], "little")
        if position > len(data) or start == header + _SIZE.size:
            raise CutOff("a record is incomplete")
        yield _fields(bytes(data[header : start - _SIZE.size])), start, position


class Bag(ChunkedContainer):
    """It is walked from the front, so it needs no index."""

    def _record_at(self, position: int) -> tuple[Fields, int, int]:
        """The header, and the start and the size of the data."""
        (size,) = _SIZE.unpack(self.read(position, _SIZE.size))
        if not 0 < size <= _MOST_HEADER_BYTES:
            raise CutOff(f"there is no record at byte {position}")
        header = self.read(position + _SIZE.size, size + _SIZE.size)
        return _fields(header[:size]), position + size + 2 * _SIZE.size, _SIZE.unpack_from(header, size)[0]

    def _body(self, start: int, size: int) -> bytes:
        if size > _MOST_RECORD_BYTES:
            raise CutOff(f"the record at byte {start} claims {size} bytes")
        return self.read(start, size)

    def _define(self, fields: Fields, body: bytes) -> None:
        about = _fields(body)
        topic, kind = fields.get(b"topic", b"").decode(), about.get(b"type", b"").decode()
        connection = Connection(topic, kind, "ros1", "ros1msg", about.get(b"message_definition", b""))
        self.connections.setdefault(_number(fields, b"conn"), connection)

    def _read_summary(self, start: int) -> None:
        """It lets a remote file fetch the chunks' headers, and the indexes before those, at once."""
        summary = self._body(start, self.file.size - start)
        places = []
        for fields, first, stop in _walk(summary):
            if fields.get(b"op") == _CONNECTION:
                self._define(fields, summary[first:stop])
            elif fields.get(b"op") == _CHUNK_INFO:
                places.append(min(_number(fields, b"chunk_pos"), start))
        if places:
            self.file.prefetch(lambda: (np.maximum(np.array(places) - _LAST_INDEX_BYTES, 0), np.array(places) + 1))

    def _chunk(self, fields: Fields, start: int, size: int) -> Chunk:
        name = fields.get(b"compression", b"").decode(errors="replace")
        if name not in COMPRESSIONS:
            raise ValueError(f"the chunk at byte {start} has the unknown compression {name!r}")
        # A recorder writes a chunk's sizes only when it closes the chunk.
        is_cut = start + size > self.file.size or (size == 0 and not self.is_finished)
        stored = self.file.size - start if is_cut else size
        return Chunk(COMPRESSIONS[name], start, stored, _number(fields, b"size"), is_cut=is_cut)

    def chunks(self) -> Iterator[Chunk]:
        self.is_finished = True  # Until its header says otherwise, a fault is damage.
        fields, start, size = self._record_at(len(MAGIC))
        if fields.get(b"op") != _BAG_HEADER or fields.get(b"encryptor"):
            raise ValueError("it has no header, or is encrypted")
        end = _number(fields, b"index_pos")
        self.is_finished = 0 < end <= self.file.size
        with suppress(*FORMAT_ERRORS):  # All that it says is in the chunks too.
            self._read_summary(end if self.is_finished else self.file.size)
        position = start + size
        chunk: Chunk | None = None  # It waits for its indexes.
        try:
            while position < (end if self.is_finished else self.file.size):
                fields, start, size = self._record_at(position)
                opcode = fields.get(b"op")
                if opcode == _INDEX and chunk is not None:
                    chunk.index.append((_number(fields, b"conn"), np.frombuffer(self._body(start, size), "<u4")[2::3]))
                elif opcode == _CHUNK:
                    yield from [chunk] if chunk is not None else ()
                    chunk = None
                    chunk = self._chunk(fields, start, size)
                    size = chunk.stored
                elif opcode == _CONNECTION:
                    self._define(fields, self._body(start, size))
                elif opcode != _CHUNK_INFO:
                    raise ValueError(f"the record at byte {position} has no known kind")
                position = start + size
        except FORMAT_ERRORS:
            yield from [chunk] if chunk is not None else ()
            raise
        yield from [chunk] if chunk is not None else ()

    def records(self, data: bytes | bytearray) -> Iterator[Record]:
        for fields, start, stop in _walk(data):
            if fields.get(b"op") == _CONNECTION:
                self._define(fields, bytes(data[start:stop]))
            elif fields.get(b"op") == _MESSAGE:
                seconds, nanoseconds = _TIME.unpack(fields.get(b"time", b""))
                yield _number(fields, b"conn"), seconds * 1_000_000_000 + nanoseconds, start, stop - start
            else:
                raise ValueError("a record has no known kind")
