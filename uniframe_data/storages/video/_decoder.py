"""Bare decoders, which are fed packets straight from the file, and the bounded pool that keeps them."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import av

from ...files import Pool
from . import _av, _device_codecs
from ._feeding import extents_of, packets_at
from ._index import PacketIndex, Stream
from ._runs import FRAMES_KEPT


class Decoder:
    """One single-threaded codec context. Separate decoders in separate threads scale better than FFmpeg's threads."""

    def __init__(self, stream: Stream, device: str | None = None, stays_there: bool = False) -> None:
        context: Any
        if device is None:
            context = av.CodecContext.create(stream.codec, "r")
        else:
            context = _device_codecs.open_decoder(stream.codec, device, stays_there)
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
        self.is_on_device = device is not None
        self.pixels = max(1, stream.width * stream.height)

    def decode(self, packets: Iterable[Any]) -> Iterator[Any]:
        """The frames that these packets give, from a clean state."""
        context = self._context
        if context.is_open:
            context.flush_buffers()
        for packet in packets:
            yield from context.decode(packet)
        yield from context.decode(None)

    def decode_bytes(self, packets: Iterable[bytes]) -> list[Any]:
        return list(self.decode(map(av.Packet, packets)))


class _Idle(list[Decoder]):
    """The decoders of one kind of stream that are not in use. There are as many as have ever worked at once."""

    def __init__(self, stream: Stream) -> None:
        self.bytes_of_each = max(4 << 20, stream.width * stream.height * 16)  # About ten frames.


_DECODERS = Pool(128 << 20, lambda idle: idle.bytes_of_each, inherit=False)


def idle_decoders(index: PacketIndex, device: str | None, stays_there: bool) -> list[Decoder]:
    # An irregular stream may leave state behind that must not reach another file.
    key = index.stream, index.file if index.checksummed else None, device, stays_there
    return _DECODERS.get(key, lambda: _Idle(index.stream))


class Cursor:
    """A decoder that stays where it is between reads, so that reading a long group of pictures in order is linear."""

    def __init__(self, index: PacketIndex, entry: int) -> None:
        self._is_checked = index.unchecked is None
        self.decoder = Decoder(index.stream)
        self.frames = self.decoder.decode(packets_at(index, extents_of(index, entry, len(index.packets))))
        self.recent: deque[Any] = deque(maxlen=FRAMES_KEPT)
        self.next_frame: int | None = None

    def can_reach(self, index: PacketIndex, frame: int) -> bool:
        if self.next_frame is None or self._is_checked != (index.unchecked is None):
            return False
        return self.next_frame - len(self.recent) <= frame <= self.next_frame


CURSORS = Pool(8, inherit=False)
