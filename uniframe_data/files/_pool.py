"""A bounded cache for things that are costly to open or to work out."""

import os
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..common import Lock, locked

T = TypeVar("T")
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


@dataclass(slots=True)
class _Entry:
    """A value in a pool."""

    value: Any
    weight: int
    was_used: bool = False  # Since it joined the end of the queue.


def _one(value: Any) -> int:
    return 1


class Pool:
    """Keeps recently used values, up to a total weight.

    The oldest value goes first, but one that has been used gets a second chance. So finding a value takes no lock.
    Eviction only drops the pool's reference, so a handle closes when the last thread that uses it is done.
    """

    def __init__(self, capacity: int, weigh: Callable[[Any], int] = _one, inherit: bool = True) -> None:
        self._capacity = capacity
        self._weigh = weigh
        self._inherit = inherit
        self._values: dict[Hashable, _Entry] = {}
        self._making: dict[Hashable, Lock] = {}
        self._weight = 0
        self._lock = Lock()
        _pools.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._capacity, self._weigh, self._inherit)

    def has(self, key: Hashable) -> bool:
        """Whether the value is there, or is being made."""
        return key in self._values or key in self._making

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value for `key`. Threads that want the same missing value wait for one of them to make it."""
        entry = self._values.get(key)
        if entry is not None:
            entry.was_used = True
            return entry.value
        try:
            making = self._lock.call(self._making.setdefault, key, Lock())
            value = making.call(self._make, key, make)
            self._lock.call(self._making.pop, key, None)
        except BaseException:
            self._lock.call(self._making.pop, key, None)
            raise
        return value

    def _make(self, key: Hashable, make: Callable[[], T]) -> T:
        entry = self._lock.call(self._values.get, key)  # Without the lock, one that is being requeued can be missed.
        if entry is not None:
            return entry.value
        value = make()
        self.put(key, value)
        return value

    def put(self, key: Hashable, value: Any) -> None:
        # Closing a handle may take another library's lock, so the evicted ones are dropped after ours is released.
        self._change(self._insert, key, value, self._weigh(value))

    def take(self, key: Hashable) -> Any:
        """Removes and returns the value for `key`, or None."""
        return self._change(self._remove, key)

    @locked
    def _change(self, change: Callable[..., T], *arguments: Any) -> T:
        try:
            return change(*arguments)
        except BaseException:  # An interrupt may come between changing the values and changing their total.
            self._recount()
            raise

    def _insert(self, key: Hashable, value: Any, weight: int) -> list[Any]:
        evicted = [self._remove(key)]
        while self._weight + weight > self._capacity and self._values:
            evicted.append(self._remove(self._oldest_unused()))
        self._values[key] = _Entry(value, weight)
        self._weight += weight
        return evicted

    def _oldest_unused(self) -> Hashable:
        """The key to evict. The used entries before it go to the end of the queue."""
        for _ in range(len(self._values)):
            key, entry = next(iter(self._values.items()))
            if not entry.was_used:
                break
            entry.was_used = False
            self._values[key] = self._values.pop(key)
        return next(iter(self._values))

    def _remove(self, key: Hashable) -> Any:
        entry = self._values.pop(key, None)
        if entry is None:
            return None
        self._weight -= entry.weight
        return entry.value

    def _recount(self) -> None:
        self._weight = sum(entry.weight for entry in self._values.values())

    def reset_in_child(self) -> None:
        """Forgets what the parent's other threads were doing at a fork."""
        self._making.clear()
        if not self._inherit:
            self._values.clear()
        self._recount()


def _after_fork() -> None:
    for pool in _pools:
        pool.reset_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

# Every file descriptor that outlives a read is here. A forked child opens its own.
HANDLES = Pool(96, inherit=False)
# Tables worked out from files, such as packet and chunk indexes.
INDEXES = Pool(512 << 20, lambda index: index.nbytes + 2048)
# Arrays that a source compressed as a whole, so that one row costs all of them.
UNPACKED = Pool(256 << 20, lambda array: array.nbytes + 256)
