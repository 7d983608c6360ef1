"""A bounded cache for things that are costly to open or to work out."""

import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ..common import Lock, locked

T = TypeVar("T")
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Pool:
    """Keeps the most recently used values, up to a total weight.

    Eviction only drops the pool's reference, so a handle closes when the last thread that uses it is done.
    """

    def __init__(self, capacity: int, weigh: Callable[[Any], int] = lambda value: 1, inherit: bool = True) -> None:
        self._capacity, self._weigh, self._inherit = capacity, weigh, inherit
        self._values: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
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
        entry = self._lock.call(self._use, key)
        if entry is not None:
            return entry[0]
        try:
            making = self._lock.call(self._making.setdefault, key, Lock())
            value = making.call(self._make, key, make)
            self._lock.call(self._making.pop, key, None)
        except BaseException:
            self._lock.call(self._making.pop, key, None)
            raise
        return value

    def _use(self, key: Hashable) -> tuple[Any, int] | None:
        entry = self._values.get(key)
        if entry is not None:
            self._values.move_to_end(key)
        return entry

    def _make(self, key: Hashable, make: Callable[[], T]) -> T:
        entry = self._lock.call(self._use, key)
        if entry is not None:
            return entry[0]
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
        self._values[key] = value, weight
        self._weight += weight
        while self._weight > self._capacity and len(self._values) > 1:
            evicted.append(self._remove(next(iter(self._values))))
        return evicted

    def _remove(self, key: Hashable) -> Any:
        value, weight = self._values.pop(key, (None, 0))
        self._weight -= weight
        return value

    def _recount(self) -> None:
        self._weight = sum(weight for _, weight in self._values.values())

    def _after_fork(self) -> None:
        self._making.clear()
        if not self._inherit:
            self._values.clear()
        self._recount()


def _after_fork() -> None:
    for pool in _pools:
        pool._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

# Every file descriptor that outlives a read is here. A forked child opens its own.
HANDLES = Pool(96, inherit=False)
# Tables worked out from files, such as packet and chunk indexes.
INDEXES = Pool(512 << 20, lambda index: index.nbytes + 2048)
# Arrays that a source compressed as a whole, so that one row costs all of them.
UNPACKED = Pool(256 << 20, lambda array: array.nbytes + 256)
