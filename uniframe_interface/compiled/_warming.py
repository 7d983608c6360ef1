"""Keeps the caller from waiting for the compiler, which takes seconds on a machine whose cache is empty.

Another process fills the cache. Until it has a kernel, small calls run as the plain Python that it is written in.
"""

import ctypes
import functools
import os
import subprocess
import sys
import time
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..interrupts import uninterrupted

_WAITS = "UNIFRAME_WAIT_FOR_COMPILER"
_MOST_ROWS = 8192
_POLL_SECONDS = 0.02
_MOST_SECONDS = 1.5  # In plain Python. A caller who has spent as much would rather wait, and then be quick.


def _bytes_at(array: Any, offset: int, count: int) -> bytes:
    return ctypes.string_at(array.ctypes.data + int(offset), int(count))


def _copy_bytes(target: Any, at: int, source: Any, start: int, count: int) -> None:
    ctypes.memmove(target.ctypes.data + int(at), source.ctypes.data + int(start), int(count))


_INTRINSICS = {
    "copy_bytes": _copy_bytes,
    "bytes_differ": lambda ours, at, theirs, start, count: (
        _bytes_at(ours, at, count) != _bytes_at(theirs, start, count)
    ),
    "prefetch": lambda array, offset: None,
    "fence": lambda: None,
}


def _in_plain_python(module: types.ModuleType) -> dict[str, Any]:
    names = vars(module) | _INTRINSICS
    for name, value in vars(module).items():
        if hasattr(value, "py_func"):
            names[name] = types.FunctionType(value.py_func.__code__, names)
    return names


def _is_cached(kernel: Any) -> bool:
    """Also true if there is no cache to fill, or no compiler at work."""
    folder = kernel.stats.cache_path if hasattr(kernel, "stats") else None
    if folder is None:
        return True
    source = Path(kernel.py_func.__code__.co_filename)
    # numba writes the code after its index, and renames it into place.
    files = Path(folder).glob(f"{source.stem}.{kernel.__name__}-*.py{''.join(map(str, sys.version_info[:2]))}*.nbc")
    return any(file.stat().st_mtime >= source.stat().st_mtime for file in files)


class _Compiler:
    """The process that runs `warm_up`, a module that calls every kernel."""

    def __init__(self, warm_up: str) -> None:
        environment = os.environ | {_WAITS: "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._process = subprocess.Popen([sys.executable, "-m", warm_up], env=environment, **quiet)
        self.seconds_in_python = 0.0

    def is_busy_with(self, kernel: Any) -> bool:
        return self._process.poll() is None and not _is_cached(kernel)

    def wait_for(self, kernel: Any) -> None:
        while self.is_busy_with(kernel):
            time.sleep(_POLL_SECONDS)

    def __del__(self) -> None:
        self._process.returncode = 0  # It may outlive this process, and finish the cache for the next.


@functools.cache
def _compiler_for(warm_up: str) -> _Compiler | None:
    try:
        return None if getattr(sys, "frozen", False) else _Compiler(warm_up)
    except OSError:
        return None


def _until_compiled(
    kernels: Any, name: str, compiled: Any, plain: Any, count_rows: Callable[..., int], compiler: _Compiler
) -> Any:
    def call(*arguments: Any) -> Any:
        is_small = count_rows(*arguments) <= _MOST_ROWS and compiler.seconds_in_python < _MOST_SECONDS
        if not (is_small and compiler.is_busy_with(compiled)):
            compiler.wait_for(compiled)
            setattr(kernels, name, compiled)
            return compiled(*arguments)
        began = time.perf_counter()
        result = uninterrupted(lambda: np.errstate(all="ignore")(plain)(*arguments))  # As a kernel cannot be.
        compiler.seconds_in_python += time.perf_counter() - began
        return result

    return call


def warming(module: types.ModuleType, rows: Mapping[str, Callable[..., int]], warm_up: str) -> Any:
    """The names of a module of kernels. `rows` says, for each that others call, how many rows its arguments are."""
    is_ready = os.environ.get(_WAITS) or all(_is_cached(getattr(module, name)) for name in rows)
    compiler = None if is_ready else _compiler_for(warm_up)
    if compiler is None:
        return module
    kernels = types.SimpleNamespace(**vars(module))
    plain = _in_plain_python(module)
    for name, count_rows in rows.items():
        setattr(kernels, name, _until_compiled(kernels, name, getattr(module, name), plain[name], count_rows, compiler))
    return kernels
