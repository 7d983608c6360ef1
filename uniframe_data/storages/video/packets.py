"""Takes frames out of a video without decoding them. Importing this module imports av."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np

from ._bitstream import is_idr
from ._fragments import Sample, Track, WholeFile, new_container
from ._index import PacketIndex
from ._indexing import demuxing

__all__ = ["closed_packets", "copied_pieces", "demuxing", "is_idr", "samples_of"]

_FRAGMENT_BYTES = 1 << 20


def closed_packets(index: PacketIndex, start: int, length: int) -> range | None:
    """The packets that give just these frames, if they depend on no others and can follow any others."""
    codec = av.Codec(index.stream.codec, "r").canonical_name
    if index.checksummed or index.data != index.file or codec not in ("h264", "hevc", "av1", "vp9", "ffv1"):
        return None
    frames = index.frames[start : start + length]
    first = int(frames["packet"].min())
    last = int(frames["packet"].max())
    if last - first + 1 != length or frames["entry"].min() != first or frames["packet"][0] != first:
        return None
    offset, size = index.packets[first].item()[:2]
    return range(first, last + 1) if is_idr(codec, index.stream.extradata, index.data.read(offset, size)) else None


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


def copied_pieces(index: PacketIndex, start: int, length: int, rate: Fraction) -> Iterator[Any]:
    packets = closed_packets(index, start, length)
    track = None if packets is None else _track(index, rate)
    if packets is None or track is None:
        yield WholeFile(index.file, start, length)
        return
    yield track
    waiting: list[Sample] = []
    size = 0
    for sample in samples_of(index, start, packets):
        if sample.is_entry and size >= _FRAGMENT_BYTES:
            yield waiting
            waiting = []
            size = 0
        waiting.append(sample)
        size += len(sample.data)
    yield waiting
