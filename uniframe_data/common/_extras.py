"""Packages that only some users need."""

import importlib
from typing import Any


def need(module: str, extra: str) -> Any:
    """The module, or an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module.partition(".")[0]:
            raise
        raise ModuleNotFoundError(f"this needs {module}: pip install 'uniframe[{extra}]'", name=module) from None
