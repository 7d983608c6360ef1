"""Arrow arrays as numpy arrays, with no loop over rows for numbers. Faults are ValueErrors."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uniframe_interface import BoxSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import DType, Host, cast_exactly, object_array
from uniframe_interface.spaces import LeafSpace

_NUMPY_NAMES = {"halffloat": "float16", "float": "float32"}  # Not to_pandas_dtype(), which may need pandas.
_TEXT_NAMES = ("string", "large_string", "string_view")  # By name, since pyarrow 15 lacks the last.
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def bare_type(kind: Any) -> Any:
    """The type under an extension or a dictionary encoding."""
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def bare(array: Any) -> Any:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    array = getattr(array, "storage", array)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def is_encoded(kind: Any) -> bool:
    """Whether each row is a file's bytes, alone or beside its path as Hugging Face stores pictures."""
    if pa.types.is_struct(kind):
        return {field.name for field in kind} == {"bytes", "path"}
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def element_type(kind: Any) -> tuple[int, DType | None]:
    """How many levels of lists there are, and the dtype inside them: object for text, None if there is none."""
    depth = 0
    kind = bare_type(kind)
    while isinstance(kind, _LIST_TYPES):
        depth += 1
        kind = bare_type(kind.value_type)
    name = str(kind)
    if name in _TEXT_NAMES:
        return depth, np.dtype(object)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return depth, np.dtype(_NUMPY_NAMES.get(name, name))
    return depth, None


def _unnest(array: Any) -> tuple[Host, Any]:
    """The length of each list, and their entries end to end."""
    array = _complete(array)
    return pc.list_value_length(array).to_numpy(zero_copy_only=False), array.flatten()


def _complete(array: Any) -> Any:
    array = bare(array)
    if array.null_count:
        raise ValueError(f"has {array.null_count} missing (null) values")
    return array


def first_shape(array: Any) -> tuple[int, ...]:
    shape = []
    array = bare(array)
    while isinstance(array.type, _LIST_TYPES):
        array = bare(array.slice(0, 1).flatten())
        shape.append(len(array))
    return tuple(shape)


def longest_shape(array: Any) -> tuple[int, ...]:
    """The length of the longest list at each level."""
    shape = []
    array = bare(array)
    while isinstance(array.type, _LIST_TYPES):
        shape.append(pc.max(pc.list_value_length(array)).as_py() or 0)
        array = bare(array.flatten())
    return tuple(shape)


def null_count(array: Any) -> int:
    """The nulls at all levels of lists."""
    array = bare(array)
    return array.null_count + (null_count(array.flatten()) if isinstance(array.type, _LIST_TYPES) else 0)


def fits_json(kind: Any) -> bool:
    """Whether a type is made only of numbers, text, lists, structs and maps."""
    kind = bare_type(kind)
    if pa.types.is_nested(kind):
        return all(fits_json(kind.field(position).type) for position in range(kind.num_fields))
    return pa.types.is_null(kind) or element_type(kind)[1] is not None


def column_space(shape: tuple[int, ...], dtype: DType, uniform: bool) -> LeafSpace:
    if dtype.hasobject:
        return TextSpace(shape)
    return BoxSpace(None, None, shape, dtype) if uniform else RaggedSpace(BoxSpace(None, None, shape[1:], dtype))


def to_numpy(array: Any, space: LeafSpace) -> Host:
    """The rows of an array. The result may share its memory."""
    count = len(array)
    if isinstance(space, RaggedSpace):
        lengths, entries = _unnest(array)
        return object_array(np.split(to_numpy(entries, space.element), np.cumsum(lengths))[:count])
    while isinstance(bare_type(array.type), _LIST_TYPES):
        lengths, array = _unnest(array)
        if len(lengths) and (lengths != lengths[0]).any():
            raise ValueError(f"has lists of {lengths.min()} to {lengths.max()} values, expected shape {space.shape}")
    if len(array) != count * math.prod(space.shape):
        raise ValueError(f"has {len(array)} values in {count} rows, expected shape {space.shape}")
    values = _complete(array).to_numpy(zero_copy_only=False)
    return (values if space.dtype.hasobject else cast_exactly(values, space.dtype)).reshape(count, *space.shape)


def to_numpy_with_nan(array: Any, space: LeafSpace) -> Host:
    """As `to_numpy`, but in a space of floats a null, or a whole row that is null, is NaN."""
    if space.dtype.kind != "f" or not null_count(array):
        return to_numpy(array, space)
    array = bare(array)
    is_there = array.is_valid().to_numpy(zero_copy_only=False)
    entries = array.drop_null()
    while isinstance(bare_type(entries.type), _LIST_TYPES):
        lengths, entries = _unnest(entries)
        if (lengths != lengths[:1]).any():
            raise ValueError(f"has lists of {lengths.min()} to {lengths.max()} values, expected shape {space.shape}")
    values = np.full((len(array), *space.shape), np.nan, space.dtype)
    values[is_there] = bare(entries).to_numpy(zero_copy_only=False).reshape(is_there.sum(), *space.shape)
    return values
