"""From what the user names to a path that can be read."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

from ._local import LocalPath
from ._source import PathLike, SourceFile, StorePath, absolute, is_url

_ARCHIVES = ("zip", "tar")
_CACHES = ("simplecache", "filecache", "blockcache", "cached")
_LOCAL = ("file", "local")


def _protocol_of(link: str) -> str:
    """The protocol of one link of a chained URL."""
    if link in (*_ARCHIVES, *_CACHES):
        return link
    return link.partition("://")[0].lower() if is_url(link) else "file"


def _local_path(url: str) -> Path:
    """fsspec takes the rest of a file URL to the letter, while browsers and `Path.as_uri` escape it."""
    path = url.partition("://")[2]
    path = path.removeprefix("localhost") if path.startswith("localhost/") else path
    if os.name == "nt" and path[2:3] == ":":
        path = path.removeprefix("/")
    literal = LocalPath(absolute(path))
    return literal if literal.exists() else LocalPath(absolute(unquote(path)))


def _options_for(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """Takes out of a chain's options those for its inner part `url`. They are given by the names of the protocols."""
    protocols = [_protocol_of(link) for link in url.split("::")]
    inner = {protocol: options.pop(protocol) for protocol in protocols if protocol in options}
    outermost = inner.pop(protocols[0], {})
    return {**options.pop("target_options", {}), **outermost, **inner} if protocols != ["file"] else {}


def _locate_url(url: str, revision: str | None, options: dict[str, Any], stream: bool) -> Path | StorePath:
    outer, _, inner = url.partition("::")
    protocol = _protocol_of(outer)
    if inner and protocol in _CACHES:
        # Our own cache does this job, and unlike fsspec's it notices when a file has changed.
        return locate(inner, revision, _options_for(inner, options), stream)
    if inner and protocol in _ARCHIVES:
        from ._archive import ArchiveStore

        archive = SourceFile.at(locate(inner, revision, _options_for(inner, options), stream))
        options |= options.pop(protocol, {})
        return ArchiveStore(outer, archive, options).root_path()
    if protocol == "hf":
        from ._hub import hub_path

        return hub_path(url, revision, options | ({"stream": True} if stream else {}))
    if revision is not None:
        raise ValueError(f"revision= is for hf:// datasets, not {url}")
    if protocol in _LOCAL:
        if options:
            raise ValueError(f"storage_options= is for remote stores, not {url}")
        return _local_path(url)
    if protocol in ("http", "https"):
        from ._http import HttpStore

        return HttpStore(url, options).root_path()
    if protocol == "s3" and not inner:
        from ._s3 import S3Store

        return S3Store(url, options).root_path()
    from ._fsspec import FsspecStore

    return FsspecStore(url, options).root_path()


def locate(
    path: PathLike, revision: str | None = None, storage_options: Mapping[str, Any] | None = None, stream: bool = False
) -> Path:
    """A local path, or for a URL a StorePath. `stream` is for the Hub; all else is read by range in any case."""
    if is_url(path):
        return cast(Path, _locate_url(str(path), revision, dict(storage_options or {}), stream))
    if revision is not None:
        raise ValueError(f"revision= is for hf:// datasets, not {path}")
    if storage_options:
        raise ValueError(f"storage_options= is for URLs, not {path}")
    found = absolute(path)
    return found if isinstance(found, StorePath) else LocalPath(found)
