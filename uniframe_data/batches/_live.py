"""Keeps the rows of replay buffers still while a stack of views reads them."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeAlias

# While one of these is entered, no other thread changes its buffer.
Live: TypeAlias = tuple[AbstractContextManager[Any], ...]

_NOTHING = nullcontext()


def all_of(each: Iterable[Live]) -> Live:
    return tuple(dict.fromkeys(buffer for live in each for buffer in live))


@contextmanager
def _holding_several(live: Live) -> Iterator[None]:
    with ExitStack() as stack:
        for buffer in sorted(live, key=id):  # One order for all threads, so that none waits for another in a circle.
            stack.enter_context(buffer)
        yield


def holding(live: Live) -> AbstractContextManager[Any]:
    return _NOTHING if not live else live[0] if len(live) == 1 else _holding_several(live)
