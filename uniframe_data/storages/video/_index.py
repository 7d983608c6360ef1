"""A video file's packet index: where each frame's bytes are, and where decoding must start."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...files import SourceFile
from ._bitstream import Inspect, Traits

PACKET = np.dtype([("offset", "<i8"), ("size", "<u4"), ("skippable", "?")])
# `entry` is the packet at which decoding starts, and `packet` the last one that the frame needs.
FRAME = np.dtype([("entry", "<i8"), ("packet", "<i8"), ("time", "<f8"), ("checksum", "<u4")])


class Stream(NamedTuple):
    """What a bare decoder must be told. Streams that agree on all of it share decoders."""

    codec: str
    extradata: bytes
    width: int
    height: int
    pixel_format: str
    codec_tag: str
    bits_per_coded_sample: int
    reorder_depth: int
    color_range: int
    colorspace: int

    def to_json(self) -> list[Any]:
        return [self.codec, self.extradata.hex(), *self[2:]]

    @staticmethod
    def from_json(fields: list[Any]) -> "Stream":
        return Stream(fields[0], bytes.fromhex(fields[1]), *fields[2:])


class Picture(NamedTuple):
    """A decoded frame, and how a player shows it: transposed first, then flipped. Only `visible` of it counts."""

    height: int
    width: int
    is_depth: bool = False
    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False
    visible: tuple[int, int] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it is colour, and is shown just as it is decoded."""
        return not (self.is_depth or self.transpose or self.flip_rows or self.flip_columns or self.visible)

    @property
    def shown_size(self) -> tuple[int, int]:
        height, width = self.visible or (self.height, self.width)
        return (width, height) if self.transpose else (height, width)


class Unchecked(NamedTuple):
    """How to hold the packets against an index that was made without reading them."""

    inspect: Inspect
    ruled_out: Traits  # If a packet has one of these, the index cannot be relied on.
    may_hide_reordering: bool  # The codec's header allows B-frames, but the times are in decoding order.


@dataclass(frozen=True)
class PacketIndex:
    """`packets` are in decoding order and `frames` in the order of a sequential decode.

    If the headers could not prove which packet gives which frame, the file was decoded once: the index is then
    `checksummed`, and a frame is recognised by its pixels.
    """

    file: SourceFile
    data: SourceFile  # Holds the packets: the file itself, unless its container does not keep them in one piece.
    stream: Stream
    picture: Picture
    fps: float | None
    packets: Host
    frames: Host
    checksummed: bool
    side_data: dict[int, dict[str, bytes]]
    # Set if the packets may have side data that this PyAV cannot copy. They then come from a demuxer, from the first.
    demuxed_from: SourceFile | None = None
    damage: str = ""  # What is wrong with the file, if frames may be missing from it.
    unchecked: Unchecked | None = None

    @property
    def nbytes(self) -> int:
        return self.packets.nbytes + self.frames.nbytes

    def __len__(self) -> int:
        return len(self.frames)


class Unproven(Exception):
    """A packet does not bear out an index that is unchecked."""


def entries_of(packet_of_frame: Host, entry_packets: Host) -> Host:
    """For each frame, the last entry that both is decoded and is shown no later than it, or else packet 0."""
    entry_at = np.zeros(max(packet_of_frame.max(initial=0), entry_packets.max(initial=0)) + 1, np.int64)
    entry_at[entry_packets] = entry_packets
    shown_before = np.maximum.accumulate(entry_at[packet_of_frame])
    return np.minimum(shown_before, np.maximum.accumulate(entry_at)[packet_of_frame])
