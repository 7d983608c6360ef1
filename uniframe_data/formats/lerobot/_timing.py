"""How an MP4's header times its frames. Asking that of every file in a dataset is cheap, unlike indexing them."""

import io
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...files import SourceFile
from ...storages.video import boxes, find_box

_TOLERANCE_FRAMES = 0.25


class Timing(NamedTuple):
    """A video's number of frames, and the time of some of them in seconds. Those between are evenly spaced."""

    length: int
    frames: Host
    times: Host

    @staticmethod
    def of(times: Host) -> "Timing":
        return Timing(len(times), np.arange(len(times)), times - times[0])

    def runs_at(self, fps: float) -> bool:
        return bool((np.abs(self.times * fps - self.frames) <= _TOLERANCE_FRAMES).all())


def _content(handle: Any, media: tuple[int, int], *path: bytes, limit: int | None = None) -> bytes:
    box = find_box(handle, *media, *path)
    if box is None:
        return b""
    size = max(box[1] - box[0], 0)
    handle.seek(box[0])
    return handle.read(size if limit is None else min(size, limit))


def _of_track(handle: Any, media: tuple[int, int]) -> Timing | None:
    header = _content(handle, media, b"mdhd", limit=24)
    ticks_per_second = int.from_bytes(header[20:24] if header[:1] == b"\x01" else header[12:16])
    table = _content(handle, media, b"minf", b"stbl", b"stts")
    entries = int.from_bytes(table[4:8])
    if not ticks_per_second or not entries or len(table) < 8 + 8 * entries:
        return None
    counts, durations = np.frombuffer(table, ">u4", 2 * entries, 8).astype(np.float64).reshape(-1, 2).T
    total = int(counts.sum())
    counts[-1] -= 1  # How long the last frame lasts does not matter.
    return Timing(total, counts.cumsum(), (counts * durations).cumsum() / ticks_per_second)


def declared_timing(file: SourceFile) -> Timing | None:
    """Of a whole MP4's first video track. An edit list may hide some frames. None if it cannot be told."""
    handle: Any
    with io.BufferedReader(file.open()) as handle:  # The boxes are many and small.
        top = {kind: (start, end) for kind, start, end in boxes(handle, 0, file.size)}
        if b"moov" not in top or b"moof" in top or any(end > file.size for _, end in top.values()):
            return None
        for kind, start, end in boxes(handle, *top[b"moov"]):
            media = find_box(handle, start, end, b"mdia") if kind == b"trak" else None
            if media and _content(handle, media, b"hdlr", limit=12)[8:] == b"vide":
                return _of_track(handle, media)
    return None
