"""Packets of whole episodes, put end to end in ordinary MP4 files with a constant frame rate."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from ...batches._plan import Origin
from ...storages import VideoStorage
from ...storages.video._bitstream import is_idr
from ...storages.video._copying import closed_packets, samples_of
from ...storages.video._index import PacketIndex, Picture, Stream
from ...storages.video._indexing import demuxing
from ._layout import FILE_MEGABYTES, place, video_path

Run = tuple[PacketIndex, int, range]
_LONGEST_SECONDS = 1000  # LeRobot compares times in float32, which is too coarse from 1,024 s on.


def codec_of(stream: Stream) -> str:
    return av.Codec(stream.codec, "r").canonical_name


def copyable_runs(origin: Origin) -> list[Run] | None:
    """The packets of one episode, if LeRobot's decoders would give the same frames for them."""
    if origin is None or not isinstance(video := origin[0], VideoStorage) or video._frames.is_resized:
        return None
    runs = []
    for index, start, length in video._frames.runs(origin[1]):
        is_plain = index.picture == Picture(*index.picture[:2]) and codec_of(index.stream) in ("h264", "hevc", "av1")
        if not is_plain or (packets := closed_packets(index, start, length)) is None:
            return None
        runs.append((index, start, packets))
    return runs if len({run[0].stream for run in runs}) == 1 else None


def _delay(run: Run) -> int:
    """By how many frames decoding must be ahead of showing."""
    index, start, packets = run
    return int((index.frames["packet"][start : start + len(packets)] - np.array(packets)).max())


class VideoFiles:
    """The files of one camera. A new one begins when the last is full, or cannot take the next episode's stream."""

    def __init__(self, root: Path, name: str, rate: Fraction) -> None:
        self._root, self._name, self._rate = root, name, rate
        self._container: Any = None
        self._number, self._frames, self._bytes, self._delay = -1, 0, 0, 0
        self.stream: Stream | None = None
        self.total_bytes, self.has_open_keyframes = 0, False

    def _begin(self, index: PacketIndex, delay: int) -> None:
        self.close()
        self._number, self._frames, self._bytes, self._delay, self.stream = self._number + 1, 0, 0, delay, index.stream
        path = self._root / video_path(self._name, self._number)
        path.parent.mkdir(parents=True, exist_ok=True)
        options = {"movflags": "faststart", "video_track_timescale": str(self._rate.numerator * 512)}
        self._container = av.open(str(path), "w", "mp4", options)
        with demuxing(index.file) as (template, _):
            self._track = self._container.add_stream_from_template(template, opaque=True)

    def add(self, runs: list[Run]) -> dict[str, Any]:
        """Adds an episode, and gives its columns in the table of episodes."""
        delay, length = max(map(_delay, runs)), sum(len(run[2]) for run in runs)
        is_full = self._bytes > FILE_MEGABYTES["video"] << 20 or self._frames + length > _LONGEST_SECONDS * self._rate
        if is_full or runs[0][0].stream != self.stream or delay > self._delay:
            self._begin(runs[0][0], delay)
        for index, start, packets in runs:
            codec = codec_of(index.stream)
            for number, sample in enumerate(samples_of(index, start, packets), self._frames):
                packet = av.Packet(sample.data)
                packet.stream, packet.time_base, packet.duration = self._track, 1 / self._rate, 1
                packet.pts, packet.dts = self._frames + sample.frame, number - self._delay
                # LeRobot's decoders lose the frames that are shown before an open keyframe when they seek to it.
                packet.is_keyframe = sample.is_entry and is_idr(codec, index.stream.extradata, sample.data)
                self.has_open_keyframes |= sample.is_entry and not packet.is_keyframe
                self._container.mux(packet)
                self._bytes, self.total_bytes = self._bytes + len(sample.data), self.total_bytes + len(sample.data)
            self._frames += len(packets)
        times = {
            "from_timestamp": float((self._frames - length) / self._rate),
            "to_timestamp": float(self._frames / self._rate),
        }
        return {f"videos/{self._name}/{name}": value for name, value in (place(self._number) | times).items()}

    def pixel_format(self) -> str:
        """That of the last file, once it is closed. An encoder's own description of its stream does not have it."""
        with av.open(str(self._root / video_path(self._name, self._number))) as container:
            return next(container.decode(video=0)).format.name

    def close(self) -> None:
        container, self._container = self._container, None
        if container is not None:
            container.close()
