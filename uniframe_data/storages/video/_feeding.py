"""Reads the packets that a decoder is fed, straight from the file."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import av

from ...common import CorruptDataError
from . import _av
from ._bitstream import ENTRY, SKIPPABLE
from ._index import PacketIndex, Unproven
from ._indexing import demuxing
from ._runs import Extent

_PACKETS_AT_ONCE = 64
_PACKETS_PER_TURN = 16
_READ_AHEAD_BYTES = 256 << 10


def extents_of(index: PacketIndex, start: int, stop: int) -> Iterator[Extent]:
    for first in range(start, stop, _PACKETS_AT_ONCE):
        packets = index.packets[first : min(first + _PACKETS_AT_ONCE, stop)]
        yield from zip(itertools.count(first), packets["offset"].tolist(), packets["size"].tolist())


def _contents(index: PacketIndex, extents: Iterable[Extent]) -> Iterator[tuple[int, memoryview]]:
    """The bytes of each packet. Those that lie near each other are read together."""
    data = index.data
    remaining = iter(extents)
    while some := list(itertools.islice(remaining, _PACKETS_AT_ONCE)):
        start = stop = 0
        for number, offset, size in some:
            if not 0 < size <= data.size - offset or offset < 0:
                raise CorruptDataError(f"packet {number} lies outside the file", index.file.path)
            if not start <= offset <= stop - size:
                end = max([at + count for _, at, count in some if at <= offset + _READ_AHEAD_BYTES])
                block = memoryview(data.read_often(offset, min(end, data.size) - offset))
                start = offset
                stop = offset + len(block)
                if len(block) < size:
                    raise CorruptDataError(f"is cut short in packet {number}", index.file.path)
            yield number, block[offset - start : offset - start + size]


def packets_at(index: PacketIndex, extents: Iterable[Extent], wanted: Collection[int] | None = None) -> Iterator[Any]:
    """The packets, each with its number as its `pts`. The first must be an entry.

    An index that is not checked yet is checked here, and only then shows which of the packets that are not `wanted`
    can be left out.
    """
    packets = _one_by_one(index, extents, wanted)
    while some := list(itertools.islice(packets, _PACKETS_PER_TURN)):
        yield from some


def _one_by_one(index: PacketIndex, extents: Iterable[Extent], wanted: Collection[int] | None) -> Iterator[Any]:
    if index.demuxed_from is not None:
        yield from _demuxed(index, max(number for number, _, _ in extents))
        return
    unchecked = index.unchecked
    is_first = True
    for number, content in _contents(index, extents):
        if unchecked is not None:
            traits = unchecked.inspect(content, is_first)
            if traits & unchecked.ruled_out or (is_first and not traits & ENTRY):
                raise Unproven
            is_first = False
            if traits & SKIPPABLE and wanted is not None and number not in wanted:
                continue
        packet: Any = av.Packet(len(content))  # Unlike a wrapped buffer, this has the padding that decoders read into.
        packet.update(content)
        packet.pts = number
        if number in index.side_data:
            for kind, data in index.side_data[number].items():
                _av.set_side_data(packet, kind, data)
        yield packet


def check_what_follows(index: PacketIndex, last: int) -> None:
    """Tables that state no reordering are wrong about a packet if a B-frame comes after it."""
    unchecked = index.unchecked
    if unchecked is not None and unchecked.may_hide_reordering and last + 1 < len(index.packets):
        for _, content in _contents(index, extents_of(index, last + 1, last + 2)):
            if unchecked.inspect(content, False) & unchecked.ruled_out:
                raise Unproven


def _demuxed(index: PacketIndex, last: int) -> Iterator[Any]:
    with demuxing(index.demuxed_from or index.file) as (_, packets):
        for number, packet in zip(range(last + 1), packets, strict=False):
            packet.pts = packet.dts = number
            yield packet
