"""Keeps the rows of replay buffers still while a stack of views reads them."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")


class Holder(Protocol):
    """A buffer's lock. It is a call, since Ctrl-C can leave a `with` block just before the lock is released."""

    def call(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """Calls `function` while no other thread changes the buffer."""


Live: TypeAlias = tuple[Holder, ...]


def all_of(each: Iterable[Live]) -> Live:
    return tuple(dict.fromkeys(buffer for live in each for buffer in live))


def while_held(live: Live, function: Callable[..., T], *arguments: Any) -> T:
    if not live:
        return function(*arguments)
    first, *others = sorted(live, key=id)  # One order for all threads, so that none waits for another in a circle.
    return first.call(while_held, tuple(others), function, *arguments)
