"""Tells the sources whose channels have their own times from those that have rows."""

from collections.abc import Mapping
from typing import Any

from ..files import PathLike, is_there, locate
from ._channels import FORMAT, is_recording
from ._detect import detect


def has_channels(path: PathLike, storage_options: Mapping[str, Any] | None = None, format: str | None = None) -> bool:
    """Whether `open_dataset` would align it."""
    location = locate(path, None, storage_options)
    if format not in (None, "uniframe") or not (location.is_dir() or is_there(location)):
        return format == FORMAT.name
    layout, root = detect(location)
    return layout.name == FORMAT.name or (layout.name == "uniframe" and is_recording(root))
