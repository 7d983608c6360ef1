"""The codecs of a chunk, which numcodecs provides."""

import functools
import json
from collections.abc import Callable
from typing import Any

from ..._errors import UnknownFormatError
from ..._extras import need

# Each of these runs code that the data holds.
_UNSAFE = ("pickle",)
_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}
_PACKAGES = {"pcodec": "pcodec", "zfpy": "zfpy", "msgpack2": "msgpack"}


def from_version_3(codec: dict[str, Any]) -> dict[str, Any]:
    name, settings = codec["name"], dict(codec.get("configuration", {}))
    if name == "blosc":
        settings = {"shuffle": _SHUFFLES[settings.get("shuffle", "noshuffle")]}
    return settings | {"id": name.removeprefix("numcodecs.")}


def _of_imagecodecs(name: str) -> Callable[[Any], Any]:
    """A chunk is a bare image file, so the settings that wrote it do not matter."""
    return getattr(need("imagecodecs", "imagecodecs"), f"{name.removeprefix('imagecodecs_')}_decode")


@functools.cache
def _decoder(described: str) -> Callable[[Any], Any]:
    settings, numcodecs = json.loads(described), need("numcodecs", "zarr")
    if settings["id"].startswith("imagecodecs_"):
        return _of_imagecodecs(settings["id"])
    return numcodecs.get_codec(settings).decode


def decoder(settings: dict[str, Any], origin: str) -> Callable[[Any], Any]:
    name = settings["id"]
    if name in _UNSAFE:
        raise UnknownFormatError(f"has the codec {name!r}, which could run any code, and is not read", origin)
    need("numcodecs", "zarr")
    try:
        return _decoder(json.dumps(settings))
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        package = "imagecodecs" if name.startswith("imagecodecs_") else _PACKAGES.get(name)
        remedy = f"install the package {package}" if package else "install the package that registers it with numcodecs"
        raise UnknownFormatError(
            f"has the codec {name!r}, which is not available ({error}); {remedy}", origin
        ) from None


def stated_size(settings: dict[str, Any], data: Any) -> int:
    """What a damaged header would make the codec allocate. Blosc would also read beyond a chunk that is cut short."""
    if settings["id"] == "blosc":
        if len(data) < 16 or int.from_bytes(bytes(data[12:16]), "little") > len(data):
            raise ValueError("it is cut short")
        return int.from_bytes(bytes(data[4:8]), "little")
    if settings["id"] == "zstd":
        import zstandard

        return zstandard.frame_content_size(bytes(data[:18]))
    return int.from_bytes(bytes(data[:4]), "little") if settings["id"] == "lz4" else 0
