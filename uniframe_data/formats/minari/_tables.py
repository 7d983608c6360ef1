"""Episodes as Arrow or parquet tables. Each has T+1 rows, of which the last pads actions, rewards and flags."""

import functools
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
from ...storages import ImageStorage, Storage
from ...storages._image import picture_space
from ...storages._pieces import PieceBlobs, PieceColumn
from ...storages.arrow import _convert as convert
from ...storages.arrow._file import opened
from .._groups import Group, Medium
from . import METADATA

_PADDED = ("actions", "rewards", "terminations", "truncations")


class _Field(NamedTuple):
    file: SourceFile
    path: KeyPath
    shape: tuple[int, ...]
    type: Any


def _leaves(fields: Any, prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*prefix, field.name))
        else:
            yield (*prefix, field.name), field


def _row_shape(field: Any, declared: LeafSpace | None) -> tuple[int, ...]:
    """Arrays are stored flat."""
    if declared is not None:
        return declared.shape
    if b"shape" in (field.metadata or {}):
        return tuple(int(size) for size in field.metadata[b"shape"].split(b",") if size.isdigit())
    return (field.type.list_size,) if pa.types.is_fixed_size_list(field.type) else ()


def scan(folder: Path, declared: Mapping[KeyPath, LeafSpace]) -> Group:
    if len(paths := walk(folder, ".arrow", ".parquet")) != 1:
        raise MissingFileError(f"has {len(paths)} tables, where an episode has one", folder)
    with opened(file := SourceFile.at(paths[0])) as table:
        group, rows = Group(file, folder.name), sum(table.group_lengths)
        for path, field in _leaves(table.schema):
            shape = (max(0, rows - (path[0] in _PADDED)), *_row_shape(field, declared.get(path)))
            group.arrays[path] = _Field(file, path, shape, field.type)
    group.length = max(0, rows - 1)
    group.metadata = read_json(folder / METADATA) if (folder / METADATA).exists() else {}
    return group


def _whole(field: _Field) -> Any:
    with opened(field.file) as table:
        array = convert.bare(table.read([field.path[0]]).column(0))
    for name in field.path[1:]:
        array = array.field(name)
    return array


def _load(fields: Sequence[_Field], space: LeafSpace | None, number: int, rows: Rows) -> Any:
    field = fields[number]
    array = UNPACKED.get((field.file, field.path), lambda: _whole(field)).take(rows)
    try:
        return array.to_pylist() if space is None else convert.to_numpy(array, space)
    except ValueError as error:
        raise CorruptDataError(str(error), field.file.path, path_text(field.path)) from None


def _column(fields: Sequence[_Field], lengths: Sequence[int], start: int) -> Storage:
    first = fields[0]
    if convert.is_encoded(first.type):
        blobs = PieceBlobs(lengths, functools.partial(_load, fields, None), [f.file.path for f in fields], start)
        return ImageStorage(blobs, picture_space(first.shape[1:], np.uint8) if first.shape[1:] else None)
    dtypes: list[Any] = [convert.element_type(kind)[1] for kind in {field.type for field in fields}]
    if any(dtype is None for dtype in dtypes):
        raise UnknownFormatError(f"it has the type {first.type}, which is not an array", first.file.path)
    dtype = np.result_type(*dtypes)
    space = TextSpace() if dtype.hasobject else BoxSpace(None, None, first.shape[1:], dtype)
    return PieceColumn(space, lengths, functools.partial(_load, fields, space), start)


def _describe(file: SourceFile, name: str, constants: Sequence[KeyPath]) -> dict[str, Any]:
    return {"name": name}


MEDIUM = Medium(_column, _describe)
