"""Point clouds, whose layout is in their other fields."""

from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, RaggedSpace
from uniframe_interface.arrays import Host, KeyPath, object_array

from ..common import CorruptDataError, Rows
from ..storages import Storage
from ._payloads import Payloads
from ._pictures import FIRST, Fields

_OF_ROS = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "?"], 1))
_OF_FOXGLOVE = dict(enumerate(["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"], 1))
_LAYOUT = [
    *("fields/name", "fields/offset", "fields/datatype", "fields/type", "fields/count"),
    *("is_bigendian", "point_step", "point_stride", "row_step", "width", "height"),
]


def _records(data: Any, layout: dict[str, Any]) -> Host:
    """The points of one message, as a structured array."""
    try:
        types = [_OF_ROS[each] for each in layout["fields/datatype"]] if "fields/datatype" in layout else None
        types = types or [_OF_FOXGLOVE[each] for each in layout["fields/type"]]
        order = ">" if layout.get("is_bigendian") else "<"
        counts = layout.get("fields/count", [1] * len(types))
        formats: list[Any] = [
            (order + each, (count,) if count > 1 else ()) for each, count in zip(types, counts, strict=True)
        ]
        size = layout.get("point_step") or layout["point_stride"]
        fields = zip(layout["fields/name"], formats, layout["fields/offset"], strict=True)
        named = [field for field in fields if field[0] not in ("", "_")]  # Those are padding.
        names, kinds, offsets = zip(*named, strict=True)
        dtype = np.dtype({"names": names, "formats": kinds, "offsets": offsets, "itemsize": size})
        shape = layout.get("height", 1), layout.get("width", len(data) // size)
        strides = layout.get("row_step") or shape[1] * size, size
        if shape[0] * shape[1] * size > len(data):
            raise ValueError("it has too few bytes")
        return np.ndarray(shape, dtype, data, strides=strides).reshape(-1) if len(data) else np.zeros(0, dtype)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"its points do not have the layout that it states ({error!r:.80})") from None


class CloudFields(Storage):
    """Some fields of each point: one by itself, or several side by side."""

    space: RaggedSpace

    def __init__(self, payloads: Payloads, fields: Fields, names: list[str] | None = None) -> None:
        self._payloads = payloads
        self._layout = {name: fields[tuple(name.split("/"))] for name in _LAYOUT if tuple(name.split("/")) in fields}
        self.dtype = self._clouds(FIRST)[0].dtype
        self._names = names or []
        if names:
            dtype = np.result_type(*(self.dtype[name].base.newbyteorder("=") for name in names))
            shape = self.dtype[names[0]].shape if len(names) == 1 else (len(names),)
            self.space = RaggedSpace(BoxSpace(None, None, shape, dtype, names=names if len(names) > 1 else None))

    def _clouds(self, rows: Rows) -> list[Host]:
        columns = {name: field.read(rows).tolist() for name, field in self._layout.items()}
        layouts = ({name: values[at] for name, values in columns.items()} for at in range(len(rows)))
        return list(map(_records, self._payloads.fetch(rows), layouts))

    def __len__(self) -> int:
        return len(self._payloads)

    def read(self, rows: Rows) -> Host:
        try:
            parts = [[cloud[name] for name in self._names] for cloud in self._clouds(rows)]
            clouds = (each[0] if len(each) == 1 else np.stack(each, 1) for each in parts)
            return object_array(cloud.astype(self.space.element.dtype, casting="safe") for cloud in clouds)
        except (ValueError, TypeError) as error:
            raise CorruptDataError(f"a point cloud: {error}", self._payloads.origin(int(rows[0]))) from None


def cloud_keys(payloads: Payloads, fields: Fields) -> dict[KeyPath, Storage]:
    """`points` has x, y and z. Each other field keeps its own type, under its own name."""
    names = list(CloudFields(payloads, fields).dtype.names or ())
    axes = [name for name in "xyz" if name in names]
    keys = {"points": axes} if len(axes) > 1 else {}
    taken = {"points", *(path[0] for path in fields)}
    keys |= {f"point_{name}" if name in taken else name: [name] for name in names if name not in keys.get("points", ())}
    return {(key,): CloudFields(payloads, fields, parts) for key, parts in keys.items()}
