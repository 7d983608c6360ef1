"""The arguments of transforms as standard JSON, and back."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..backends import framework_of, to_host
from ..spaces import Space


def to_plain(value: Any, transform_class: type[Any]) -> Any:
    """`value` as plain data. An instance of `transform_class` describes itself."""

    def plain(item: Any) -> Any:
        return to_plain(item, transform_class)

    if isinstance(value, transform_class):
        return {"transform": value.to_json()}
    if isinstance(value, Space):
        return {"space": value.to_json()}
    if isinstance(value, Mapping):
        return {"items": [[plain(key), plain(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(plain, value))}
    if isinstance(value, slice):
        return {
            "slice": [None if end is None else operator.index(end) for end in (value.start, value.stop, value.step)]
        }
    if isinstance(value, list | range):
        return list(map(plain, value))
    if framework_of(value) is not None:
        array = to_host(value)
        return {"array": plain(array.tolist()), "dtype": array.dtype.name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{value!r:.60} has no JSON form")


def from_plain(value: Any, read_transform: Callable[[Any], Any]) -> Any:
    """The inverse of `to_plain`."""

    def restored(item: Any) -> Any:
        return from_plain(item, read_transform)

    if not isinstance(value, dict):
        return list(map(restored, value)) if isinstance(value, list) else value
    if "array" in value:
        return np.array(restored(value["array"]), value["dtype"])
    ((kind, content),) = value.items()
    if kind == "items":
        return {restored(key): restored(item) for key, item in content}
    if kind == "slice":
        return slice(*content)
    if kind == "tuple":
        return tuple(map(restored, content))
    readers: dict[str, Any] = {"transform": read_transform, "space": Space.from_json, "float": float}
    return readers[kind](content)
