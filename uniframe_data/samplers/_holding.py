"""Runs a call while a Batch's rows keep still, such that Ctrl-C leaves no lock held and comes out as itself."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def call_holding(locks: Sequence[Any], function: Callable[..., T], *arguments: Any) -> T:
    """`locks` are one or more rings, or a `Lock`."""
    try:
        if len(locks) == 1:
            return locks[0].call(function, *arguments)
        first, *others = sorted(locks, key=id)  # One order for all threads, so that none waits for another in a circle.
        return first.call(call_holding, others, function, *arguments)
    except SystemError as error:
        raise_hidden_interrupt(error)
        raise


def raise_hidden_interrupt(error: SystemError) -> None:
    """numba reports an interrupt that arrives as a kernel returns as a SystemError."""
    cause: BaseException | None = error
    while isinstance(cause, SystemError):
        cause = cause.__cause__ or cause.__context__
    if cause is not None and not isinstance(cause, Exception):
        raise cause from None
