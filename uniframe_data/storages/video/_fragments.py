"""Fragmented MP4: a header that FFmpeg writes, then fragments that can be added, and cut off, one at a time."""

import io
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ...files._source import SourceFile
from ._index import Picture, Stream

_SYNC, _NOT_SYNC, _DISPOSABLE = 0x02000000, 0x01010000, 0x00800000


class Track(NamedTuple):
    """Begins a run of frames that depends on no other. `header` is how a file for them starts."""

    header: bytes
    stream: Stream
    picture: Picture


class Sample(NamedTuple):
    """One packet, and the number of its frame in its run."""

    data: bytes
    frame: int
    is_entry: bool
    is_skippable: bool


class WholeFile(NamedTuple):
    """Frames that cannot be cut out of their file without decoding, so that the file is copied as it is."""

    file: SourceFile
    start: int
    length: int


def new_container(rate: Fraction) -> tuple[Any, io.BytesIO]:
    """A muxer whose `start_encoding` writes the header to the buffer. A frame lasts `rate.denominator` ticks."""
    import av

    options = {"movflags": "frag_custom+empty_moov+default_base_moof", "video_track_timescale": str(rate.numerator)}
    return av.open(buffer := io.BytesIO(), "w", "mp4", options | {"fflags": "+bitexact+flush_packets"}), buffer


def _box(kind: bytes, *content: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, content)), kind), *content])


def fragment(samples: Sequence[Sample], first_packet: int, first_frame: int, ticks: int) -> bytes:
    """A moof and an mdat box, which ends with the samples. Their run starts at the file's frame `first_frame`."""
    table = np.empty((len(samples), 3), ">i4")
    for row, sample in enumerate(samples):
        flags = _SYNC if sample.is_entry else _NOT_SYNC | _DISPOSABLE * sample.is_skippable
        table[row] = len(sample.data), flags, (first_frame + sample.frame - first_packet - row) * ticks

    def moof(data_offset: int) -> bytes:
        tfhd = _box(b"tfhd", struct.pack(">III", 0x020008, 1, ticks))  # Offsets count from the moof; one duration.
        tfdt = _box(b"tfdt", struct.pack(">IQ", 1 << 24, first_packet * ticks))
        # Version 1 allows a frame to be shown before it is decoded, which spares an edit list.
        trun = _box(b"trun", struct.pack(">IIi", 0x01000E01, len(samples), data_offset), table.tobytes())
        return _box(b"moof", _box(b"mfhd", struct.pack(">II", 0, first_packet + 1)), _box(b"traf", tfhd, tfdt, trun))

    return moof(len(moof(0)) + 8) + _box(b"mdat", *(sample.data for sample in samples))
