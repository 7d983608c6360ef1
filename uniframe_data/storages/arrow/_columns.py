"""Each column of a table as a storage."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from uniframe_interface import BoxSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import DType, Host, empty, object_array
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, Rows, UnknownFormatError
from ...files import SourceFile, inside
from .._base import Storage
from .._image import ImageStorage
from . import _convert as convert
from ._file import opened
from ._layout import Footer
from ._table import Table

_SAMPLE_ROWS = 256
_SAMPLE_VALUES = 1 << 16


class ArrowColumn(Storage):
    """Numbers, lists of numbers, or text. In a column of floats, a null reads as NaN."""

    space: LeafSpace

    def __init__(self, table: Table, name: str, space: LeafSpace) -> None:
        self.space = space
        self._table = table
        self._name = name
        self._is_small = not isinstance(space, RaggedSpace) and table.small_columns.add(name, space)

    def __len__(self) -> int:
        return len(self._table)

    def read(self, rows: Rows) -> Host:
        if self._is_small:
            return self._table.small_columns.read(self._name, rows)
        out = empty((len(rows), *self.space.shape), self.space.dtype)
        for file, positions, array in self._table.take(self._name, rows):
            try:
                values = convert.to_numpy_with_nan(array, self.space)
            except ValueError as error:
                raise CorruptDataError(str(error), file.path, self._name) from None
            out[positions] = object_array(map(np.array, values)) if isinstance(self.space, RaggedSpace) else values
        return out


class _ItemColumn(Storage):
    """A column whose rows are converted one by one."""

    def __init__(self, table: Table, name: str, space: LeafSpace, convert_item: Callable[[Any], Any]) -> None:
        self.space = space
        self._table = table
        self._name = name
        self._convert_item = convert_item

    def __len__(self) -> int:
        return len(self._table)

    def read(self, rows: Rows) -> Host:
        out = np.empty(len(rows), object)
        for _, positions, array in self._table.take(self._name, rows):
            out[positions] = object_array(map(self._convert_item, array.to_pylist()))
        return out


def _as_json(item: Any) -> str:
    return json.dumps(item, ensure_ascii=False)


def _as_byte_array(item: bytes) -> Host:
    return np.frombuffer(item, np.uint8).copy()


class ArrowBlobs:
    """Encoded files: their bytes, or failing that their paths below `root`."""

    def __init__(self, table: Table, name: str, root: Path) -> None:
        self._table = table
        self._name = name
        self._root = root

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


def _common_type(footers: Sequence[Footer], name: str) -> tuple[int, DType | None]:
    """The levels of lists and the dtype that hold the column of every file."""
    first = footers[0]
    depth, dtype = convert.element_type(first.types[name])
    for footer in footers:
        if footer.types[name] == first.types[name]:
            continue
        other_depth, other = convert.element_type(footer.types[name])
        if dtype is None and other is None:
            continue
        if dtype is None or other is None or other_depth != depth or other.hasobject != dtype.hasobject:
            cause = f"has the type {footer.types[name]}, but {first.types[name]} in {first.file.path}"
            raise UnknownFormatError(cause, footer.file.path, name)
        dtype = np.promote_types(dtype, other)
    return depth, dtype


def _sample(footer: Footer, name: str) -> Any:
    """The first rows of a column of lists."""
    rows = sum(footer.group_lengths)
    values_per_row = footer.value_counts.get(name, rows) // rows + 1
    with opened(footer.file) as handle:
        return handle.first_rows(name, min(_SAMPLE_ROWS, _SAMPLE_VALUES // values_per_row + 1))


def _fits(arrays: Sequence[Any], space: LeafSpace) -> bool:
    try:
        for array in arrays:
            convert.to_numpy_with_nan(array, space)
    except ValueError:
        return False
    return True


def _tensor_shape(footers: Sequence[Footer], name: str) -> tuple[int, ...] | None:
    """The shape of a column of Arrow's tensor type, whose rows are stored flat."""
    kind = footers[0].types[name]
    if not isinstance(kind, pa.FixedShapeTensorType):
        return None
    for footer in footers:
        if footer.types[name] != kind:
            cause = f"has the type {footer.types[name]}, but {kind} in {footers[0].file.path}"
            raise UnknownFormatError(cause, footer.file.path, name)
    if kind.permutation and kind.permutation != sorted(kind.permutation):
        raise UnknownFormatError(f"has the type {kind}, whose axes are permuted", footers[0].file.path, name)
    return tuple(kind.shape)


def _array_space(table: Table, name: str, depth: int, dtype: DType, note: Callable[[str], None]) -> LeafSpace | None:
    """The space of a column of numbers or text, ragged if its lists differ in length. None if no array holds it."""
    footers = [footer for footer in table.footers if sum(footer.group_lengths)]
    if not footers or not (depth or table.may_have_nulls(name)):
        return convert.column_space((0,) * depth, dtype, True)
    # The footers and a sample tell the shape, unless they count nulls, which may also be empty lists.
    is_sampled = not table.may_have_nulls(name)
    arrays = [_sample(footers[0], name)] if is_sampled else [array for _, array in table.whole(name)]
    shapes = (convert.longest_shape(array) for array in arrays)
    shape = max(shapes, key=math.prod)
    shape = _tensor_shape(footers, name) or shape
    size = max(1, math.prod(shape))
    is_fixed = pa.types.is_fixed_size_list(convert.bare_type(footers[0].types[name])) and depth == 1
    is_fixed = is_fixed and all(footer.types[name] == footers[0].types[name] for footer in footers)
    counts_agree = all(footer.value_counts.get(name) in (None, sum(footer.group_lengths) * size) for footer in footers)
    uniform = convert.column_space(shape, dtype, True)
    if (is_fixed or counts_agree or not is_sampled) and _fits(arrays, uniform):
        nulls = sum(map(convert.null_count, arrays))
        if nulls:
            note(f"{name!r} has {nulls} missing (null) values, which read as NaN")
        return uniform
    if depth and not dtype.hasobject:
        ragged = convert.column_space(shape, dtype, False)
        return ragged if _fits(arrays, ragged) else None
    return None


def _encoded_column(table: Table, name: str, root: Path, holds_pictures: bool) -> Storage:
    for file, array in table.whole(name) if table.may_have_nulls(name) else ():
        array = convert.bare(array)
        is_absent = array.is_null().to_numpy(zero_copy_only=False)
        if pa.types.is_struct(array.type):
            lacks = [field.is_null().to_numpy(zero_copy_only=False) for field in array.flatten()]
            is_absent = np.all(lacks, 0)
        if is_absent.any():
            raise UnknownFormatError(f"has {is_absent.sum()} missing (null) values", file.path, name)
    try:
        return ImageStorage(ArrowBlobs(table, name, root))
    except CorruptDataError as error:
        if holds_pictures:
            raise
        if any(pa.types.is_struct(footer.types[name]) for footer in table.footers):
            raise UnknownFormatError("holds files that are no pictures", error.path, name) from None
    return _ItemColumn(table, name, RaggedSpace(BoxSpace(None, None, (), np.uint8)), _as_byte_array)


def open_column(table: Table, name: str, root: Path, note: Callable[[str], None], is_picture: bool = False) -> Storage:
    """A column as arrays, pictures, bytes, or else JSON text. One that is none of them is an UnknownFormatError.

    `is_picture` says that it is declared to hold pictures. `note` is told what the user should know.
    """
    first = table.footers[0]
    kind = first.types[name]
    for footer in table.footers:
        if name in footer.repeated_names:
            raise UnknownFormatError("is the name of several columns", footer.file.path, name)
    if all(convert.is_encoded(footer.types[name]) for footer in table.footers):
        return _encoded_column(table, name, root, is_picture)
    depth, dtype = _common_type(table.footers, name)
    if dtype is not None:
        space = _array_space(table, name, depth, dtype, note)
        if space is not None:
            return ArrowColumn(table, name, space)
        if not depth:
            raise UnknownFormatError("has missing (null) values, which its type cannot hold", first.file.path, name)
        if not dtype.hasobject:
            raise UnknownFormatError("has nulls or uneven lists, which no array can hold", first.file.path, name)
    if pa.types.is_null(kind) or not all(convert.fits_json(footer.types[name]) for footer in table.footers):
        raise UnknownFormatError(f"has the type {kind}, which is not an array", first.file.path, name)
    return _ItemColumn(table, name, TextSpace(), _as_json)
