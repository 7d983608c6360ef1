"""MCAP. The `mcap` package reads the records that describe things, and this file finds the messages."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ...common import need
from ._base import COMPRESSIONS, PLAIN, Connection
from ._chunked import FORMAT_ERRORS, Chunk, ChunkedContainer, CutOff, Record

MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _MESSAGE_INDEX, _CHUNK_INDEX = range(2, 9)
_DATA_END = 15
_HEADER = struct.Struct("<BQ")
_MESSAGE_HEADER = struct.Struct("<H4xq8x")
_CHUNK_HEADER = struct.Struct("<16xQII")
_FOOTER_BYTES = 37
_MOST_RECORD_BYTES = 256 << 20
_LOOSE_BYTES = 1 << 20  # Of messages outside chunks, which are read as one.


def _parsed(name: str, body: Any) -> Any:
    records = need("mcap.records", "logs")
    try:
        return getattr(records, name).read(need("mcap.data_stream", "logs").ReadDataStream(io.BytesIO(body)))
    except need("mcap.exceptions", "logs").McapError:
        raise ValueError(f"a {name} record is incomplete") from None


def _walk(data: bytes | bytearray) -> Iterator[tuple[int, int, int]]:
    """The opcode, the start and the stop of each record's body."""
    position = 0
    while position < len(data):
        start = position + _HEADER.size
        opcode, size = _HEADER.unpack_from(data, position) if start <= len(data) else (0, 0)
        position = start + size
        if position > len(data) or not opcode:
            raise CutOff("a record is incomplete")
        yield opcode, start, position


class Mcap(ChunkedContainer):
    """It is walked from the front, so it needs neither a summary nor indexes."""

    def _define(self, opcode: int, body: Any) -> None:
        if opcode == _SCHEMA:
            schema = _parsed("Schema", body)
            self._schemas[schema.id] = schema.name, schema.encoding, schema.data
        elif opcode == _CHANNEL:
            channel = _parsed("Channel", body)
            name, language, definition = self._schemas.get(channel.schema_id, ("", "", b""))
            connection = Connection(channel.topic, name, channel.message_encoding, language, definition)
            self.connections.setdefault(channel.id, connection)

    def _body(self, start: int, size: int) -> bytes:
        if size > _MOST_RECORD_BYTES and start + size <= self.file.size:
            raise ValueError(f"the record at byte {start} claims {size} bytes")
        return self.read(start, size)

    def _read_summary(self, footer: bytes) -> None:
        """It lets a remote file fetch all its indexes at once."""
        (start,) = struct.unpack_from("<Q", footer, _HEADER.size)
        summary = self._body(start, self.file.size - _FOOTER_BYTES - start) if start else b""
        ranges = []
        for opcode, first, stop in _walk(summary):
            self._define(opcode, summary[first:stop])
            if opcode == _CHUNK_INDEX and self.file.is_remote:
                index = _parsed("ChunkIndex", summary[first:stop])
                end = index.chunk_start_offset + index.chunk_length
                ranges.append((min(end, start), min(end + index.message_index_length + 128, start)))
        if ranges:
            starts, stops = np.array(ranges, np.int64).T
            self.file.prefetch(lambda: (starts, stops))

    def _chunk(self, start: int, size: int) -> Chunk:
        unpacked, checksum, name_size = _CHUNK_HEADER.unpack(self.read(start, _CHUNK_HEADER.size))
        name = self.read(start + _CHUNK_HEADER.size, min(name_size, 16)).decode(errors="replace")
        first = start + _CHUNK_HEADER.size + name_size + 8
        if name not in COMPRESSIONS or first > start + size:
            raise ValueError(f"the chunk at byte {start} has the unknown compression {name!r}")
        stored = int.from_bytes(self.read(first - 8, 8), "little")
        is_cut = first + stored > self.file.size
        return Chunk(COMPRESSIONS[name], first, min(stored, self.file.size - first), unpacked, checksum, is_cut)

    def _top_records(self) -> Iterator[tuple[int, int, int]]:
        position = len(MAGIC)
        while True:
            opcode, size = _HEADER.unpack(self.read(position, _HEADER.size))
            if opcode in (_DATA_END, _FOOTER):
                return
            if not opcode:
                raise CutOff(f"there is no record at byte {position}")
            position += _HEADER.size
            if opcode != _CHUNK and position + size > self.file.size:
                raise CutOff(f"the record at byte {position} reaches beyond the end of the file")
            yield opcode, position, size
            position += size

    def chunks(self) -> Iterator[Chunk]:
        self._schemas: dict[int, tuple[str, str, bytes]] = {}
        footer = self.read(max(0, self.file.size - _FOOTER_BYTES), min(self.file.size, _FOOTER_BYTES))
        self.is_finished = len(footer) == _FOOTER_BYTES and footer[0] == _FOOTER and footer.endswith(MAGIC)
        with suppress(*FORMAT_ERRORS):  # All that it says is in the data too.
            self._read_summary(footer if self.is_finished else bytes(_FOOTER_BYTES))
        chunk: Chunk | None = None  # It waits for its indexes, or for further loose messages.
        is_loose = False
        try:
            for opcode, start, size in self._top_records():
                if opcode == _MESSAGE_INDEX and chunk is not None and not is_loose:
                    body = self._body(start, size)
                    chunk.index.append((int.from_bytes(body[:2], "little"), np.frombuffer(body, "<u8", -1, 6)[1::2]))
                    continue
                if chunk is not None and not (opcode == _MESSAGE and is_loose and chunk.stored < _LOOSE_BYTES):
                    yield chunk
                    chunk = None
                is_loose = opcode == _MESSAGE
                if is_loose:
                    chunk = chunk or Chunk(PLAIN, start - _HEADER.size, 0, 0)
                    number = int.from_bytes(self.read(start, 2), "little")
                    chunk.index.append((number, np.array([chunk.stored])))
                    chunk.stored = chunk.unpacked = start + size - chunk.start
                elif opcode == _CHUNK:
                    chunk = self._chunk(start, size)
                elif opcode in (_SCHEMA, _CHANNEL):
                    self._define(opcode, self._body(start, size))
        except FORMAT_ERRORS:
            yield from [chunk] if chunk is not None else ()
            raise
        yield from [chunk] if chunk is not None else ()

    def records(self, data: bytes | bytearray) -> Iterator[Record]:
        for opcode, start, stop in _walk(data):
            if opcode != _MESSAGE:
                self._define(opcode, data[start:stop])
                continue
            first = start + _MESSAGE_HEADER.size
            if first > stop:
                raise ValueError("a message has no header")
            channel, time = _MESSAGE_HEADER.unpack_from(data, start)
            yield channel, time, first, stop - first
