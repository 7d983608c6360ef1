"""The lock that keeps a buffer's steps still, through Ctrl-C and through a fork."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from ..samplers import raise_hidden_interrupt

T = TypeVar("T")

_holders: "weakref.WeakSet[Holder]" = weakref.WeakSet()


class Holder:
    """A re-entrant lock that is held for a call. Ctrl-C could leave a `with` block just before the lock is let go.

    A subclass extends `_take` and `_let_go` with what must happen at the outermost call.
    """

    def __init__(self) -> None:
        self._make_lock()
        _holders.add(self)

    def _make_lock(self) -> None:
        lock: Any = threading.RLock()
        self.thread_lock = lock
        self.is_held_by_caller: Callable[[], bool] = lock._is_owned  # noqa: SLF001 (It has no public name.)

    def call(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """Calls `function` with the lock held."""
        if self.is_held_by_caller():
            return function(*arguments)
        try:
            self._take()
            result = function(*arguments)
            self._let_go()
        except BaseException as error:
            try:
                self._let_go_if_held()
            except BaseException:  # An interrupt came on top of an error.
                self._let_go_if_held()
                raise
            if isinstance(error, SystemError):
                raise_hidden_interrupt(error)
            raise
        return result

    def _take(self) -> None:
        self.thread_lock.acquire()

    def _let_go(self) -> None:
        self.thread_lock.release()

    def _let_go_if_held(self) -> None:
        if self.is_held_by_caller():
            self._let_go()

    def after_fork(self) -> None:
        """Called in the child."""
        self._make_lock()


# A fork waits until no buffer is half changed.
def _before_fork() -> None:
    _held[:] = sorted(_holders, key=id)
    for holder in _held:
        holder.thread_lock.acquire()


def _in_parent() -> None:
    while _held:
        _held.pop().thread_lock.release()


def _in_child() -> None:
    while _held:
        _held.pop().after_fork()


_held: list[Holder] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
