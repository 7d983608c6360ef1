"""Exact random access to video, and recording it, through PyAV.

A `PacketIndex` says where each frame's packets lie, by a pass over the file or by its own tables. `Frames` plans the
runs of a read, and decodes each from the nearest keyframe. `VideoColumn` records fragmented MP4. The module `packets`,
which imports av, copies frames without decoding them.
"""

from ._column import VideoColumn
from ._frames import Frames, index_of, too_short
from ._hardware import check_hwaccel, for_backend, video_devices
from ._headers import HEAD_BYTES, VIDEO_SUFFIXES, is_video
from ._index import PacketIndex, Picture, Stream
from ._loose_packets import index_of_packets, is_keyframe
from ._memory import MemoryVideo
from ._on_gpu import GpuVideo
from ._sample_tables import track_tables
from ._storage import Clip, VideoStorage, check_size, frames_in, frames_of, whole_clip

__all__ = [
    "HEAD_BYTES",
    "VIDEO_SUFFIXES",
    "Clip",
    "Frames",
    "GpuVideo",
    "MemoryVideo",
    "PacketIndex",
    "Picture",
    "Stream",
    "VideoColumn",
    "VideoStorage",
    "check_hwaccel",
    "check_size",
    "for_backend",
    "frames_in",
    "frames_of",
    "index_of",
    "index_of_packets",
    "is_keyframe",
    "is_video",
    "too_short",
    "track_tables",
    "video_devices",
    "whole_clip",
]
