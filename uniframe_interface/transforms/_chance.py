"""Keeps the random steps of one chain or stack of views, and on request their keys, from drawing alike."""

import contextvars
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Host, Tree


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


def draws_of_key(draws: Host, key: str) -> Host:
    """Other uniform numbers for each key. Equal draws stay equal, so the frames of a window still share theirs."""
    bits = (draws * 2**53).astype(np.uint64) + np.uint64(zlib.crc32(key.encode(errors="surrogatepass")) << 32)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64's mixing.
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2**53
