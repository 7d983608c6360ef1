"""The quick way from the arguments of `add` to the bytes that the `commit` kernel takes."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ._layout import Layout, leaf_payload

_REFUSALS = (KeyError, ValueError, TypeError, OverflowError, struct.error)
_NUMBER_TYPES: dict[str, tuple[type, ...]] = {
    "f": (float, np.float64),
    "i": (int, bool),
    "u": (int, bool),
    "b": (bool,),
}


def _checked(space: LeafSpace, leading: tuple[int, ...], value: Any) -> bytes:
    return leaf_payload(space, space.check_rows(value, leading))


def _for_numbers(space: LeafSpace) -> dict[type, Callable[[Any], bytes]]:
    """For each type of number, a packing that is as strict as the space's own check."""
    kinds = _NUMBER_TYPES.get(space.dtype.kind, ())
    if not kinds or space.dtype.char not in "?bBhHiIlLqQfd":
        return {}
    # In standard sizes struct refuses a float that overflows; in native ones it does not.
    pack = struct.Struct(("=" if space.dtype.kind == "f" else "") + space.dtype.char).pack
    return dict.fromkeys((*kinds, space.dtype.type), pack)


class Packer:
    """Checks one step of plain arrays and numbers, and packs it into a payload, in a few microseconds."""

    def __init__(self, layout: Layout, leading: tuple[int, ...]) -> None:
        self._split = None if all(len(path) == 1 for path in layout.leaves) else layout.space.split
        self._fields = [
            (
                path if self._split else path[0],
                leading + space.shape,
                space.dtype,
                {} if leading + space.shape else _for_numbers(space),
                partial(_checked, space, leading),
            )
            for path, space in layout.leaves.items()
        ]

    def pack(self, row: dict[Any, Any]) -> bytes | None:
        """None for a bad row; the slow way then says what is wrong with it."""
        parts = []
        array = np.ndarray
        try:
            if self._split:
                row = self._split(row)
            for key, shape, dtype, for_numbers, checked in self._fields:
                value = row[key]
                if type(value) is not array:
                    parts.append(for_numbers.get(type(value), checked)(value))
                elif value.dtype is dtype and value.shape == shape:
                    parts.append(value.tobytes())
                else:
                    parts.append(checked(value))
        except _REFUSALS:
            return None
        return b"".join(parts) if len(parts) == len(row) else None

    def plain_arrays(self, row: dict[Any, Any]) -> list[Host] | None:
        """The arrays of a large step, which need not be packed. None if any of them needs a cast or a closer look."""
        arrays = []
        try:
            if self._split:
                row = self._split(row)
            for key, shape, dtype, _, _ in self._fields:
                array = to_host(row[key])
                if array.dtype != dtype or array.shape != shape:
                    return None
                arrays.append(np.ascontiguousarray(array))
        except _REFUSALS:
            return None
        return arrays if len(arrays) == len(row) else None
