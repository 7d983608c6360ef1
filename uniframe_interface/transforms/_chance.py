"""Keeps the random steps of one chain, or of one stack of views, from drawing the same numbers."""

import contextvars
from collections.abc import Callable
from typing import NamedTuple

from ..arrays import Tree


class Stream(NamedTuple):
    """Names a sequence of random numbers. `turn` tells apart steps of one kind that were given no seed."""

    kind: str
    seed: int
    turn: int


_used: contextvars.ContextVar[set[Stream] | None] = contextvars.ContextVar("used", default=None)


def streams_of_chain() -> set[Stream]:
    """Those of the earlier steps of the Chain that is being applied, to which a step adds its own."""
    used = _used.get()
    return set() if used is None else used


def as_one_chain(apply_steps: Callable[[], Tree]) -> Tree:
    if _used.get() is not None:
        return apply_steps()
    context = contextvars.copy_context()
    context.run(_used.set, set())
    return context.run(apply_steps)
