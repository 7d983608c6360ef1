"""Episodes as Arrow or parquet tables. Each has T+1 rows, of which the last pads actions, rewards and flags."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface.arrays import KeyPath, path_text
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, MissingFileError, Rows, UnknownFormatError
from ...files import UNPACKED, SourceFile, read_json, walk
from ...storages import ImageStorage, PieceBlobs, PieceStorage, Storage
from ...storages.arrow import tables
from .._groups import Group, Medium
from ._folder import METADATA

_PADDED = ("actions", "rewards", "terminations", "truncations")


class _Field(NamedTuple):
    """One column of an episode's table, or one field of a struct column. `shape` begins with its rows."""

    file: SourceFile
    path: KeyPath
    shape: tuple[int, ...]
    type: Any
    is_mapped: bool


def _leaves(fields: Any, prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*prefix, field.name))
        else:
            yield (*prefix, field.name), field


def _row_shape(field: Any, declared: LeafSpace | None) -> tuple[int, ...]:
    """Arrays are stored flat. A stated shape counts only if it has as many values as a row."""
    stated = None if declared is None else declared.shape
    if stated is None and b"shape" in (field.metadata or {}):
        stated = tuple(int(size) for size in field.metadata[b"shape"].split(b",") if size.isdigit())
    if tables.is_encoded(field.type):
        return stated or ()
    if not pa.types.is_fixed_size_list(field.type):
        return ()
    return stated if stated is not None and math.prod(stated) == field.type.list_size else (field.type.list_size,)


def _leaf_of(table: Any, path: KeyPath) -> Any:
    array = tables.bare(table.column(path[0]))
    for name in path[1:]:
        array = array.flatten()[array.type.get_field_index(name)]  # Unlike `field`, this keeps the struct's nulls.
    return array


def _measured_shape(array: Any, file: SourceFile) -> tuple[int, ...]:
    """The shape of a row that was written from Python values, which may be None or lists of any length."""
    _, dtype = tables.element_type(array.type)
    if dtype is None:
        return ()
    shape = tables.first_shape(array)
    try:
        tables.to_numpy(array, tables.column_space(shape, dtype, uniform=True))
    except ValueError as error:
        raise UnknownFormatError(f"it {error}", file.path) from None
    return shape


def scan(folder: Path, declared: Mapping[KeyPath, LeafSpace]) -> Group:
    paths = walk(folder, ".arrow", ".parquet")
    if len(paths) != 1:
        raise MissingFileError(f"has {len(paths)} tables, where an episode has one", folder)
    file = SourceFile.at(paths[0])
    group = Group(file, folder.name)
    with tables.opened(file) as table:
        read_column = functools.cache(lambda name: table.read([name]))
        rows = sum(table.group_lengths)
        group.length = max(0, rows - 1)
        for path, field in _leaves(table.schema):
            count = group.length if path[0] in _PADDED else rows
            row_shape = _row_shape(field, declared.get(path))
            is_regular = pa.types.is_fixed_size_list(field.type) or tables.is_encoded(field.type)
            if not is_regular and (path[0] == "infos" or tables.element_type(field.type)[0]):
                try:
                    row_shape = _measured_shape(_leaf_of(read_column(path[0]), path)[:count], file)
                except UnknownFormatError as error:
                    group.faults[path] = error
            group.arrays[path] = _Field(file, path, (count, *row_shape), field.type, table.is_mapped)
    group.metadata = read_json(folder / METADATA) if (folder / METADATA).exists() else {}
    return group


def _whole(field: _Field) -> Any:
    with tables.opened(field.file) as table:
        return _leaf_of(table.read([field.path[0]]), field.path)


def _take(field: _Field, rows: Rows) -> Any:
    whole = UNPACKED.get((field.file, field.path), lambda: _whole(field))
    if not field.is_mapped:
        return whole.take(rows)
    field.file.check()  # Touching a page that the file has lost would kill the process.
    array = whole.take(rows)
    field.file.check()
    return array


def _load(fields: Sequence[_Field], space: LeafSpace | None, number: int, rows: Rows) -> Any:
    field = fields[number]
    array = _take(field, rows)
    try:
        return array.to_pylist() if space is None else tables.to_numpy(array, space)
    except ValueError as error:
        raise CorruptDataError(str(error), field.file.path, path_text(field.path)) from None


def _column(fields: Sequence[_Field], lengths: Sequence[int], start: int) -> Storage:
    first = fields[0]
    if tables.is_encoded(first.type):
        blobs = PieceBlobs(lengths, functools.partial(_load, fields, None), [f.file.path for f in fields], start)
        return ImageStorage(blobs)
    dtypes: list[Any] = [tables.element_type(kind)[1] for kind in {field.type for field in fields}]
    if any(dtype is None for dtype in dtypes):
        raise UnknownFormatError(f"it has the type {first.type}, which is not an array", first.file.path)
    if len({field.shape[1:] for field in fields}) > 1 or len({dtype.hasobject for dtype in dtypes}) > 1:
        raise UnknownFormatError("its shape or its type differs between episodes", first.file.path)
    dtype = np.result_type(*dtypes)
    space = TextSpace(first.shape[1:]) if dtype.hasobject else BoxSpace(None, None, first.shape[1:], dtype)
    return PieceStorage(space, lengths, functools.partial(_load, fields, space), start)


def _describe(file: SourceFile, name: str, constants: Sequence[KeyPath]) -> dict[str, Any]:
    return {"name": name}


MEDIUM = Medium(_column, _describe)
