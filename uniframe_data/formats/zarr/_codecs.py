"""The codecs of a chunk, which numcodecs provides."""

import functools
import json
from collections.abc import Callable
from typing import Any

import google_crc32c

from ...common import UnknownFormatError, need

# Each of these runs code that the data holds.
_UNSAFE = ("pickle",)
_PACKAGES = {"pcodec": "pcodec", "zfpy": "zfpy", "msgpack2": "msgpack"}
_IMAGE_FORMATS = ("avif", "bmp", "jpeg", "jpeg2k", "jpegls", "jpegxl", "jpegxr", "png", "qoi", "spng", "tiff", "webp")
IMAGE_FILES = frozenset(f"imagecodecs_{name}" for name in _IMAGE_FORMATS)
# The settings of those codecs that decoding depends on.
_DECODING_SETTINGS = ("header", "tables", "colorspace_data", "colorspace_jpeg", "hasalpha", "fp2int", "index", "planar")


def from_version_3(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    if name == "blosc":
        return {"id": name}  # A chunk's header has all the settings.
    return settings | {"id": name.removeprefix("numcodecs.")}


def without_checksum(data: Any) -> bytes:
    """The bytes before a closing CRC-32C, which must fit them."""
    content = bytes(data)
    if len(content) < 4 or google_crc32c.value(content[:-4]) != int.from_bytes(content[-4:], "little"):
        raise ValueError("it does not have its checksum")
    return content[:-4]


def _of_imagecodecs(settings: dict[str, Any]) -> Callable[[Any], Any]:
    name = settings.pop("id")
    imagecodecs = need("imagecodecs", "imagecodecs")
    if name in IMAGE_FILES and not any(map(settings.get, _DECODING_SETTINGS)):
        # A chunk is a bare image file, so the settings that wrote it, which differ between releases, do not matter.
        return getattr(imagecodecs, f"{name.removeprefix('imagecodecs_')}_decode")
    classes = vars(need("imagecodecs.numcodecs", "imagecodecs")).values()
    for codec in classes:
        if isinstance(codec, type) and getattr(codec, "codec_id", None) == name:
            return codec(**settings).decode
    raise ValueError("this release does not have it")


@functools.cache
def _decoder(described: str) -> Callable[[Any], Any]:
    settings = json.loads(described)
    if settings == {"id": "crc32c"}:
        return without_checksum
    if settings["id"].startswith("imagecodecs_"):
        return _of_imagecodecs(settings)
    return need("numcodecs", "zarr").get_codec(settings).decode


def decoder(settings: dict[str, Any], origin: str) -> Callable[[Any], Any]:
    name = settings["id"]
    if name in _UNSAFE or settings.get("allow_pickle"):
        raise UnknownFormatError(f"has the codec {name!r}, which could run any code, and is not read", origin)
    need("numcodecs", "zarr")
    try:
        return _decoder(json.dumps(settings))
    except (ImportError, AttributeError, LookupError, ValueError, TypeError) as error:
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
    if settings["id"].startswith("vlen-") and 4 * int.from_bytes(bytes(data[:4]), "little") > len(data):
        raise ValueError("it counts more items than it can hold")
    return int.from_bytes(bytes(data[:4]), "little") if settings["id"] == "lz4" else 0
