"""What an array's metadata says, and whether each feature in it is one that the built-in reader knows."""

import base64
import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import DType, as_dtype, is_numeric

from ._codecs import IMAGE_FILES, from_version_3

MAX_CHUNK_BYTES = 4 << 30
_MAX_CHUNKS_A_ROW = 1 << 16
_MAX_AXES = 30
_FIELDS_3 = {"zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value"}
_FIELDS_3 |= {"codecs", "attributes", "dimension_names"}
_VARIABLE_TYPES_3 = {"string": "vlen-utf8", "variable_length_bytes": "vlen-bytes", "bytes": "vlen-bytes"}
_VARIABLE_CODECS = ("vlen-utf8", "vlen-bytes", "vlen-array")
_BYTE_CODECS_3 = {"blosc", "gzip", "zstd", "crc32c"}
_BYTE_CODECS_3 |= {f"numcodecs.{name}" for name in ("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "shuffle")}


class Unreadable(Exception):
    """The array is valid, but neither reader can make rows of it."""


class _Unknown(Exception):
    """A feature that is left to the zarr package."""


class ShardIndex(NamedTuple):
    """The table in a shard that gives the offset and size of each of its chunks."""

    chunks: tuple[int, ...]  # How many there are along each axis.
    is_at_end: bool
    byte_order: str
    has_checksum: bool


@dataclass
class Description:
    """One array. If `unknown` names a feature, a chunk is a whole file, and the zarr package decodes it."""

    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: DType
    separator: str
    prefix: tuple[str, ...] = ()  # What the name of a chunk's file starts with.
    variable: dict[str, Any] | None = None  # The codec of elements whose length varies.
    unknown: str | None = None
    codecs: list[dict[str, Any]] = field(default_factory=list)  # As numcodecs names them, in the order of writing.
    order: tuple[int, ...] = ()  # The axes of a stored chunk, slowest first.
    index: ShardIndex | None = None
    fill: Any = 0

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(-(-size // step) for size, step in zip(self.shape, self.chunk, strict=True))

    @property
    def chunks_in_file(self) -> tuple[int, ...]:
        return self.index.chunks if self.index else (1,) * len(self.shape)


def _named(entry: Any) -> tuple[str, dict[str, Any]]:
    """Format 3 names an extension with a string, or with an object that may have settings."""
    return (entry, {}) if isinstance(entry, str) else (str(entry["name"]), dict(entry.get("configuration", {})))


def _chunk_shape(sizes: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    chunk = tuple(operator.index(step) or int(size == 0) for step, size in zip(sizes, shape, strict=True))
    if min(shape, default=0) < 0 or min(chunk, default=1) < 1:
        raise ValueError(f"the shape {shape} cannot have chunks of {chunk}")
    return chunk


def _fill_value(stated: Any, description: Description) -> Any:
    dtype = description.dtype
    kind = description.variable["id"] if description.variable else dtype.kind
    if kind in ("vlen-utf8", "U"):
        return stated if isinstance(stated, str) else ""
    if kind in ("vlen-bytes", "S"):
        return base64.b64decode(stated) if isinstance(stated, str) else b""
    if description.variable:
        return np.empty(0, description.variable["dtype"])
    if isinstance(stated, list) and kind == "c":
        real, imaginary = stated
        if "0x" in str(stated):
            raise _Unknown(f"the fill value {stated}")
        return complex(float(real), float(imaginary))
    if isinstance(stated, str) and stated.startswith("0x"):
        return np.array(int(stated, 16), f"u{dtype.itemsize}").view(as_dtype(dtype))
    if stated is None:
        return np.zeros((), dtype)
    return np.array(float(stated) if isinstance(stated, str) else stated, dtype).reshape(())


def _version_2(stated: dict[str, Any], shape: tuple[int, ...]) -> Description:
    if isinstance(stated["dtype"], list):
        raise Unreadable("its elements are records of several fields")
    chunk = _chunk_shape(stated["chunks"], shape)
    description = Description(shape, chunk, np.dtype(stated["dtype"]), stated.get("dimension_separator") or ".")
    description.codecs = [codec for codec in (*(stated.get("filters") or ()), stated.get("compressor")) if codec]
    if not all(isinstance(codec["id"], str) for codec in description.codecs):
        raise ValueError(f"the codecs {description.codecs!r:.80} make no sense")
    if description.dtype.hasobject and description.codecs and description.codecs[0]["id"] in _VARIABLE_CODECS:
        description.variable = description.codecs[0]
    axes = tuple(range(len(shape)))
    description.order = {"C": axes, "F": axes[::-1]}[stated.get("order", "C")]
    return description


def _dtype_3(name: str, settings: dict[str, Any]) -> DType:
    if name in _VARIABLE_TYPES_3:
        return np.dtype(object)
    if name == "fixed_length_utf32":
        return np.dtype(f"U{settings['length_bytes'] // 4}")
    if name == "null_terminated_bytes":
        return np.dtype(f"S{settings['length_bytes']}")
    try:
        return as_dtype(name)
    except TypeError:
        raise Unreadable(f"it has the element type {name}") from None


def _shard_index(settings: dict[str, Any], shard: tuple[int, ...], chunk: tuple[int, ...]) -> ShardIndex:
    if any(size % step for size, step in zip(shard, chunk, strict=True)):
        raise _Unknown("chunks that do not divide their shard")
    codecs = list(map(_named, settings["index_codecs"]))
    names = [name for name, _ in codecs]
    if names not in (["bytes"], ["bytes", "crc32c"]):
        raise _Unknown(f"a shard index with the codecs {names}")
    return ShardIndex(
        tuple(size // step for size, step in zip(shard, chunk, strict=True)),
        {"start": False, "end": True}[settings.get("index_location", "end")],
        {"little": "<", "big": ">"}[codecs[0][1].get("endian", "little")],
        "crc32c" in names,
    )


def _apply_codecs_3(description: Description, stated: list[Any]) -> None:
    """Takes this chain alone, bare or as all that a shard has: a transpose, a serializer, then codecs of bytes."""
    codecs = list(map(_named, stated))
    chain = f"the codecs {[name for name, _ in codecs]}"
    chunk = description.chunk
    index = None
    if len(codecs) == 1 and codecs[0][0] == "sharding_indexed":
        settings = codecs[0][1]
        chunk = _chunk_shape(settings["chunk_shape"], description.shape)
        index = _shard_index(settings, description.chunk, chunk)
        codecs = list(map(_named, settings["codecs"]))
        chain = f"shards with the codecs {[name for name, _ in codecs]}"
    axes = list(range(len(chunk)))
    order = codecs.pop(0)[1]["order"] if codecs[0][0] == "transpose" else axes
    serializer, settings = codecs[0]
    if description.variable:
        is_known = serializer == description.variable["id"]
    else:
        is_known = serializer == "bytes" or (serializer in IMAGE_FILES and order == axes)
    if not is_known or sorted(order) != axes or not all(name in _BYTE_CODECS_3 for name, _ in codecs[1:]):
        raise _Unknown(chain)
    if serializer == "bytes" and {"little": False, "big": True}[settings.get("endian") or "little"]:
        description.dtype = description.dtype.newbyteorder(">")
    description.chunk = chunk
    description.index = index
    description.order = tuple(map(operator.index, order))
    description.codecs = [from_version_3(name, settings) for name, settings in codecs if name != "bytes"]


def _version_3(stated: dict[str, Any], shape: tuple[int, ...]) -> Description:
    for name in stated.keys() - _FIELDS_3:
        may_ignore = isinstance(stated[name], dict) and stated[name].get("must_understand") is False
        if stated[name] and not may_ignore:
            raise Unreadable(f"it needs the extension {name!r}")
    grid, grid_settings = _named(stated["chunk_grid"])
    encoding, key_settings = _named(stated["chunk_key_encoding"])
    if grid != "regular" or encoding not in ("default", "v2"):
        raise Unreadable(f"it has the chunk grid {grid!r} and the chunk names {encoding!r}")
    kind, type_settings = _named(stated["data_type"])
    return Description(
        shape,
        _chunk_shape(grid_settings["chunk_shape"], shape),
        _dtype_3(kind, type_settings),
        key_settings.get("separator", "/" if encoding == "default" else "."),
        ("c",) if encoding == "default" else (),
        {"id": _VARIABLE_TYPES_3[kind]} if kind in _VARIABLE_TYPES_3 else None,
    )


def _check_limits(description: Description) -> None:
    if description.separator not in (".", "/"):
        raise ValueError(f"the separator {description.separator!r:.20} makes no sense")
    row = [max(1, size) for size in description.shape[1:]]
    elements = max(math.prod(description.chunk), math.prod(row), math.prod(description.chunks_in_file))
    is_vast = elements * description.dtype.itemsize > MAX_CHUNK_BYTES or max(description.shape, default=0) >= 2**62
    if is_vast or len(description.shape) > _MAX_AXES or math.prod(description.grid[1:]) > _MAX_CHUNKS_A_ROW:
        raise ValueError(f"chunks of {description.chunk} for the shape {description.shape} are beyond the limits")


def describe(stated: dict[str, Any]) -> Description:
    """Raises Unreadable, or what a nonsensical description makes Python raise."""
    shape = tuple(map(int, stated["shape"]))
    version = stated["zarr_format"]
    if version not in (2, 3):
        raise Unreadable(f"it has the zarr format {version!r:.20}")
    description = _version_2(stated, shape) if version == 2 else _version_3(stated, shape)
    dtype = description.dtype
    if not (description.variable or is_numeric(dtype) or (dtype.kind in "US" and dtype.itemsize)):
        raise Unreadable("it holds Python objects" if dtype.hasobject else f"it has the element type {dtype}")
    try:
        description.fill = _fill_value(stated.get("fill_value"), description)
        if version == 3:
            _apply_codecs_3(description, stated["codecs"])
    except _Unknown as unknown:
        description.unknown = str(unknown)
    _check_limits(description)
    return description
