"""Exact random access to video, and recording it, through PyAV.

A `PacketIndex` says where each frame's packets lie, and `Frames` decodes from the nearest keyframe. `VideoColumn`
records fragmented MP4. The module `packets`, which imports av, copies frames without decoding them.
"""

from ._column import VideoColumn
from ._frames import index_of, too_short
from ._hardware import check_hwaccel, video_devices
from ._headers import HEAD_BYTES, VIDEO_SUFFIXES, boxes, find_box, is_video
from ._index import PacketIndex, Picture, Stream
from ._memory import MemoryVideo
from ._storage import Clip, VideoStorage, check_size, whole_clip

__all__ = [
    "HEAD_BYTES",
    "VIDEO_SUFFIXES",
    "Clip",
    "MemoryVideo",
    "PacketIndex",
    "Picture",
    "Stream",
    "VideoColumn",
    "VideoStorage",
    "boxes",
    "check_hwaccel",
    "check_size",
    "find_box",
    "index_of",
    "is_video",
    "too_short",
    "video_devices",
    "whole_clip",
]
