"""The index of packets that no container holds, such as the messages of a log. Each is one frame, shown in its turn."""

from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError
from ...files import SourceFile
from ._bitstream import ENTRY, inspector, nal_units
from ._index import FRAME, PACKET, PacketIndex, Stream
from ._pixels import picture_of

_PACKETS_TRIED = 8
_PARAMETER_SETS = {"h264": lambda unit: unit[0] & 31 in (7, 8), "hevc": lambda unit: unit[0] >> 1 & 63 in (32, 33, 34)}


def is_keyframe(codec: str, packet: Any) -> bool:
    """Its beginning is enough, up to the header of its first slice."""
    return bool(inspector(codec, b"", False)(packet, codec == "av1") & ENTRY)


def _parameter_sets(codec: str, packet: bytes) -> bytes:
    """Some encoders send them only with the first keyframe."""
    units = filter(None, nal_units(packet, 0)) if codec in _PARAMETER_SETS else ()
    return b"".join(b"\0\0\0\1" + unit for unit in units if _PARAMETER_SETS[codec](unit))


def index_of_packets(file: SourceFile, codec: str, sizes: Host, is_entry: Host) -> PacketIndex:
    """`file` has the packets end to end, and the first is a keyframe."""
    import av

    from ._decoder import Decoder
    from ._feeding import extents_of, packets_at

    packets = np.zeros(len(sizes), PACKET)
    packets["offset"] = sizes.cumsum() - sizes
    packets["size"] = sizes
    frames = np.zeros(len(sizes), FRAME)
    frames["packet"] = np.arange(len(sizes))
    frames["entry"] = np.maximum.accumulate(np.where(is_entry, frames["packet"], 0))
    name = "libdav1d" if codec == "av1" else codec
    unspecified = Stream(name, _parameter_sets(codec, file.read(0, int(sizes[0]))), 0, 0, "", "", 0, 0, 0, 2)
    no_picture: Any = None
    trial = PacketIndex(file, file, unspecified, no_picture, None, packets, frames, False, {})
    count = min(len(sizes), _PACKETS_TRIED)
    try:
        decoded = list(Decoder(unspecified).decode(packets_at(trial, extents_of(trial, 0, count))))
    except av.FFmpegError as error:
        raise CorruptDataError(f"its {codec} video cannot be decoded: {error.strerror}", file.path) from None
    if [frame.pts for frame in decoded] != list(range(count)):
        raise CorruptDataError(
            f"its {codec} messages are not one frame each, in order; it may have B-frames", file.path
        )
    stream = unspecified._replace(width=decoded[0].width, height=decoded[0].height)
    return PacketIndex(file, file, stream, picture_of(decoded[0]), None, packets, frames, False, {})
