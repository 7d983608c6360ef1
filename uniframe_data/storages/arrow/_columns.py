"""Each column of a table as a storage."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from uniframe_interface._buffers import empty
from uniframe_interface._dtypes import Host, object_array
from uniframe_interface.backends._lookup import NUMPY
from uniframe_interface.spaces._base import LeafSpace

from ..._errors import CorruptDataError, UnknownFormatError
from ..._rows import Rows
from ...files._source import SourceFile, inside
from .._base import Storage
from .._image import ImageStorage
from . import _convert as convert
from ._file import opened
from ._table import Footer, Table


class ArrowColumn(Storage):
    """Numbers, lists of numbers, or text."""

    space: LeafSpace

    def __init__(self, table: Table, name: str, space: LeafSpace) -> None:
        self.space, self._table, self._name = space, table, name
        self._is_resident = not hasattr(space, "element") and table.keep_resident(name, space)

    def __len__(self) -> int:
        return len(self._table)

    def read(self, rows: Rows) -> Host:
        if self._is_resident:
            return NUMPY._take(self._table.resident(self._name), rows)
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        for file, positions, array in self._table.take(self._name, rows):
            try:
                values = convert.to_numpy(array, self.space)
            except ValueError as error:
                raise CorruptDataError(str(error), file.path, self._name) from None
            out[positions] = object_array(map(np.array, values)) if hasattr(self.space, "element") else values
        return out


class ArrowBlobs:
    """Encoded files: their bytes, or failing that their paths below `root`."""

    def __init__(self, table: Table, name: str, root: Path) -> None:
        self._table, self._name, self._root = table, name, root

    def __len__(self) -> int:
        return len(self._table)

    def origin(self, row: int) -> str:
        return self._table.file_of(row).path

    def fetch(self, rows: Rows) -> list[Any]:
        found: list[Any] = [None] * len(rows)
        for file, positions, array in self._table.take(self._name, rows):
            for position, item in zip(positions.tolist(), array.to_pylist(), strict=True):
                if isinstance(item, dict):
                    path = item["path"]
                    item = item["bytes"] or (path and SourceFile.at(inside(self._root, path, Path(file.path))).read())
                if not item:
                    raise CorruptDataError(f"row {rows[position]} holds no picture", file.path, self._name)
                found[position] = item
        return found


def column_space(footers: Sequence[Footer], name: str) -> LeafSpace:
    """The space of a column that all these files have. Lists of unequal length give a ragged one."""
    first = next((footer for footer in footers if sum(footer.group_lengths)), footers[0])
    depth, dtype = convert.element_type(first.types[name])
    if dtype is None:
        raise UnknownFormatError(f"has the type {first.types[name]}, which is not an array", first.file.path, name)
    for footer in footers:
        if footer.types[name] != first.types[name]:
            other_depth, other = convert.element_type(footer.types[name])
            if other is None or other_depth != depth or other.kind != dtype.kind:
                cause = f"has the type {footer.types[name]}, but {first.types[name]} in {first.file.path}"
                raise CorruptDataError(cause, footer.file.path, name)
            dtype = np.promote_types(dtype, other)
    shape = (0,) * depth
    if depth and sum(first.group_lengths):
        with opened(first.file) as handle:
            shape = convert.first_shape(handle.first_row(name))
    # A footer counts an empty or null list as one value.
    size = max(1, math.prod(shape))
    uniform = all(footer.value_counts.get(name) in (None, sum(footer.group_lengths) * size) for footer in footers)
    fixed = pa.types.is_fixed_size_list(convert.bare_type(first.types[name]))
    return convert.column_space(shape, dtype, not depth or uniform or fixed)


def open_column(table: Table, footers: Sequence[Footer], name: str, root: Path) -> Storage:
    if convert.is_encoded(footers[0].types[name]):
        return ImageStorage(ArrowBlobs(table, name, root))
    return ArrowColumn(table, name, column_space(footers, name))
