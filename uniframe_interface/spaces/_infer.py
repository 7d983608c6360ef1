"""The space of an example."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import KeyPath, Tree, as_dict, as_dtype, describe_key, is_numeric
from ..backends import framework_of, to_host
from ._base import Space
from ._composite import DictSpace, TupleSpace
from ._numeric import BoxSpace
from ._variable import RaggedSpace, TextSpace


def infer_space(example: Tree, batched: bool = False) -> Space:
    """Works out the space of a row from an example. Nothing is guessed to be a picture or a category.

    Args:
        example: One row: an array of any framework, a number, a text, or nested dicts and tuples of them.
        batched: Whether the example is several rows, stacked on axis 0.

    Returns:
        The space of one row. Numbers give a BoxSpace over the whole range of their dtype.

    Raises:
        ValueError: If `batched` is true and a leaf has no axis.

    Examples:
        >>> ui.infer_space({"obs": np.zeros((10, 4), np.float32)}, batched=True)["obs"].shape
        (4,)
    """
    return infer_at(example, int(batched), ())


def infer_at(value: Tree, skip: int, path: KeyPath) -> Space:
    """`infer_space` without the first `skip` axes, for the part of a row at `path`, which errors name."""
    if isinstance(value, Mapping):
        return DictSpace({name: infer_at(child, skip, (*path, str(name))) for name, child in as_dict(value).items()})
    if isinstance(value, tuple):
        return TupleSpace(infer_at(child, skip, (*path, str(position))) for position, child in enumerate(value))
    array = as_array(value)
    if array.ndim < skip:
        raise ValueError(f"{describe_key(path)} is a single value, not rows stacked on axis 0")
    shape = tuple(array.shape[skip:])
    dtype = as_dtype(array.dtype)
    if is_numeric(dtype):
        return BoxSpace(None, None, shape, dtype)
    if dtype.kind in "UT" or (dtype.kind == "O" and all(isinstance(item, str) for item in array.flat)):
        return TextSpace(shape)
    if dtype.kind == "O" and all(framework_of(item) and item.ndim for item in array.flat):
        elements = {(tuple(item.shape[1:]), as_dtype(item.dtype)) for item in array.flat}
        if len(elements) == 1:
            return RaggedSpace(BoxSpace(None, None, *elements.pop()), shape)
    raise TypeError(
        f"{describe_key(path)} holds {value!r:.60}; expected numbers, text, or arrays that differ only in length"
    )


def as_array(value: Any) -> Any:
    """An array of any framework as it is, and anything else as a numpy array that changes no entry."""
    if framework_of(value) is not None:
        return value
    try:
        array = np.asarray(value)
    except ValueError:  # A list of rows that differ in length.
        return np.fromiter(map(to_host, value), object)
    return np.array(value, object) if array.dtype.kind == "U" else array
