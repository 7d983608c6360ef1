"""Video with one packet in each message."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..common import Rows
from ..files import SourceFile
from ..storages import Storage, StorageSpec, VideoStorage
from ..storages.video import PacketIndex, frames_of, index_of_packets
from ._payloads import Payloads


@dataclass(frozen=True, slots=True)
class _Packets(SourceFile):
    """The packets of some rows end to end, in the place of a file. `ends` begins with 0."""

    payloads: Any = field(default=None, compare=False, repr=False)
    rows: Any = field(default=None, compare=False, repr=False)
    ends: Any = field(default=None, compare=False, repr=False)

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        stop = self.size if count is None else min(start + count, self.size)
        first = int(self.ends.searchsorted(start, "right")) - 1
        data = b"".join(self.payloads.fetch(self.rows[first : self.ends.searchsorted(stop)]))
        return data[start - self.ends[first] : stop - self.ends[first]]

    def read_often(self, start: int, count: int) -> bytes:
        return self.read(start, count)


class _Indexes:
    """The index of each recording's stream, which is made when it is first read."""

    def __init__(self, codec: str, streams: list[tuple[_Packets, Host]]) -> None:
        self._codec = codec
        self._streams = streams
        self._made: dict[int, PacketIndex] = {}

    def __call__(self, number: int) -> PacketIndex:
        if number not in self._made:
            file, is_keyframe = self._streams[number]
            self._made[number] = index_of_packets(file, self._codec, np.diff(file.ends), is_keyframe)
        return self._made[number]


class LogVideo(Storage):
    """`recordings` has the rows of each stream, from a keyframe on. A copy must encode them anew."""

    def __init__(
        self, payloads: Payloads, codec: str, recordings: list[Rows], sizes: Rows, is_keyframe: Host, hwaccel: Any
    ) -> None:
        streams = []
        for rows in recordings:
            ends = np.append(0, sizes[rows].cumsum())
            name = payloads.origin(int(rows[0]))
            file = _Packets(name, int(ends[-1]), secrets.randbits(62), None, payloads, rows, ends)
            streams.append((file, is_keyframe[rows]))
        table = np.array([(number, 0, len(rows)) for number, rows in enumerate(recordings)])
        self._video = VideoStorage(frames_of(table, _Indexes(codec, streams), hwaccel))
        self.space = self._video.space

    def __len__(self) -> int:
        return len(self._video)

    def read(self, rows: Rows) -> Host:
        return self._video.read(rows)

    def count_stored_bytes(self, rows: Rows) -> int:
        return self._video.count_stored_bytes(rows)

    def equivalent_spec(self) -> str | StorageSpec:
        return VideoStorage.spec(lossless=True)
