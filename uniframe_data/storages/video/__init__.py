"""Exact random access to video, through PyAV."""

from ._storage import VideoStorage

__all__ = ["VideoStorage"]
