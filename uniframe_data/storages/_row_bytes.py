"""Rows as byte strings and back: numbers as they lie in memory, text as UTF-8, objects as pickles."""

import math
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from uniframe_interface import ObjectSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import Host, object_array
from uniframe_interface.spaces import LeafSpace


def _item_to_bytes(space: LeafSpace, item: Any) -> bytes:
    if isinstance(space, RaggedSpace):
        return item.tobytes()
    try:
        if isinstance(space, TextSpace):
            return item.encode()
        import cloudpickle

        return cloudpickle.dumps(item)
    except Exception as error:
        raise ValueError(f"holds {item!r:.60}, which cannot be stored: {error}") from None


def _item_from_bytes(space: LeafSpace, data: Any) -> Any:
    if isinstance(space, RaggedSpace):
        return np.frombuffer(data, space.element.dtype).reshape(-1, *space.element.shape).copy()
    return pickle.loads(data) if isinstance(space, ObjectSpace) else str(data, "utf-8")


def to_bytes(space: LeafSpace, values: Host) -> list[bytes]:
    """A row of several entries starts with the size of each, as uint32."""
    if not space.dtype.hasobject:
        return [values[row : row + 1].tobytes() for row in range(len(values))]
    if not space.shape:
        return [_item_to_bytes(space, item) for item in values]
    rows = ([_item_to_bytes(space, item) for item in row.flat] for row in values)
    return [b"".join([np.array(list(map(len, items)), "<u4").tobytes(), *items]) for items in rows]


def from_bytes(space: LeafSpace, rows: Sequence[Any]) -> Host:
    """The inverse for a space of text, ragged arrays or objects."""
    if space.shape:
        count = math.prod(space.shape)
        entries = []
        for data in rows:
            ends = (4 * count + np.cumsum([0, *np.frombuffer(data, "<u4", count).tolist()])).tolist()
            entries += [data[ends[number] : ends[number + 1]] for number in range(count)]
        return object_array(_item_from_bytes(space, data) for data in entries).reshape(len(rows), *space.shape)
    return object_array(_item_from_bytes(space, data) for data in rows)
