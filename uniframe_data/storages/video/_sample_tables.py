"""The sample tables of an MP4, which say where each packet lies and when it is shown, without any packet being read."""

import functools
import io
import struct
from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...common import Rows
from ...files import SourceFile
from ._headers import boxes, find_box

_TABLES = (b"mdia", b"minf", b"stbl")
_NORMAL_SPEED = 1 << 16
_MOST_HEADER_BYTES = 1 << 30


class Samples(NamedTuple):
    """The packets of a track in decoding order. `times` are in ticks, as a player counts them."""

    offsets: Rows
    sizes: Rows
    times: Rows
    keyframes: Rows


class TrackTables:
    """The first video track of an MP4. Methods raise a ValueError if its tables are damaged or need a demuxer."""

    def __init__(self, movie: bytes, track: tuple[int, int], file_size: int) -> None:
        self._movie = movie
        self._track = track
        self._file_size = file_size

    def _box(self, *path: bytes) -> bytes:
        start, end = find_box(io.BytesIO(self._movie), *self._track, *path) or (0, 0)
        return self._movie[start:end]

    @functools.cached_property
    def _tables(self) -> dict[bytes, bytes]:
        content = self._box(*_TABLES)
        return {kind: content[start:end] for kind, start, end in boxes(io.BytesIO(content), 0, len(content))}

    def _table(self, name: bytes, dtype: str, width: int = 1, at: int = 4) -> Host:
        """The rows of a table whose count stands at byte `at`."""
        content = self._tables.get(name, b"")
        count = int.from_bytes(content[at : at + 4])
        return np.frombuffer(content, dtype, count * width, at + 4).astype(np.int64).reshape(count, width)

    @property
    def is_video(self) -> bool:
        return self._box(b"mdia", b"hdlr")[8:12] == b"vide"

    @property
    def description(self) -> bytes:
        """All that the header says of the codec, the size and the turn of the picture."""
        description = self._tables.get(b"stsd", b"")
        if int.from_bytes(description[4:8]) != 1:
            raise ValueError("the codec's parameters change on the way")
        bit_rates = description.rfind(b"\0\0\0\x14btrt")  # They differ from file to file, and mean nothing here.
        if bit_rates >= 0:
            description = description[:bit_rates] + description[bit_rates + 20 :]
        return description + self._box(b"tkhd")[-44:] + self._movie_header[-64:-28]

    @property
    def codec_tag(self) -> bytes:
        return self._tables.get(b"stsd", b"")[12:16]

    @functools.cached_property
    def _movie_header(self) -> bytes:
        start, end = find_box(io.BytesIO(self._movie), 0, len(self._movie), b"mvhd") or (0, 0)
        return self._movie[start:end]

    @functools.cached_property
    def ticks_per_second(self) -> int:
        return _time_scale(self._box(b"mdia", b"mdhd"))

    def durations(self) -> tuple[Rows, Rows]:
        """Runs of packets that last equally long: their counts, and the ticks of each."""
        counts, ticks = self._table(b"stts", ">u4", 2).T
        if not len(counts):
            raise ValueError("the track has no packets")
        return counts, ticks

    def samples(self) -> Samples:
        sizes = self._sizes()
        offsets = self._offsets(sizes)
        keyframes = self._table(b"stss", ">u4")[:, 0] - 1 if b"stss" in self._tables else np.arange(len(sizes))
        if not len(keyframes) or keyframes[0] or keyframes[-1] >= len(sizes) or (np.diff(keyframes) < 1).any():
            raise ValueError("the keyframes are out of order")
        if sizes.min() < 1 or offsets.min() < 0 or (offsets + sizes).max() > self._file_size:
            raise ValueError("a packet is empty, or lies outside the file")
        return Samples(offsets, sizes, self._times(len(sizes)), keyframes)

    def _sizes(self) -> Rows:
        content = self._tables.get(b"stsz", b"")
        each = int.from_bytes(content[4:8])
        count = int.from_bytes(content[8:12])
        if not count or count * each > self._file_size:
            raise ValueError("the packets do not fit in the file")
        return np.full(count, each, np.int64) if each else self._table(b"stsz", ">u4", at=8)[:, 0]

    def _offsets(self, sizes: Rows) -> Rows:
        chunks = (self._table(b"co64", ">i8") if b"co64" in self._tables else self._table(b"stco", ">u4"))[:, 0]
        first_chunks, counts, _ = self._table(b"stsc", ">u4", 3).T
        counts = _repeated(counts, np.diff(first_chunks, append=len(chunks) + 1), len(chunks))
        before = sizes.cumsum() - sizes
        shifts = chunks - before.take(counts.cumsum() - counts, mode="clip")
        return before + _repeated(shifts, counts, len(sizes))

    def _times(self, count: int) -> Rows:
        counts, ticks = self.durations()
        durations = _repeated(ticks, counts, count)
        times = durations.cumsum() - durations
        if b"ctts" in self._tables:
            counts, delays = self._table(b"ctts", ">i4", 2).T
            times += _repeated(delays, counts, count)
        return times - self._start_of_showing(times)

    def _start_of_showing(self, times: Rows) -> int:
        """An edit list may only take away the delay of the first frame. Any other one hides or moves frames."""
        edits = self._box(b"edts", b"elst")
        if not edits and times.min() >= 0:
            return 0
        layout = struct.Struct(">4xIQqi" if edits[:1] == b"\1" else ">4xIIii")
        count, duration, start, speed = layout.unpack_from(edits.ljust(layout.size, b"\0"))
        is_plain = (count, start, speed) == (1, times.min(), _NORMAL_SPEED)
        shown_ticks = duration * self.ticks_per_second // _time_scale(self._movie_header)
        if not is_plain or times.max() - start >= shown_ticks:
            raise ValueError("an edit list chooses the frames")
        return int(start)


def _repeated(values: Rows, counts: Rows, total: int) -> Rows:
    if counts.sum() != total or counts.min(initial=0) < 0:
        raise ValueError("the tables count different numbers of packets")
    return values.repeat(counts)


def _time_scale(header: bytes) -> int:
    scale = int.from_bytes(header[20:24] if header[:1] == b"\1" else header[12:16])
    if not scale:
        raise ValueError("the header has no time scale")
    return scale


def track_tables(file: SourceFile) -> TrackTables | None:
    """None unless the file is a whole MP4 with a video track, and is not fragmented."""
    top = {}
    with file.open() as handle:
        for kind, start, end in boxes(handle, 0, file.size):
            if kind == b"moof" or end > file.size:
                return None
            top[kind] = start, end
    start, end = top.get(b"moov", (0, 0))
    movie = file.read(start, end - start) if 0 < end - start < _MOST_HEADER_BYTES else b""
    parts = list(boxes(io.BytesIO(movie), 0, len(movie)))
    tracks = (TrackTables(movie, (start, end), file.size) for kind, start, end in parts if kind == b"trak")
    return next((track for track in tracks if track.is_video), None)
