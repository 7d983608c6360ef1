"""Imports one xbarray backend without the frameworks behind the others."""

import functools
import importlib
import sys
import threading
import types
from typing import Any

_EAGER_MODULE = "xbarray.backends.utils"  # Imports torch and jax whenever they are installed.
_first_import = threading.Lock()


def _get_backend_from_tensor(tensor: Any) -> Any:
    return importlib.import_module(_EAGER_MODULE).get_backend_from_tensor(tensor)


def _import_package() -> None:
    stand_in = types.ModuleType(_EAGER_MODULE)
    vars(stand_in).update(get_backend_from_tensor=_get_backend_from_tensor)
    sys.modules[_EAGER_MODULE] = stand_in
    try:
        importlib.import_module("xbarray")
    finally:
        # Anyone else who uses xbarray in this process gets the real module.
        del sys.modules[_EAGER_MODULE]


@functools.cache
def load_namespace(module: str, name: str) -> Any:
    with _first_import:
        if "xbarray" not in sys.modules:
            _import_package()
    return getattr(importlib.import_module(f"xbarray.backends.{module}"), name)
