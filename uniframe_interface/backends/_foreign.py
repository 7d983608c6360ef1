"""Recognises the arrays of torch and jax and reads them, without importing a framework that is not in use."""

import functools
import sys
from typing import Any

import numpy as np

from ..arrays import Array, DType, Host, as_dtype, is_extended


def is_torch_tensor(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_jax_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


@functools.cache
def _extended_dtype(torch_dtype: Any) -> DType | None:
    dtype = as_dtype(torch_dtype)
    return dtype if is_extended(dtype) else None


def tensor_to_numpy(tensor: Array) -> Host:
    """A torch tensor on the host, even if numpy itself lacks its dtype, as with bfloat16."""
    dtype = _extended_dtype(tensor.dtype)
    if dtype is None:
        return tensor.numpy(force=True)
    same_size_integer = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
    return tensor.detach().view(same_size_integer).numpy(force=True).view(dtype)


def foreign_to_numpy(value: Any) -> Host | None:
    """A torch or jax array, or a numpy scalar, as a numpy array. None for anything else."""
    if is_torch_tensor(value):
        return tensor_to_numpy(value)
    if is_jax_array(value) or isinstance(value, np.generic):
        return np.asarray(value)
    return None
