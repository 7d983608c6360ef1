"""Exact random access to video, and recording it, through PyAV."""

from . import _kept  # noqa: F401
from ._hardware import video_devices
from ._storage import VideoStorage

__all__ = ["VideoStorage", "video_devices"]
