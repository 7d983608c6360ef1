"""Finds the backend for a name or for an array. A framework is imported only when it is named."""

import copyreg
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Host
from ._base import ComputeBackend
from ._foreign import is_jax_array, is_torch_tensor
from ._numpy import NumpyBackend

NUMPY = NumpyBackend()


def get_backend(backend: str | ComputeBackend = "numpy", device: Any = None) -> ComputeBackend:
    """Gives the backend of a framework on a device. The framework is imported only now.

    Args:
        backend: "numpy", "torch" or "jax", or a ComputeBackend.
        device: A name such as "cuda:1", or the framework's own object. For jax it may be a NamedSharding, over which
            arrays are then split.

    Returns:
        The backend.

    Raises:
        ValueError: If the framework is unknown, or cannot use the device.
        ImportError: If the framework is not installed.

    Examples:
        >>> ui.get_backend("torch").convert({"reward": np.ones(2, np.float32)})
        {'reward': tensor([1., 1.])}
    """
    if isinstance(backend, ComputeBackend):
        if device is not None:
            raise ValueError("a ComputeBackend has its device already; name the backend to choose another device")
        return backend
    if backend == "numpy":
        if device is not None and str(device) != "cpu":
            raise ValueError(f"numpy has no device {device!r}; use the torch or jax backend")
        return NUMPY
    if backend not in ("torch", "jax"):
        raise ValueError(f"unknown backend {backend!r}; choose 'numpy', 'torch' or 'jax', or pass a ComputeBackend")
    try:
        return _load(backend, device)
    except ModuleNotFoundError as error:
        if error.name != backend:
            raise
        raise ModuleNotFoundError(f"the {backend} backend needs `pip install {backend}`", name=backend) from None


def _pickle_by_name(backend: ComputeBackend) -> tuple[Any, ...]:
    """A built-in backend holds devices and compiled functions, so another process looks it up anew."""
    return get_backend, (backend.name, backend.device_name)


copyreg.pickle(NumpyBackend, _pickle_by_name)


@functools.cache
def _load(name: str, device: Any) -> ComputeBackend:
    backend: ComputeBackend
    if name == "torch":
        from ._torch import TorchBackend

        backend = TorchBackend(device)
    elif type(device).__name__ == "NamedSharding":
        from ._jax_sharded import ShardedJaxBackend

        copyreg.pickle(ShardedJaxBackend, lambda sharded: (_load_sharded, sharded.description()))
        return ShardedJaxBackend(device, _load("jax", None))
    else:
        from ._jax import JaxBackend

        backend = JaxBackend(device)
    copyreg.pickle(type(backend), _pickle_by_name)
    return backend


def _load_sharded(*description: Any) -> Any:
    from ._jax_sharded import named_sharding

    return _load("jax", named_sharding(*description))


def framework_of(value: Any) -> ComputeBackend | None:
    """The built-in backend, on the right device, that owns `value`; None if it is no array of theirs."""
    if isinstance(value, np.ndarray | np.generic):
        return NUMPY
    if is_torch_tensor(value):
        return _load("torch", value.device)
    if is_jax_array(value):
        # Traced and sharded arrays have no single device.
        device = getattr(value, "device", None)
        return _load("jax", device if isinstance(device, sys.modules["jax"].Device) else None)
    return None


def warn_if_traced(what: str, stacklevel: int = 2) -> None:
    """Warns if jax is compiling the caller, since `what` then happens once, and its rows become constants."""
    if sys.modules.get("jax") and _jax_staging_check()():
        warnings.warn(
            f"{what} inside a function that jax traces (jit, scan and the like) happens only once, so every call of "
            "the function gets the same rows; read the rows outside it, and pass them as an argument",
            stacklevel=stacklevel + 1,
        )


@functools.cache
def _jax_staging_check() -> Callable[[], bool]:
    from ._jax import is_staging

    return is_staging


def framework_rank() -> tuple[int, int] | None:
    """This process's rank and the world size, if a framework that is already imported runs on several processes."""
    found = []
    if sys.modules.get("torch"):
        from ._torch import process_rank as torch_rank

        found.append(torch_rank)
    if sys.modules.get("jax"):
        from ._jax import process_rank as jax_rank

        found.append(jax_rank)
    for process_rank in found:
        rank_and_size = process_rank()
        if rank_and_size is not None and rank_and_size[1] > 1:
            return rank_and_size
    return None


def current_gpu() -> int | None:
    """The CUDA device that this thread has in torch, if the program has started CUDA there."""
    if not sys.modules.get("torch"):
        return None
    from ._torch import current_gpu as torch_gpu

    return torch_gpu()


def backend_of(value: Any) -> ComputeBackend:
    """The backend that owns `value`, or numpy for a number, a list or anything else."""
    return framework_of(value) or NUMPY


def to_host(value: Any) -> Host:
    """Any array, number or nested list as a numpy array."""
    return value if type(value) is np.ndarray else backend_of(value).to_numpy(value)
