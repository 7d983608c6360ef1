"""A packet index from an MP4's own tables, which spares a pass over the whole file.

The tables are a claim. Each packet's headers are held against them when it is read, and a file in which the two
disagree gets the index of a full pass after all.
"""

from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError
from ...files import INDEXES, Pool, SourceFile, shelved
from ._bitstream import BIDIRECTIONAL, IRREGULAR, Inspect, inspector
from ._index import FRAME, PACKET, PacketIndex, Picture, Stream, Unchecked, entries_of
from ._indexing import demuxing, packet_index, stream_of
from ._pixels import picture_of
from ._sample_tables import track_tables

_CODEC_TAGS = (b"avc1", b"hvc1", b"hev1", b"av01")
_H264_444 = b"avcC\1\xf4"
_CODINGS = Pool(256)


class _Coding(NamedTuple):
    """What FFmpeg makes of a track's description. The files of a camera mostly share one."""

    stream: Stream
    picture: Picture
    inspect: Inspect
    may_reorder: bool


def _coding_of(file: SourceFile) -> _Coding:
    with demuxing(file) as (stream, packets):
        context = stream.codec_context
        found = stream_of(context)
        inspect = inspector(context.codec.canonical_name, found.extradata, False)
        may_reorder = bool(context.has_b_frames)
        first = next(packets, None)
        if first is None or inspect(bytes(first), True) & IRREGULAR:
            raise ValueError("the first packet is irregular")
        for frame in context.decode(first) or context.decode(None):
            return _Coding(found, picture_of(frame), inspect, may_reorder)
    raise ValueError("the first packet gives no frame")


class _Tables(NamedTuple):
    """What an index takes from the header alone."""

    description: bytes
    fps: float
    packets: Host
    frames: Host
    is_in_decoding_order: bool


def _read_tables(file: SourceFile) -> _Tables:
    track = track_tables(file)
    if track is None or track.codec_tag not in _CODEC_TAGS:
        raise ValueError("it is no MP4 of a codec whose packets can be checked")
    samples = track.samples()
    times = samples.times
    is_in_decoding_order = bool((times[1:] > times[:-1]).all())
    order = np.arange(len(times)) if is_in_decoding_order else times.argsort(kind="stable")
    if order[0] or not (is_in_decoding_order or np.diff(times[order]).all()):
        raise ValueError("the times do not give each packet a place after the first")
    packets = np.zeros(len(times), PACKET)
    packets["offset"] = samples.offsets
    packets["size"] = samples.sizes
    frames = np.zeros(len(times), FRAME)
    frames["packet"] = order
    frames["time"] = times[order] * (1 / track.ticks_per_second)
    frames["entry"] = entries_of(order, samples.keyframes)
    counts, ticks = track.durations()
    fps = len(times) * track.ticks_per_second / max(1, int(counts @ ticks))
    return _Tables(track.description, fps, packets, frames, is_in_decoding_order)


def _from_tables(file: SourceFile) -> PacketIndex:
    description, fps, packets, frames, is_in_decoding_order = shelved(("tables", file), lambda: _read_tables(file))
    # Only the first packet tells whether such a stream is of an old encoder, whose faults the decoder must know of.
    coding = _coding_of(file) if _H264_444 in description else _CODINGS.get(description, lambda: _coding_of(file))
    ruled_out = IRREGULAR | (BIDIRECTIONAL if is_in_decoding_order else 0)
    unchecked = Unchecked(coding.inspect, ruled_out, is_in_decoding_order and coding.may_reorder)
    return PacketIndex(file, file, coding.stream, coding.picture, fps, packets, frames, False, {}, unchecked=unchecked)


def _build(file: SourceFile) -> PacketIndex:
    try:
        return _from_tables(file)
    except (ValueError, CorruptDataError):
        pass
    return packet_index(file)


def table_index(file: SourceFile) -> PacketIndex:
    """The index by the file's tables, if it has plain ones, and else that of a full pass."""
    return INDEXES.get((file, "tables"), lambda: _build(file))


def checked_index(index: PacketIndex) -> PacketIndex:
    """The index of a full pass. It takes the place of one from the tables, with which its length must agree."""
    checked = packet_index(index.file)
    if len(checked) != len(index):
        cause = f"has {len(checked)} frames that can be decoded, but its header lists {len(index)}"
        raise CorruptDataError(cause, index.file.path)
    INDEXES.put((index.file, "tables"), checked)
    return checked
