"""Finds the damage that FFmpeg's demuxers step over in silence, which would shorten a video."""

import mmap
from collections import Counter
from typing import Any

import numpy as np

from ...files import SourceFile
from ._headers import boxes, ebml_size

_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675
_BLOCK_GROUP = 0xA0
_BLOCK = 0xA1
_SIMPLE_BLOCK = 0xA3
_TOP_ELEMENTS = {0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367}
_CLUSTER_ELEMENTS = {0xE7, 0x5854, 0xA7, 0xAB, 0xAF, 0xEC, 0xBF}
_GROUP_ELEMENTS = {0xA2, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x75A2, 0x8E, 0xC8}
_SKIPPED = _TOP_ELEMENTS | _CLUSTER_ELEMENTS | _GROUP_ELEMENTS
_TRANSPORT_CELL_SIZES = (188, 192, 204)

CUT_SHORT = "is cut short, so its last frames are missing or incomplete"


def _damaged_at(position: int) -> str:
    return f"is damaged near byte {position}, so frames may be missing or wrong from there on"


def _matroska_damage(content: mmap.mmap | bytes, packets: int) -> str:
    blocks: Counter[int] = Counter()  # By the first byte of the track's number.
    position = 0
    end = len(content)
    while position < end:
        head = content[position : position + 16]
        width = 9 - head[0].bit_length()
        element = int.from_bytes(head[:width])
        size, header_size = ebml_size(head, width)
        position_after = position + header_size + (size or 0)
        if element in (_SEGMENT, _CLUSTER, _BLOCK_GROUP):
            if element == _SEGMENT and size:
                end = min(end, position_after)
            position += header_size
        elif size is None or (element not in _SKIPPED and element not in (_BLOCK, _SIMPLE_BLOCK)):
            return CUT_SHORT if len(head) < 16 else _damaged_at(position)
        elif position_after > end:
            return CUT_SHORT
        else:
            if element in (_BLOCK, _SIMPLE_BLOCK) and size:
                blocks[content[position + header_size]] += 1
            position = position_after
    return "" if packets in blocks.values() else "is damaged: some of its blocks cannot be read, so frames are missing"


def _fragment_damage(file: SourceFile) -> str:
    """In a fragmented MP4, each mdat box follows the moof box that describes it."""
    is_fragmented = is_described = False
    position = 0
    with file.open() as handle:
        for kind, _, end in boxes(handle, 0, file.size):
            if is_fragmented and (not kind.isalnum() or (kind == b"mdat" and not is_described)):
                return _damaged_at(position)
            is_fragmented |= kind in (b"moof", b"mvex")
            is_described = kind == b"moof" or (is_described and kind != b"mdat")
            position = end
    if is_fragmented and position != file.size:
        return _damaged_at(position)
    return CUT_SHORT if is_described else ""


def _transport_damage(content: mmap.mmap | bytes, stream_id: int) -> str:
    """MPEG-TS comes in cells of one size, each with a sync byte, and those of a stream count from 0 to 15 in turn."""
    grids = ((start, size) for size in _TRANSPORT_CELL_SIZES for start in range(size))
    grid = next(((start, size) for start, size in grids if content[start : start + 3 * size : size] == b"GGG"), None)
    if grid is None:
        return _damaged_at(0)
    start, size = grid
    end = len(content) - 3
    sync, id_high, id_low, flags = (np.frombuffer(content[start + at : end + at : size], np.uint8) for at in range(4))
    is_video = (id_high & 31 == stream_id >> 8) & (id_low == stream_id & 255) & (flags & 16 > 0)
    cells = np.flatnonzero(is_video)
    steps = np.diff(flags[cells]) & 15  # A cell may be sent twice.
    faults = np.concatenate([np.flatnonzero(sync != ord("G")), cells[1:][steps > 1]])
    if len(faults):
        return _damaged_at(start + int(faults.min()) * size)
    return "" if (len(content) - start) % size in (0, 188) else CUT_SHORT


def _flv_damage(content: mmap.mmap | bytes) -> str:
    """Each tag starts with the size of its content, and ends with its whole size."""
    position = int.from_bytes(content[5:9]) + 4
    while position < len(content):
        size = 11 + int.from_bytes(content[position + 1 : position + 4])
        if position + size > len(content):
            return CUT_SHORT
        if not content[position] or int.from_bytes(content[position + size : position + size + 4]) not in (size, 0):
            return _damaged_at(position)
        position += size + 4
    return ""


def missing_frames(stream: Any, decoding_times: list[int]) -> str:
    """An edit list, or frames that a recorder dropped, also leave fewer packets than declared, but fill the time."""
    found = len(decoding_times)
    if not 0 < found < stream.frames:
        return ""
    container = stream.container.format.name
    span = decoding_times[-1] - decoding_times[0]
    if container == "avi":  # It counts time in frames.
        is_short = decoding_times[-1] + 1 < stream.frames
    else:
        period = span / (found - 1) if found > 1 else (stream.duration or 0) / stream.frames
        is_short = container.startswith("mov") and span + 1.9 * period < (stream.duration or 0)
    return f"is damaged: only {found} of its {stream.frames} frames can be found" if is_short else ""


def container_damage(file: SourceFile, container: str, stream_id: int, packets: int) -> str:
    """What is wrong with the file's structure, if anything. The demuxer has found `packets` packets of video."""
    if container.startswith("matroska"):
        return _matroska_damage(file.map(), packets)
    if container.startswith("mov"):
        return _fragment_damage(file)
    if container == "mpegts":
        return _transport_damage(file.map(), stream_id)
    return _flv_damage(file.map()) if container == "flv" else ""
