"""Takes frames out of a video without decoding them. Importing this module imports av."""

import os
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np

from ...files import SourceFile
from ._bitstream import is_idr
from ._fragments import Cut, Sample, Track, WholeFile, new_container
from ._index import PacketIndex
from ._indexing import demuxing

__all__ = ["copied_pieces", "covering_packets", "demuxing", "is_idr", "samples_of"]

_FRAGMENT_BYTES = 1 << 20
_MOST_REORDERED = 64  # No frame waits for a packet that is further ahead.


def _begins_afresh(index: PacketIndex, codec: str, frame: int) -> bool:
    """Whether decoding can begin at this frame, whatever came before, and gives no earlier frame."""
    packet = int(index.frames["packet"][frame])
    if packet != index.frames["entry"][frame] or (frame and index.frames["packet"][frame - 1] > packet):
        return False
    offset, size = index.packets[packet].item()[:2]
    return is_idr(codec, index.stream.extradata, index.data.read(offset, size))


def covering_packets(index: PacketIndex, start: int, length: int) -> tuple[int, range] | None:
    """The fewest packets that give these frames, depend on no others and can follow any others; and their first frame.

    They may give further frames at either end. None if the file cannot be cut.
    """
    codec = av.Codec(index.stream.codec, "r").canonical_name
    if index.checksummed or index.data != index.file or codec not in ("h264", "hevc", "av1", "vp9", "ffv1"):
        return None
    first_frame = next((frame for frame in range(start, -1, -1) if _begins_afresh(index, codec, frame)), None)
    if first_frame is None:
        return None
    frames = index.frames[first_frame : start + length + _MOST_REORDERED]
    first = int(frames["packet"][0])
    is_closed = np.maximum.accumulate(frames["packet"]) - first == np.arange(len(frames))
    is_closed[: start + length - 1 - first_frame] = False
    count = int(is_closed.argmax()) + 1
    if not is_closed.any() or frames["entry"][:count].min() != first or frames["packet"][:count].min() != first:
        return None
    return first_frame, range(first, first + count)


def samples_of(index: PacketIndex, start: int, packets: range) -> Iterator[Sample]:
    frames = index.frames[start : start + len(packets)]
    numbers = np.argsort(frames["packet"]).tolist()
    entries = set(frames["entry"].tolist())
    with index.data.open() as handle:
        for packet, frame in zip(packets, numbers, strict=True):
            offset, size, is_skippable = index.packets[packet].item()
            handle.seek(offset)
            yield Sample(handle.read(size), frame, packet in entries, is_skippable)


def _track(index: PacketIndex, rate: Fraction) -> Track | None:
    container, buffer = new_container(rate)
    with demuxing(index.file) as (stream, _):
        try:
            with container:
                container.add_stream_from_template(stream, opaque=True)
                container.start_encoding()
                return Track(buffer.getvalue(), index.stream, index.picture)
        except (av.FFmpegError, ValueError):  # MP4 cannot hold this stream.
            return None


def _can_be_linked(index: PacketIndex, device: int | None) -> bool:
    """The file must lie on that disk, hold nothing that is still being written, and say itself how it is shown."""
    if device is None or type(index.file) is not SourceFile or index.picture.visible:
        return False
    status = os.stat(index.file.path)
    return (status.st_dev, status.st_size) == (device, index.file.size)


def copied_pieces(index: PacketIndex, start: int, length: int, rate: Fraction, link_on: int | None) -> Iterator[Any]:
    """`link_on` is the disk on which whole files are to be linked and not copied."""
    if _can_be_linked(index, link_on):
        yield WholeFile(index.file, start, length, may_link=True)
        return
    covering = covering_packets(index, start, length)
    track = None if covering is None else _track(index, rate)
    if covering is None or track is None:
        yield WholeFile(index.file, start, length)
        return
    first_frame, packets = covering
    if len(packets) > length:
        yield Cut(start - first_frame, length)
    yield track
    waiting: list[Sample] = []
    size = 0
    for sample in samples_of(index, first_frame, packets):
        if sample.is_entry and size >= _FRAGMENT_BYTES:
            yield waiting
            waiting = []
            size = 0
        waiting.append(sample)
        size += len(sample.data)
    yield waiting
