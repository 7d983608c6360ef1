"""Video whose packets are held in memory."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host

from ...common import Rows
from ...files import SourceFile
from .._base import Storage
from ._frames import Frames
from ._index import PacketIndex


@dataclass(frozen=True, slots=True)
class _Packets(SourceFile):
    """Bytes in memory, in the place of a file."""

    content: bytes = field(default=b"", compare=False, repr=False)

    def read_often(self, start: int, count: int) -> bytes:
        return self.content[start : start + count]


def _cut(index: PacketIndex, start: int, length: int) -> PacketIndex:
    """An index of only these frames, with the bytes that they need."""
    frames = index.frames[start : start + length].copy()
    first = int(frames["entry"].min())
    packets = index.packets[first : frames["packet"].max() + 1].copy()
    low = int(packets["offset"].min())
    high = int((packets["offset"] + packets["size"]).max())
    content = index.data.read(low, high - low)
    frames["entry"] -= first
    frames["packet"] -= first
    packets["offset"] -= low
    file = _Packets(index.file.path, len(content), secrets.randbits(62), None, content)
    side_data = {number - first: side for number, side in index.side_data.items()}
    return replace(index, file=file, data=file, packets=packets, frames=frames, side_data=side_data)


class MemoryVideo(Storage):
    """A copy of some frames of a video, still encoded. If pixels are codes, `depths` has the value of each."""

    def __init__(self, source: Frames, rows: Rows, space: Space, depths: Host | None) -> None:
        indexes = [_cut(*run) for run in source.runs(rows)]
        self.space = space
        self._depths = depths
        self._size = sum(index.data.size for index in indexes)
        lookup: Callable[[int], PacketIndex] = indexes.__getitem__
        self._frames = source.over(np.array(list(map(len, indexes))), lookup)

    def __len__(self) -> int:
        return self._frames.parts.total

    def read(self, rows: Rows) -> Host:
        pixels = self._frames.read(rows)
        return pixels if self._depths is None else self._depths[pixels]

    def count_stored_bytes(self, rows: Rows) -> int:
        return self._size * len(rows) // len(self)

    def equivalent_spec(self) -> str:
        return "compressed"
