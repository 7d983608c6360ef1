"""What `features.json` says of each key."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from uniframe_interface.arrays import DType, KeyPath, as_dtype, is_numeric

_MAX_DEPTH = 32


class Feature(NamedTuple):
    """`kind` is "tensor", "text" or "image". A size of -1 is unknown. `sequences` counts the lists around it."""

    name: str
    kind: str
    shape: tuple[int, ...]
    dtype: DType
    encoding: str
    sequences: int


def _leaf(path: KeyPath, node: dict[str, Any], sequences: int) -> Feature:
    kind = next((kind for kind in ("tensor", "image", "text", "classLabel") if kind in node), "unknown")
    settings = node.get(kind, {})
    shape = tuple(map(int, settings.get("shape", {}).get("dimensions", ())))
    stated = str(settings.get("dtype", "int64" if kind == "classLabel" else "string"))
    kind = "text" if stated == "string" and kind != "unknown" else "tensor" if kind == "classLabel" else kind
    dtype = as_dtype(object if stated == "string" else stated)
    if not (dtype.hasobject if kind == "text" else kind == "unknown" or is_numeric(dtype)):
        raise ValueError(f"the {kind} {'/'.join(path)} cannot have the element type {dtype}")
    return Feature("/".join(path), kind, shape, dtype, settings.get("encoding", "none").lower(), sequences)


def leaves(node: dict[str, Any], path: KeyPath = (), sequences: int = 0) -> Iterator[tuple[KeyPath, Feature]]:
    """Raises what a nonsensical description makes Python raise."""
    if len(path) + sequences > _MAX_DEPTH:
        raise ValueError(f"it nests more than {_MAX_DEPTH} deep")
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from leaves(child, (*path, name), sequences)
    elif "sequence" in node:
        yield from leaves(node["sequence"]["feature"], path, sequences + 1)
    else:
        yield path, _leaf(path, node, sequences)
