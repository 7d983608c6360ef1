"""Warnings for calls that jax would run once, where their author expects them to run many times."""

import sys
import warnings

from uniframe_interface.backends import warn_if_traced

_modules = sys.modules


def _current_trace() -> str | None:
    """The name of the jax transformation that this thread is in, if any."""
    context = getattr(_modules.get("jax._src.core"), "trace_ctx", None)
    name = None if context is None else type(context.trace).__name__
    return None if name == "EvalTrace" else name


def check_sampling_is_not_traced() -> None:
    if "jax" not in _modules:
        return
    trace = _current_trace()
    if trace == "BatchTrace":
        warnings.warn(
            "sampling inside a function that jax.vmap traces gives every lane the same rows; "
            "sample outside it, and pass the rows as an argument",
            stacklevel=3,
        )
    elif trace is not None:
        warn_if_traced("sampling", stacklevel=3)


def check_change_is_not_traced(call: str, stacklevel: int = 3) -> None:
    if "jax" in _modules and _current_trace() in ("BatchTrace", "DynamicJaxprTrace"):
        warnings.warn(
            f"{call} inside a function that jax traces (jit, scan, vmap and the like) happens only once, while it is "
            f"traced; return the values from the function, and call {call} outside it",
            stacklevel=stacklevel,
        )
