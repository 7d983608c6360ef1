"""What `features.json` says of each key."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import DType, KeyPath, as_dtype, is_numeric

_MAX_DEPTH = 32
_DEFAULT_TYPES = {"classLabel": "int64", "image": "uint8"}
FLAT_VALUES = "/ragged_flat_values"
ROW_LENGTHS = "/ragged_row_lengths_0"


class Feature(NamedTuple):
    """One leaf of `features.json`.

    `kind` is "tensor", "text", "image" or "unknown". A size of -1 varies. `sequences` counts the lists around it.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    dtype: DType
    encoding: str
    sequences: int

    @property
    def stored_names(self) -> tuple[str, ...]:
        """The names of its lists in a record. The first has the values."""
        return (self.name + FLAT_VALUES, self.name + ROW_LENGTHS) if self.sequences > 1 else (self.name,)


def _leaf(path: KeyPath, node: dict[str, Any], sequences: int) -> Feature:
    name = "/".join(path)
    unknown = Feature(name, "unknown", (), np.dtype(object), "none", sequences)
    kind = next((kind for kind in ("tensor", "image", "text", "classLabel") if kind in node), None)
    if kind is None:
        return unknown
    settings = node[kind]
    shape = tuple(map(int, settings.get("shape", {}).get("dimensions", ())))
    encoding = settings.get("encoding", "none").lower()
    stated = str(settings.get("dtype", _DEFAULT_TYPES.get(kind, "string")))
    if stated == "string":
        return Feature(name, "text", shape, np.dtype(object), encoding, sequences)
    try:
        dtype = as_dtype(stated)
    except (TypeError, ValueError, SyntaxError):
        return unknown
    if kind == "text" or not is_numeric(dtype) or encoding not in ("none", "bytes", "zlib"):
        return unknown
    return Feature(name, "image" if kind == "image" else "tensor", shape, dtype, encoding, sequences)


def leaves(node: dict[str, Any], path: KeyPath = (), sequences: int = 0) -> Iterator[tuple[KeyPath, Feature]]:
    """Raises what a nonsensical description makes Python raise."""
    if len(path) + sequences > _MAX_DEPTH:
        raise ValueError(f"it nests more than {_MAX_DEPTH} deep")
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from leaves(child, (*path, name), sequences)
    elif "sequence" in node:
        yield from leaves(node["sequence"]["feature"], path, sequences + 1)
    elif "optional" in node:
        yield from leaves(node["optional"]["feature"], path, sequences)
    else:
        yield path, _leaf(path, node, sequences)
