"""Fragmented MP4: a header that FFmpeg writes, then fragments that can be added, and cut off, one at a time."""

import io
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ...files import SourceFile
from ._headers import find_box
from ._index import Picture, Stream

_SYNC = 0x02000000
_NOT_SYNC = 0x01010000
_DISPOSABLE = 0x00800000
_VISUAL_ENTRY_BYTES = 86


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
    may_link: bool = False


class Cut(NamedTuple):
    """Comes before a Track of which only `length` frames from `skip` on are rows."""

    skip: int
    length: int


def new_container(rate: Fraction) -> tuple[Any, io.BytesIO]:
    """A muxer whose `start_encoding` writes the header to the buffer. A frame lasts `rate.denominator` ticks."""
    import av

    options = {"movflags": "frag_custom+empty_moov+default_base_moof", "video_track_timescale": str(rate.numerator)}
    buffer = io.BytesIO()
    return av.open(buffer, "w", "mp4", options | {"fflags": "+bitexact+flush_packets"}), buffer


def _box(kind: bytes, *content: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, content)), kind), *content])


def with_codec(header: bytes, tag: bytes, extradata: bytes) -> bytes:
    """The header of a file with one track, changed to describe another codec."""
    parents = []
    start = 0
    end = len(header)
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"):
        start, end = find_box(io.BytesIO(header), start, end, kind) or (0, 0)
        parents.append(start - 8)
    entry_start = start + 8  # After the version and the count of entries.
    common_fields = header[entry_start + 8 : entry_start + _VISUAL_ENTRY_BYTES]
    entry = _box(tag, common_fields, _box(b"glbl", extradata) if extradata else b"")
    changed = bytearray(header[:entry_start] + entry + header[end:])
    for parent in parents:
        size = int.from_bytes(header[parent : parent + 4])
        struct.pack_into(">I", changed, parent, size + len(changed) - len(header))
    return bytes(changed)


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
