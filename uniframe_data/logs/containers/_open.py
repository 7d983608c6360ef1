"""Tells the containers apart, and fetches messages by their places."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from uniframe_interface.arrays import Host

from ...common import CorruptDataError, UnknownFormatError, groups, run_parallel
from ...files import UNPACKED, SourceFile, cache_path, replacing
from . import _bag, _mcap, _sqlite
from ._base import MOST_UNPACKED_BYTES, PLAIN, SQLITE, ZSTD, ZSTD_MAGIC, Connection, Container, Place, unpack

_SUFFIXES = (".mcap", ".bag", ".bag.active", ".db3", ".mcap.zstd", ".db3.zstd")
_MOST_COMPRESSION = 1000  # Of a whole file. Only a bomb has more, and it would fill the cache's disk.


def is_log_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_log_file(path: Path) -> bool:
    return is_log_name(path.name) or SourceFile.at(path).read(0, 16).startswith((_mcap.MAGIC, _bag.MAGIC))


def _unpacked_file(file: SourceFile) -> SourceFile:
    path = cache_path("logs", ("unpacked", file), ".log")
    if not path.exists():
        with file.open() as packed, replacing(path) as target:
            try:
                for part in zstandard.ZstdDecompressor().read_to_iter(packed, 1 << 20, 1 << 20):
                    target.write(part)
                    if target.tell() > _MOST_COMPRESSION * file.size + (16 << 20):
                        raise CorruptDataError(f"unpacks to over {_MOST_COMPRESSION} times its size", file.path)
            except zstandard.ZstdError as error:
                raise CorruptDataError(f"cannot be unpacked: {error}", file.path) from None
    return SourceFile(str(path), path.stat().st_size, None)


def container_of(file: SourceFile, is_bulky: Callable[[Connection], bool], skips_damage: bool) -> Container:
    """Its `file` is the one that places refer to, which is a copy in the cache if the log cannot be read in place."""
    readable = _unpacked_file(file) if file.read(0, 4) == ZSTD_MAGIC else file
    head = readable.read(0, 16)
    if head.startswith(_mcap.MAGIC):
        return _mcap.Mcap(readable, is_bulky, skips_damage)
    if head.startswith(_bag.MAGIC):
        return _bag.Bag(readable, is_bulky, skips_damage)
    if head == _sqlite.MAGIC:
        return _sqlite.Sqlite(_sqlite.on_disk(readable), is_bulky, skips_damage)
    seen = f"it starts with {head!r}" if head else "it is empty"
    raise UnknownFormatError(f"is no MCAP file, ROS 1 bag of version 2.0 or ROS 2 bag: {seen}", file.path)


def _unpacked_chunk(file: SourceFile, place: Place) -> Host:
    is_cut = place.unpacked < 0
    try:
        if place.compression == ZSTD and not is_cut:  # Its size was checked when it was listed, so one call will do.
            packed = memoryview(file.map(lambda: ([place.start], [place.start + place.stored])))
            chunk = np.empty(place.unpacked, np.uint8)
            reader = zstandard.ZstdDecompressor().stream_reader(packed[place.start : place.start + place.stored])
            if reader.readinto(chunk) == place.unpacked:
                return chunk
        data = unpack(file.read_often(place.start, place.stored), place.compression, MOST_UNPACKED_BYTES, is_cut)
    except (ValueError, zstandard.ZstdError) as error:
        raise CorruptDataError(f"the chunk at byte {place.start}: {error}", file.path) from None
    return np.frombuffer(data, np.uint8)


def fetch_messages(file: SourceFile, places: Host) -> list[Any]:
    """A bytes-like object for each row of `places`, which has the fields of a Place."""
    compressions, starts, stored, _, offsets, sizes = places.T
    if (compressions == SQLITE).any():
        return _sqlite.fetch_rows(file, offsets.tolist())
    is_plain = compressions == PLAIN
    firsts = np.where(is_plain, starts + offsets, starts)
    stops = firsts + np.where(is_plain, sizes, stored)
    view = memoryview(file.map(lambda: (firsts, stops)))
    messages: list[Any] = [view[first:stop] for first, stop in zip(firsts.tolist(), stops.tolist(), strict=True)]

    def take_from_chunk(positions: Host) -> None:
        place = Place(*places[positions[0]].tolist())
        chunk = UNPACKED.get((file, place.start), functools.partial(_unpacked_chunk, file, place)).data
        for at in positions.tolist():
            messages[at] = chunk[offsets[at] : offsets[at] + sizes[at]]

    packed = np.flatnonzero(~is_plain)
    if len(packed):
        run_parallel(take_from_chunk, [packed[positions] for _, positions in groups(starts[packed])])
    return messages
