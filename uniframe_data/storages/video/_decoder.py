"""Bare decoders, which are fed packets straight from the file, and the bounded pool that keeps them."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import av

from ...common import CorruptDataError
from ...files import Pool, SourceFile
from . import _av, _device_codecs
from ._index import PacketIndex, Stream
from ._indexing import demuxing

_PACKETS_AT_ONCE = 32
_READ_AHEAD_BYTES = 256 << 10


class Decoder:
    """One single-threaded codec context. Separate decoders in separate threads scale better than FFmpeg's threads."""

    def __init__(self, stream: Stream, device: str | None = None) -> None:
        context: Any = (
            _device_codecs.open_decoder(stream.codec, device) if device else av.CodecContext.create(stream.codec, "r")
        )
        context.thread_count = 1
        context.extradata = stream.extradata or None
        context.width = stream.width
        context.height = stream.height
        context.bits_per_coded_sample = stream.bits_per_coded_sample
        _av.set_reorder_depth(context, stream.reorder_depth)
        context.color_range = stream.color_range
        context.colorspace = stream.colorspace
        if stream.pixel_format and not device:
            context.pix_fmt = stream.pixel_format
        if len(stream.codec_tag) == 4:
            context.codec_tag = stream.codec_tag
        self._context = context
        self.converter = _av.Converter()
        self.nbytes = max(4 << 20, stream.width * stream.height * 16)  # About ten frames.

    def decode(self, index: PacketIndex, numbers: Sequence[int]) -> Iterator[Any]:
        """The frames that these packets give, from a clean state. A frame's `pts` is the number of its packet."""
        if self._context.is_open:
            self._context.flush_buffers()
        if index.demuxed_from is None:
            for number, content in _contents(index, numbers):
                yield from self._context.decode(_packet(index, number, content))
        else:
            for packet in _demuxed_packets(index.demuxed_from, numbers[-1]):
                yield from self._context.decode(packet)
        yield from self._context.decode(None)

    def decode_bytes(self, packets: Iterable[bytes]) -> list[Any]:
        return [frame for data in [*map(av.Packet, packets), None] for frame in self._context.decode(data)]


def _contents(index: PacketIndex, numbers: Sequence[int]) -> Iterator[tuple[int, memoryview]]:
    """The bytes of each packet. Those that lie near each other are read together."""
    for first in range(0, len(numbers), _PACKETS_AT_ONCE):
        extents = [(number, *index.packets[number].item()[:2]) for number in numbers[first : first + _PACKETS_AT_ONCE]]
        start = 0
        block = memoryview(b"")
        for number, offset, size in extents:
            if not 0 < size <= index.data.size - offset or offset < 0:
                raise CorruptDataError(f"packet {number} lies outside the file", index.file.path)
            if not start <= offset <= start + len(block) - size:
                stop = max(at + count for _, at, count in extents if at <= offset + _READ_AHEAD_BYTES)
                start = offset
                block = memoryview(index.data.read_often(offset, min(stop, index.data.size) - offset))
                if len(block) < size:
                    raise CorruptDataError(f"is cut short in packet {number}", index.file.path)
            yield number, block[offset - start : offset - start + size]


def _packet(index: PacketIndex, number: int, content: memoryview) -> Any:
    packet: Any = av.Packet(len(content))  # Unlike a wrapped buffer, this has the zero padding that decoders read into.
    packet.update(content)
    packet.pts = number
    for kind, data in index.side_data.get(number, {}).items():
        _av.set_side_data(packet, kind, data)
    return packet


def _demuxed_packets(file: SourceFile, last: int) -> Iterator[Any]:
    with demuxing(file) as (_, packets):
        for number, packet in zip(range(last + 1), packets, strict=False):
            packet.pts = packet.dts = number
            yield packet


_DECODERS = Pool(256 << 20, lambda decoder: decoder.nbytes, inherit=False)


@contextmanager
def borrowed_decoder(index: PacketIndex, device: str | None = None) -> Iterator[Decoder]:
    """A decoder from the pool. One that fails is not put back."""
    # An irregular stream may leave state behind that must not reach another file.
    key = index.stream, index.file if index.checksummed else None, device, threading.get_ident()
    decoder = _DECODERS.take(key) or Decoder(index.stream, device)
    yield decoder
    _DECODERS.put(key, decoder)


class Cursor:
    """A decoder that stays where it is between reads, so that reading a long group of pictures in order is linear."""

    KEPT = 8  # A window that moves on by one frame asks for the last few again.

    def __init__(self, index: PacketIndex, entry: int) -> None:
        self.decoder = Decoder(index.stream)
        self.frames = self.decoder.decode(index, range(entry, len(index.packets)))
        self.recent: deque[Any] = deque(maxlen=self.KEPT)
        self.next_frame: int | None = None


CURSORS = Pool(8, inherit=False)
