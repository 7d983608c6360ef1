"""From what the user names to a path that can be read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from ._local import LocalPath
from ._source import PathLike, absolute, is_url


def locate(path: PathLike, revision: str | None = None, storage_options: Mapping[str, Any] | None = None) -> Path:
    """A local path, or for a URL a RemotePath."""
    text = str(path)
    if is_url(path) and text.startswith("hf://"):
        from ._hub import hub_path

        return cast(Path, hub_path(text, revision, dict(storage_options or {})))
    if revision is not None:
        raise ValueError(f"revision= is for hf:// datasets, not {path}")
    if is_url(path) and not text.startswith("file://"):
        from ._fsspec import fsspec_path

        return cast(Path, fsspec_path(text, dict(storage_options or {})))
    if storage_options:
        raise ValueError(f"storage_options= is for URLs, not {path}")
    return LocalPath(absolute(text.removeprefix("file://") if is_url(path) else path))
