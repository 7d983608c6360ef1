"""What the first few bytes of a container say, without FFmpeg: cheap enough to ask of every file in a dataset."""

import re
import struct
from collections.abc import Iterator
from io import BytesIO, RawIOBase

from ...files import SourceFile

_STREAM_SUFFIXES = (
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".obu", ".m2v", ".m4v", ".mjpeg", ".mjpg"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv", ".mxf", ".nut", ".ivf", ".y4m"),
    *_STREAM_SUFFIXES,
)
HEAD_BYTES = 1024
# Matroska, MPEG-PS, FLV, ASF, Ogg, MXF, NUT, IVF and Y4M.
_SIGNATURES = (
    *(b"\x1a\x45\xdf\xa3", b"\0\0\1\xba", b"FLV\1", b"\x30\x26\xb2\x75", b"OggS", b"\x06\x0e\x2b\x34"),
    *(b"nut/multimedia", b"DKIF", b"YUV4MPEG2"),
)
# A start code, and then a delimiter or a first parameter set of H.264 or HEVC.
_BARE_STREAM = re.compile(rb"\0{2,3}\x01(\x09.\0\0|[\x27\x47\x67][BMXdnz\xf4]|[\x40\x46]\x01)", re.DOTALL)
_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip", b"styp")
_EBML = b"\x1a\x45\xdf\xa3"
_SEGMENT = b"\x18\x53\x80\x67"


def is_video(head: bytes, suffix: str = "") -> bool:
    """Whether a file with these first bytes is a video. A stream may begin anywhere, so its suffix counts too."""
    if head[4:8] in _MP4_STARTS or head.startswith(_SIGNATURES) or (head[:4], head[8:12]) == (b"RIFF", b"AVI "):
        return True
    if b"\0" not in head:
        return False
    is_transport_stream = head[0:565:188] == b"GGGG" or head[4:581:192] == b"GGGG"
    return is_transport_stream or _BARE_STREAM.match(head) is not None or suffix in _STREAM_SUFFIXES


def boxes(handle: RawIOBase | BytesIO, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The type, first byte of content and end of each MP4 box in a range."""
    while start + 8 <= end:
        handle.seek(start)
        header = handle.read(16)
        size, kind = struct.unpack_from(">I4s", header.ljust(8, b"\0"))
        size, content = (int.from_bytes(header[8:]), start + 16) if size == 1 else (size or end - start, start + 8)
        if start + size < content:
            return
        yield kind, content, start + size
        start += size


def find_box(handle: RawIOBase | BytesIO, start: int, end: int, *path: bytes) -> tuple[int, int] | None:
    for name in path:
        found = next(((first, last) for kind, first, last in boxes(handle, start, end) if kind == name), None)
        if found is None:
            return None
        start = found[0]
        end = min(found[1], end)
    return start, end


def ebml_size(head: bytes, position: int) -> tuple[int | None, int]:
    """An element's size (None if the writer did not know it), and where its content starts."""
    width = 9 - head[position].bit_length() if position < len(head) else 9
    if width > 8:
        return None, position
    mask = (1 << 7 * width) - 1
    size = int.from_bytes(head[position : position + width]) & mask
    return (None if size == mask else size), position + width


def declared_size(file: SourceFile) -> int:
    """How many bytes the container says that it has, at least."""
    with file.open() as handle:
        head = handle.read(256)
        if head[4:8] in _MP4_STARTS:
            needed = (b"moov", b"mdat", b"moof")
            return max((end for kind, _, end in boxes(handle, 0, file.size) if kind in needed), default=0)
    if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little") + 8
    position = head.find(_SEGMENT) if head.startswith(_EBML) else -1
    if position >= 0:
        size, content = ebml_size(head, position + 4)
        return 0 if size is None else content + size
    return 0


def has_several_descriptions(file: SourceFile) -> bool:
    """Whether a track of an MP4 changes its codec's parameters on the way, as one joined from several clips may."""
    with file.open() as handle:
        movie = find_box(handle, 0, file.size, b"moov")
        for kind, start, end in boxes(handle, *(movie or (0, 0))):
            descriptions = kind == b"trak" and find_box(handle, start, end, b"mdia", b"minf", b"stbl", b"stsd")
            if descriptions:
                handle.seek(descriptions[0] + 4)
                if int.from_bytes(handle.read(4)) > 1:
                    return True
    return False
