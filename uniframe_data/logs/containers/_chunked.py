"""Reads the chunks of an MCAP file or a ROS 1 bag, without the middles of large pictures."""

import functools
import struct
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError, Rows
from ...files import crc32
from ._base import MOST_UNPACKED_BYTES, PLAIN, READ_AT_EACH_END, ZSTD_MAGIC, Container, Message, unpack

_FETCHED_AT_ONCE = 32 << 20
_RECORD_HEADER_BYTES = 128
# On a disk it is cheap to read a small picture, and then the chunk's checksum can be checked.
_LEAST_BYTES_TO_SKIP = {True: 16 << 10, False: 256 << 10}
FORMAT_ERRORS = (ValueError, struct.error, KeyError, IndexError, OverflowError)

Record = tuple[int, int, int, int]  # A message's connection, log time, offset and size.


class CutOff(ValueError):
    """The bytes end within a record."""


@dataclass
class Chunk:
    """`stored` bytes at `start`. `index` has the offsets of each connection's records, if the file says."""

    compression: int
    start: int
    stored: int
    unpacked: int
    checksum: int = 0
    is_cut: bool = False
    index: list[tuple[int, Host]] = field(default_factory=list)


class ChunkedContainer(Container):
    """A subclass finds the chunks, and the records in a chunk. It sets `is_finished` if the writer closed the file."""

    is_finished = False

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...

    @abstractmethod
    def records(self, data: bytes | bytearray) -> Iterator[Record]:
        """Also takes note of the connections that the chunk defines."""

    def read(self, start: int, count: int) -> bytes:
        if count < 0 or start + count > self.file.size:
            raise CutOff(f"a record at byte {start} reaches beyond the end of the file")
        return self.file.read_often(start, count)

    def _report(self, cause: object) -> None:
        """What ends an unfinished file is expected. In a finished one it is damage."""
        if self.is_finished and not self.skips_damage:
            raise CorruptDataError(f'is damaged: {cause}; pass missing="skip" to read the rest', self.file.path)
        if self.is_finished or not isinstance(cause, CutOff):
            self.notes.append(f"is damaged, and some messages are lost: {cause}")

    def _skipped(self, chunk: Chunk) -> tuple[Rows, Rows]:
        """The starts and the stops of the ranges of a chunk that need not be read."""
        nothing = np.zeros(0, np.int64)
        if chunk.compression != PLAIN or not chunk.index:
            return nothing, nothing
        offsets = np.concatenate([each for _, each in chunk.index]).astype(np.int64)
        bulky = [number in self.connections and self.is_bulky(self.connections[number]) for number, _ in chunk.index]
        is_bulky = np.repeat(bulky, [len(each) for _, each in chunk.index])[offsets.argsort()]
        starts = np.sort(offsets)
        stops = np.append(starts[1:], chunk.stored)
        is_large = is_bulky & (stops - starts > _LEAST_BYTES_TO_SKIP[self.file.is_remote])
        is_large &= (starts >= 0) & (stops <= chunk.stored)
        return starts[is_large] + _RECORD_HEADER_BYTES + READ_AT_EACH_END, stops[is_large] - READ_AT_EACH_END

    def _needed(self, chunk: Chunk) -> tuple[Rows, Rows]:
        starts, stops = self._skipped(chunk)
        return chunk.start + np.append(0, stops), chunk.start + np.append(starts, chunk.stored)

    def _needed_by_all(self, chunks: list[Chunk]) -> tuple[Rows, Rows]:
        starts, stops = zip(*map(self._needed, chunks), strict=True)
        return np.concatenate(starts), np.concatenate(stops)

    def _whole(self, chunk: Chunk) -> bytes:
        if max(chunk.stored, chunk.unpacked) > MOST_UNPACKED_BYTES:
            raise ValueError(f"it claims {max(chunk.stored, chunk.unpacked)} bytes")
        data = self.read(chunk.start, chunk.stored)
        if chunk.compression != PLAIN:
            data = unpack(
                data, chunk.compression, MOST_UNPACKED_BYTES if chunk.is_cut else chunk.unpacked, chunk.is_cut
            )
        if not chunk.is_cut and (len(data) != chunk.unpacked or chunk.checksum not in (0, crc32(data))):
            raise ValueError("it does not have its size or its checksum")
        return data

    def _sparse_messages(self, chunk: Chunk) -> list[Message] | None:
        """None unless each range that is left out does lie within one message, as the index promises."""
        holes = list(zip(*(ends.tolist() for ends in self._skipped(chunk)), strict=True))
        if not holes or chunk.stored > MOST_UNPACKED_BYTES:
            return None
        data = bytearray(chunk.stored)
        for start, stop in zip(*(ends.tolist() for ends in self._needed(chunk)), strict=True):
            data[start - chunk.start : stop - chunk.start] = self.read(start, stop - start)
        messages = []
        try:
            for record in self.records(data):
                _, _, offset, size = record
                has_hole = bool(holes) and offset + READ_AT_EACH_END <= holes[0][0] and holes[0][1] < offset + size
                if has_hole and data.startswith(ZSTD_MAGIC, offset):  # A compressed message is needed whole.
                    return None
                holes = holes[has_hole:]
                messages.append(self._message(chunk, data, record, has_hole))
        except FORMAT_ERRORS:
            return None
        return None if holes else messages

    def _message(self, chunk: Chunk, data: bytes | bytearray, record: Record, has_hole: bool) -> Message:
        number, time, offset, size = record
        if number not in self.connections:
            raise ValueError(f"a message is on the channel {number}, which is not defined")
        place = chunk.compression, chunk.start, chunk.stored, -1 if chunk.is_cut else len(data), offset, size
        return self.connections[number], time, bytes(data[offset : offset + size]), place, has_hole

    def _messages_of(self, chunk: Chunk) -> Iterator[Message]:
        sparse = self._sparse_messages(chunk)
        if sparse is not None:
            yield from sparse
            return
        try:
            data = self._whole(chunk)
            for record in self.records(data):
                yield self._message(chunk, data, record, False)
        except FORMAT_ERRORS as error:
            self._report(error if chunk.is_cut else f"the chunk at byte {chunk.start}: {error}")

    def _groups(self) -> Iterator[list[Chunk]]:
        group: list[Chunk] = []
        try:
            for chunk in self.chunks():
                group.append(chunk)
                if chunk.start + chunk.stored - group[0].start > _FETCHED_AT_ONCE or not self.file.is_remote:
                    yield group
                    group = []
        except FORMAT_ERRORS as error:
            self._report(error)
        if group:
            yield group

    def messages(self) -> Iterator[Message]:
        for group in self._groups():
            self.file.prefetch(functools.partial(self._needed_by_all, group))
            for chunk in group:
                yield from self._messages_of(chunk)
        if not self.is_finished:
            self.notes.append("was cut off, as by a crash, and gives the messages that are whole")
