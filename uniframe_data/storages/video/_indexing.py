"""Builds the packet index of any video file, once."""

import json
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np

from uniframe_interface.arrays import Host

from ...common import CorruptDataError, UniframeError
from ...files import INDEXES, SourceFile, cache_path, raise_if_fault, replacing, shelved, writing
from . import _av
from ._bitstream import BIDIRECTIONAL, ENTRY, IRREGULAR, SKIPPABLE, Traits, inspector
from ._damage import CUT_SHORT, container_damage, missing_frames
from ._headers import has_several_descriptions
from ._index import FRAME, PACKET, PacketIndex, Picture, Stream, entries_of
from ._pixels import checksum, picture_of

_CACHE_VERSION = 3
_WORTH_CACHING_BYTES = 8 << 20
# Real containers only: a playlist would make FFmpeg open other files and hosts.
_CONTAINERS = ("mov", "matroska", "avi", "mpegts", "mpeg", "flv", "ivf", "nut", "asf", "ogg", "mxf", "yuv4mpegpipe")
_BARE_STREAMS = ("h264", "hevc", "obu", "m4v", "mpegvideo", "mjpeg", "jpeg_pipe")
_OPEN_OPTIONS = {"format_whitelist": ",".join(_CONTAINERS + _BARE_STREAMS), "protocol_whitelist": "none"}
_STORES_TIMES = ("mov", "matroska")  # Elsewhere FFmpeg guesses when a frame is shown.
_MAX_BLOCK_HEADER = 64
_ASSUMED_FPS = 25  # What players take for a bare stream that states no rate.


@contextmanager
def demuxing(file: SourceFile) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The first video stream, and its packets."""
    try:
        with file.open() as handle, _av.open_input(handle, _OPEN_OPTIONS) as container:
            streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            if not streams or streams[0].codec_context is None:
                raise CorruptDataError("has no video stream that FFmpeg can decode", file.path)
            streams[0].codec_context.thread_count = 1
            yield streams[0], (packet for packet in container.demux(streams[0]) if packet.size)
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, UniframeError):
            raise
        if not isinstance(error, av.FFmpegError):  # FFmpeg reports damage with the system's error numbers too.
            raise_if_fault(error, file.path)
        cause = f"is no whole video; was its writing or download cut short? ({error.strerror})"
        raise CorruptDataError(cause, file.path) from None


def stream_of(context: Any) -> Stream:
    try:
        tag = context.codec_tag
    except UnicodeDecodeError:
        tag = ""
    return Stream(
        context.codec.name,
        context.extradata or b"",
        context.width,
        context.height,
        context.pix_fmt or "",
        tag,
        context.bits_per_coded_sample if context.is_decoder else 0,
        _av.reorder_depth(context),
        context.color_range,
        context.colorspace,
    )


class _Scan:
    """One pass over the packets, which decodes only the first frame."""

    def __init__(self, file: SourceFile) -> None:
        self.picture: Picture | None = None
        self.side_data: dict[int, dict[str, bytes]] = {}
        self.damage = ""
        rows: list[tuple[int, ...]] = []
        decoding_times: list[int] = []
        with demuxing(file) as (stream, packets):
            context = stream.codec_context
            mapped = file.map()
            self.stream = stream_of(context)
            container = stream.container.format.name
            self.is_bare = container in _BARE_STREAMS
            self.tick = float(stream.time_base or 0)
            self.stores_times = container.startswith(_STORES_TIMES)
            self.hides_side_data = not _av.HAS_PACKET_SIDE_DATA and _may_have_side_data(file, stream)
            inspect = inspector(context.codec.canonical_name, self.stream.extradata, context.codec.intra_only)
            for packet in packets:
                data = bytes(packet)
                if packet.is_corrupt and (packet.pos or 0) + len(data) >= file.size:
                    self.damage = CUT_SHORT
                    break  # The file ends in the middle of this packet.
                if packet.is_corrupt:
                    self.damage = (
                        self.damage or f"has lost data near frame {len(rows)}, so frames may be missing or wrong"
                    )
                decoding_times.append(packet.dts or 0)
                traits = inspect(data, packet.is_keyframe)
                side = _av.side_data_of(packet)
                if side:
                    self.side_data[len(rows)] = side
                if side or self.hides_side_data or packet.pts is None:
                    traits |= IRREGULAR
                offset = _locate(mapped, data, packet.pos)
                rows.append((offset, len(data), packet.pts or 0, traits, packet.is_keyframe, packet.is_discard))
                self.picture = self.picture or next(map(picture_of, context.decode(packet)), None)
            self.picture = self.picture or next(map(picture_of, context.decode(None)), None)
            # FFmpeg makes up a rate for a bare stream. Its decoder knows the true one, if the stream states it.
            rate = context.framerate if self.is_bare else stream.average_rate
            self.fps = float(rate) if rate else None
            self.damage = self.damage or missing_frames(stream, decoding_times)
            self.damage = self.damage or container_damage(file, container, stream.id, len(rows))
        self.offsets, self.sizes, self.times, self.traits, flagged, hidden = np.array(rows, np.int64).reshape(-1, 6).T
        self.flagged = np.flatnonzero(flagged)
        self.shown = np.flatnonzero(hidden == 0)

    def having(self, trait: Traits) -> Host:
        return (self.traits & trait).astype(bool)

    def proves_frame_order(self) -> bool:
        """Whether each packet gives one frame, in the order of the timestamps."""
        times = self.times
        in_decoding_order = bool((np.diff(times) > 0).all())
        return (
            self.stores_times
            and not self.having(IRREGULAR).any()
            and bool(self.having(ENTRY)[0])
            and len(np.unique(times)) == len(times)
            and bool((times[self.shown] >= times[0]).all())  # Earlier frames need packets that the file lacks.
            # A raw stream that was put in a container often gets timestamps that ignore its B-frames.
            and not (in_decoding_order and self.having(BIDIRECTIONAL).any())
        )


def _may_have_side_data(file: SourceFile, stream: Any) -> bool:
    """Whether the container may give the decoder a palette, or new parameters, beside a packet."""
    container = stream.container.format.name
    if stream.codec_context.pix_fmt == "pal8" or container == "flv":
        return True
    return container.startswith("mov") and has_several_descriptions(file)


def _locate(mapped: mmap.mmap | bytes, data: bytes, position: int | None) -> int:
    """Where the packet's bytes lie in the file, or -1. Some containers give the position of a header before them."""
    if position is None or position < 0:
        return -1
    if mapped[position : position + len(data)] == data:
        return position
    return mapped.find(data, position, position + len(data) + _MAX_BLOCK_HEADER)


def _declared_frames(scan: _Scan) -> Host:
    order = scan.times.argsort()
    frames = np.zeros(len(order), FRAME)
    frames["packet"] = order
    frames["time"] = scan.times[order] * scan.tick
    frames["entry"] = entries_of(order, np.flatnonzero(scan.having(ENTRY)))
    return frames[np.isin(order, scan.shown)]


def _measured_frames(file: SourceFile, scan: _Scan) -> Host:
    """Decodes the whole file, and notes for each frame the packet that it came from and the one that let it out."""
    found: list[tuple[int | None, int, int]] = []

    def note(decoded: list[Any], packet_number: int) -> None:
        for frame in decoded:
            if frame.is_corrupt:
                scan.damage = scan.damage or f"is damaged at frame {len(found)}, so frames may be missing or wrong"
            found.append((frame.pts, packet_number, checksum(frame)))

    with demuxing(file) as (stream, packets):
        last = len(scan.times) - 1
        for number, packet in zip(range(last + 1), packets, strict=False):
            packet.pts = packet.dts = number
            try:
                note(stream.codec_context.decode(packet), number)
            except av.FFmpegError:
                if number < last:
                    raise
                scan.damage = scan.damage or CUT_SHORT
                last -= 1
        note(stream.codec_context.decode(None), last)
    frames = np.zeros(len(found), FRAME)
    sources = np.array([emitted if source is None else source for source, emitted, _ in found], np.int64)
    frames["entry"] = 0 if scan.hides_side_data else entries_of(sources, scan.flagged)
    frames["packet"] = [row[1] for row in found]
    frames["checksum"] = [row[2] for row in found]
    if scan.is_bare:
        frames["time"] = np.arange(len(frames)) / (scan.fps or _ASSUMED_FPS)
    else:
        frames["time"] = np.sort(scan.times[sources]) * scan.tick
    return frames


def _copy_packets(file: SourceFile, target: Path) -> SourceFile:
    with demuxing(file) as (_, packets), replacing(target) as output:
        for packet in packets:
            with writing(target):
                output.write(packet)
    return _copied_packets(target)


def _copied_packets(path: Path) -> SourceFile:
    return SourceFile(str(path), path.stat().st_size, None)


def _build(file: SourceFile, cache: Path) -> PacketIndex:
    scan = _Scan(file)
    if scan.picture is None:
        raise CorruptDataError("has no frame that can be decoded", file.path)
    proven = scan.proves_frame_order()
    packets = np.zeros(len(scan.sizes), PACKET)
    data = file
    packets["offset"] = scan.offsets
    packets["size"] = scan.sizes
    packets["skippable"] = scan.having(SKIPPABLE) & proven
    if (scan.offsets < 0).any():
        packets["offset"] = np.cumsum(scan.sizes) - scan.sizes
        data = _copy_packets(file, cache.with_suffix(".bin"))
    frames = _declared_frames(scan) if proven else _measured_frames(file, scan)
    demuxed_from = file if scan.hides_side_data else None
    if not len(frames):
        raise CorruptDataError("has no frame that is shown", file.path)
    index = PacketIndex(file, data, scan.stream, scan.picture, scan.fps, packets, frames, not proven, scan.side_data)
    return replace(index, demuxed_from=demuxed_from, damage=scan.damage)


def _save(index: PacketIndex, path: Path) -> None:
    header = {
        "stream": index.stream.to_json(),
        "picture": index.picture,
        "fps": index.fps,
        "checksummed": index.checksummed,
        "damage": index.damage,
        "demuxed": index.demuxed_from is not None,
        "copied": index.data != index.file,
        "side_data": [(at, kind, data.hex()) for at, side in index.side_data.items() for kind, data in side.items()],
    }
    with replacing(path) as output:
        np.savez(output, header=json.dumps(header), packets=index.packets, frames=index.frames)


def _load(file: SourceFile, path: Path) -> PacketIndex:
    with open(path, "rb") as handle, np.load(handle) as saved:
        header = json.loads(str(saved["header"]))
        packets = saved["packets"]
        frames = saved["frames"]
    side_data: dict[int, dict[str, bytes]] = {}
    for at, kind, text in header["side_data"]:
        side_data.setdefault(at, {})[kind] = bytes.fromhex(text)
    data = _copied_packets(path.with_suffix(".bin")) if header["copied"] else file
    stream = Stream.from_json(header["stream"])
    picture = Picture(*header["picture"])
    demuxed_from = file if header["demuxed"] else None
    index = PacketIndex(file, data, stream, picture, header["fps"], packets, frames, header["checksummed"], side_data)
    return replace(index, demuxed_from=demuxed_from, damage=header["damage"])


def _load_or_build(file: SourceFile) -> PacketIndex:
    path = cache_path("video", (_CACHE_VERSION, _av.VERSION, file), ".npz")
    with suppress(Exception):  # Whatever is wrong with a cached index, it can be built again.
        return _load(file, path)
    try:
        index = _build(file, path)
    except (ValueError, OverflowError) as error:
        raise CorruptDataError(f"cannot be read as a video: {error}", file.path) from error
    if index.checksummed or file.size >= _WORTH_CACHING_BYTES:
        with suppress(OSError):
            _save(index, path)
    return index


def _shared(file: SourceFile) -> PacketIndex:
    """A remote file brings its whole store along, so what workers share names only a plain file of that path."""
    plain = SourceFile(file.path, file.size, None)
    return _with_file(shelved(("packets", file), lambda: _with_file(_load_or_build(file), plain)), file)


def _with_file(index: PacketIndex, file: SourceFile) -> PacketIndex:
    data = file if index.data == index.file else index.data
    return replace(index, file=file, data=data, demuxed_from=None if index.demuxed_from is None else file)


def packet_index(file: SourceFile) -> PacketIndex:
    return INDEXES.get((file, "packets"), lambda: _shared(file))
