"""Packets of whole episodes, put end to end in ordinary MP4 files with a constant frame rate."""

from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from ...batches import Origin
from ...storages import VideoStorage
from ...storages.video import PacketIndex, Picture, Stream
from ...storages.video.packets import covering_packets, demuxing, is_idr, samples_of
from ._layout import FILE_MEGABYTES, place, video_path

_LONGEST_SECONDS = 1000  # LeRobot compares times in float32, which is too coarse from 1,024 s on.


class Run(NamedTuple):
    """Consecutive frames of one file, from the frame `start` on, and the packets that hold them.

    Only `length` of them, after the first `skip`, are rows. The others are there because those depend on them.
    """

    source: PacketIndex
    start: int
    packets: range
    skip: int
    length: int


def codec_of(stream: Stream) -> str:
    return av.Codec(stream.codec, "r").canonical_name


def copyable_runs(origin: Origin) -> list[Run] | None:
    """The packets of one episode, if LeRobot's decoders would give the same frames for them."""
    if origin is None:
        return None
    video, rows = origin
    if not isinstance(video, VideoStorage) or video.video_frames().is_resized:
        return None
    runs = []
    for index, start, length in video.video_frames().runs(rows):
        is_plain = index.picture == Picture(*index.picture[:2]) and codec_of(index.stream) in ("h264", "hevc", "av1")
        covering = covering_packets(index, start, length) if is_plain else None
        if covering is None:
            return None
        runs.append(Run(index, *covering, start - covering[0], length))
    frames_between = sum(len(run.packets) - run.length for run in runs) - runs[0].skip - _frames_after(runs[-1])
    return runs if len({run.source.stream for run in runs}) == 1 and not frames_between else None


def _frames_after(run: Run) -> int:
    return len(run.packets) - run.skip - run.length


def _delay(run: Run) -> int:
    """By how many frames decoding must be ahead of showing."""
    index, start, packets, *_ = run
    return int((index.frames["packet"][start : start + len(packets)] - np.array(packets)).max())


class VideoFiles:
    """The files of one camera. A new one begins when the last is full, or cannot take the next episode's stream.

    In v2.1, each episode has a file of its own.
    """

    def __init__(self, root: Path, name: str, rate: Fraction, is_v3: bool) -> None:
        self._is_v3 = is_v3
        self._root = root
        self._name = name
        self._rate = rate
        self._container: Any = None
        self._file_number = -1
        self._frames_in_file = 0
        self._bytes_in_file = 0
        self._delay = 0
        self.stream: Stream | None = None
        self.total_bytes = 0
        self.has_open_keyframes = False

    def _begin(self, index: PacketIndex, delay: int) -> None:
        self.close()
        self._file_number += 1
        self._frames_in_file = 0
        self._bytes_in_file = 0
        self._delay = delay
        self.stream = index.stream
        path = self._root / video_path(self._name, self._file_number, self._is_v3)
        path.parent.mkdir(parents=True, exist_ok=True)
        options = {"movflags": "faststart", "video_track_timescale": str(self._rate.numerator * 512)}
        self._container = av.open(str(path), "w", "mp4", options)
        with demuxing(index.file) as (template, _):
            self._track = self._container.add_stream_from_template(template, opaque=True)

    def add(self, runs: list[Run]) -> dict[str, Any]:
        """Adds an episode, and gives its columns in the table of episodes."""
        delay = max(map(_delay, runs))
        length = sum(len(run.packets) for run in runs)
        is_full = self._bytes_in_file > FILE_MEGABYTES["video"] << 20 or not self._is_v3
        is_too_long = self._frames_in_file + length > _LONGEST_SECONDS * self._rate
        if is_full or is_too_long or runs[0].source.stream != self.stream or delay > self._delay:
            self._begin(runs[0].source, delay)
        for index, start, packets, *_ in runs:
            codec = codec_of(index.stream)
            for number, sample in enumerate(samples_of(index, start, packets), self._frames_in_file):
                packet = av.Packet(sample.data)
                packet.stream = self._track
                packet.time_base = 1 / self._rate
                packet.duration = 1
                packet.pts = self._frames_in_file + sample.frame
                packet.dts = number - self._delay
                # LeRobot's decoders lose the frames that are shown before an open keyframe when they seek to it.
                packet.is_keyframe = sample.is_entry and is_idr(codec, index.stream.extradata, sample.data)
                self.has_open_keyframes |= sample.is_entry and not packet.is_keyframe
                self._container.mux(packet)
                self._bytes_in_file += len(sample.data)
                self.total_bytes += len(sample.data)
            self._frames_in_file += len(packets)
        times = {
            "from_timestamp": float((self._frames_in_file - length + runs[0].skip) / self._rate),
            "to_timestamp": float((self._frames_in_file - _frames_after(runs[-1])) / self._rate),
        }
        return {f"videos/{self._name}/{name}": value for name, value in (place(self._file_number) | times).items()}

    def pixel_format(self) -> str:
        """That of the last file, once it is closed. An encoder's own description of its stream does not have it."""
        with av.open(str(self._root / video_path(self._name, self._file_number, self._is_v3))) as container:
            return next(container.decode(video=0)).format.name

    def close(self) -> None:
        container = self._container
        self._container = None
        if container is not None:
            container.close()
