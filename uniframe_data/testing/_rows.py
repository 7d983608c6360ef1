"""Trees of numpy arrays as the model that the suites compare with."""

from typing import Any

import numpy as np
import pytest

from uniframe_interface import ComputeBackend, get_backend
from uniframe_interface.arrays import Tree, map_tree, tree_leaves
from uniframe_interface.backends import to_host

BACKENDS = ("numpy", "torch", "jax")


def installed_backend(name: str) -> ComputeBackend:
    """Skips the test if the framework is not installed."""
    pytest.importorskip(name)
    return get_backend(name)


def take(rows: Tree, index: Any) -> Tree:
    return map_tree(lambda array: array[index], rows)


def count_rows(rows: Tree) -> int:
    return len(tree_leaves(rows)[0])


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.hasobject


def as_in_backend(rows: Tree, backend: ComputeBackend) -> Tree:
    """Numpy rows in the dtypes that `backend` gives, since jax without x64 narrows them.

    Raises an OverflowError for an integer that does not fit, which a read must refuse too.
    """

    def narrowed(value: Any) -> Any:
        if _holds_arrays(value):
            return np.fromiter(map(narrowed, value.flat), object).reshape(value.shape)
        if not isinstance(value, np.ndarray | np.generic):
            return value
        with np.errstate(over="ignore"):
            result = value.astype(backend.dtype(value.dtype))
        if value.dtype.kind in "iu" and (result != value).any():
            raise OverflowError(f"{result.dtype} cannot hold the values")
        return result

    return map_tree(narrowed, rows) if backend.name == "jax" else rows


def assert_same(got: Tree, expected: Tree, where: str = "rows", tolerance: float = 0) -> None:
    """Checks the structure, shapes, dtypes and values. `got` may be of any framework."""
    if isinstance(expected, dict):
        assert isinstance(got, dict) and set(got) == set(expected), f"{where}: other keys than {list(expected)}"
        for key in expected:
            assert_same(got[key], expected[key], f"{where}/{key}", tolerance)
    elif isinstance(expected, tuple):
        assert isinstance(got, tuple) and len(got) == len(expected), f"{where}: not a tuple of {len(expected)}"
        for position, part in enumerate(expected):
            assert_same(got[position], part, f"{where}/{position}", tolerance)
    elif hasattr(expected, "dtype"):
        _assert_same_arrays(to_host(got), to_host(expected), where, tolerance)
    else:
        assert type(got) is type(expected) and got == expected, where


def _assert_same_arrays(got: Any, expected: Any, where: str, tolerance: float) -> None:
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), f"{where}: another shape or dtype"
    if expected.dtype.hasobject:
        for ours, theirs in zip(got.flat, expected.flat, strict=True):
            assert_same(ours, theirs, where, tolerance)
    elif tolerance:
        np.testing.assert_allclose(got.astype(float), expected.astype(float), 0, tolerance, err_msg=where)
    elif got.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(got, expected, where)


def assert_in_backend(rows: Tree, backend: ComputeBackend) -> None:
    """Checks that every array of numbers is one of this framework."""
    for value in tree_leaves(rows):
        if hasattr(value, "dtype") and not _holds_arrays(value):
            assert backend.owns(value), f"a {type(value).__name__} is no array of {backend.name}"


def overwrite(rows: Tree) -> None:
    """Changes in place all that can be changed, as the owner of these arrays may."""
    for value in tree_leaves(rows):
        if _holds_arrays(value):
            for item in value.flat:
                overwrite(item)
        if isinstance(value, list):
            value.clear()
        elif hasattr(value, "dtype") and not isinstance(value, np.generic):
            array = to_host(value)
            if array.flags.writeable:
                array[...] = 1 if array.dtype.hasobject else array != 1
