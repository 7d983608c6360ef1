"""Lets FFmpeg's decoders share the CUDA context that torch and jax use.

Left alone, each decoder makes a context of its own, of some hundred megabytes. FFmpeg's `primary_ctx` option fails once
a framework has started CUDA, since it wants other flags. So the context is made current here, for `current_ctx`.
"""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...common import HardwareError

SHARED_CONTEXT = {"current_ctx": "1", "primary_ctx": "0"}


@functools.cache
def _driver() -> Any:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        raise HardwareError("NVIDIA's driver is not installed") from None


def _call(name: str, *arguments: Any) -> None:
    status = getattr(_driver(), name)(*arguments)
    if status:
        raise HardwareError(f"{name} failed with CUDA error {status}")


@functools.cache
def _primary_context(gpu: int, process: int) -> ctypes.c_void_p:
    """It is never released, since pooled decoders may use it until the process ends."""
    device = ctypes.c_int()
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextmanager
def primary_context_current(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu, os.getpid()))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
