"""Metadata as standard JSON. What JSON lacks is an object with one key that starts with "$"."""

import base64
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from uniframe_interface.arrays import as_dtype, is_numeric
from uniframe_interface.backends import framework_of, to_host

# In an opened dataset's metadata, these describe how it is stored. They are not copied or edited as the rest is.
BUILT_IN_METADATA = ("format", "version", "fps", "splits")


def to_plain(value: Any, where: str = "metadata") -> Any:
    if isinstance(value, np.generic) or (framework_of(value) and not value.ndim):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        items = [to_plain(item, f"{where}[{position}]") for position, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        items = [[to_plain(key, where), to_plain(item, f"{where}[{key!r}]")] for key, item in value.items()]
        is_plain = all(isinstance(key, str) and not key.startswith("$") for key in value)
        return dict(items) if is_plain else {"$items": items}
    if framework_of(value):
        array = to_host(value)
        if not is_numeric(array.dtype):
            return to_plain(array.tolist(), where)
        dtype = as_dtype(array.dtype)
        return {"$array": [dtype.name, array.shape, base64.b64encode(array.astype(dtype).tobytes()).decode()]}
    raise TypeError(f"{where} is {value!r:.60}; metadata is made of numbers, text, bytes, arrays, lists and dicts")


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(from_plain, value))
    if not isinstance(value, dict):
        return value
    tag = next(iter(value), "")
    content: Any = value.get(tag)
    if tag == "$float":
        return float(content)
    if tag == "$bytes":
        return base64.b64decode(content)
    if tag == "$tuple":
        return tuple(map(from_plain, content))
    if tag == "$items":
        return {from_plain(key): from_plain(item) for key, item in content}
    if tag == "$array":
        return np.frombuffer(base64.b64decode(content[2]), as_dtype(content[0])).reshape(content[1]).copy()
    return {key: from_plain(item) for key, item in value.items()}


def check_metadata(metadata: Any) -> Any:
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is a dict, got {metadata!r:.60}")
    return to_plain(metadata or {})
