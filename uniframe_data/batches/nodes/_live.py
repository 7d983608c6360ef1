"""What a view needs to follow a replay buffer: its lock, and a way to keep results until it changes."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

T = TypeVar("T")


class BufferLock(Protocol):
    """A buffer's lock. It is a call, since Ctrl-C can leave a `with` block just before the lock is released."""

    def call(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """Calls `function` while no other thread changes the buffer."""


Live: TypeAlias = tuple[BufferLock, ...]


def all_of(each: Iterable[Live]) -> Live:
    """The locks of several nodes, each once."""
    return tuple(dict.fromkeys(buffer for live in each for buffer in live))


def while_held(live: Live, function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function` while none of these buffers can change."""
    if not live:
        return function(*arguments)
    first, *others = sorted(live, key=id)  # One order for all threads, so that none waits for another in a circle.
    return first.call(while_held, tuple(others), function, *arguments)


class LastResult(Generic[T]):
    """Keeps one result for as long as the state that it was made from stays the same. A pickled copy is empty."""

    def __init__(self) -> None:
        self._kept: tuple[object, T] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LastResult, ()

    def get(self, state: object, make: Callable[[], T]) -> T:
        kept = self._kept
        if kept is None or kept[0] != state:
            kept = (state, make())
            self._kept = kept
        return kept[1]
