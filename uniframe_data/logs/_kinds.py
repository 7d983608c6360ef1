"""The message types and topics that have a meaning of their own."""

import re

RAW_PICTURES = ("Image", "RawImage")
ENCODED_PICTURES = ("CompressedImage", "CompressedVideo", "FFMPEGPacket")
POINT_CLOUDS = ("PointCloud2", "PointCloud")
VIDEO_CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "av1": "av1", "vp9": "vp9"}
# The fields that only say how to read a picture.
LAYOUT_FIELDS = ("height", "width", "encoding", "is_bigendian", "step", "format")

_CONSTANT_TOPICS = ("tf_static", "robot_description")
_STATUS_TOPICS = ("rosout", "rosout_agg", "parameter_events", "diagnostics", "diagnostics_agg", "write_split")


def short_name(name: str) -> str:
    """Of a type in any schema language, or of a topic."""
    return re.split(r"[/.:]", name)[-1]


def is_bulky(type_name: str) -> bool:
    return short_name(type_name) in RAW_PICTURES + ENCODED_PICTURES + POINT_CLOUDS


def is_constant(topic: str, type_name: str) -> bool:
    """Whether a message also holds for the time before it."""
    return short_name(topic) in _CONSTANT_TOPICS or short_name(type_name) in ("CameraInfo", "CameraCalibration")


def is_status(topic: str) -> bool:
    """Whether ROS sends it only now and then."""
    return short_name(topic) in _CONSTANT_TOPICS + _STATUS_TOPICS


def video_codec(format: str) -> str | None:
    """A picture's format is free text, such as "h264" or "hevc;yuv420p;bgr8"."""
    words = re.findall(r"[a-z0-9]+", format.lower().replace("libx", "h").replace("h.26", "h26"))
    return next((VIDEO_CODECS[word] for word in words if word in VIDEO_CODECS), None)
