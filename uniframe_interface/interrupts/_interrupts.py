"""Building blocks for calls that Ctrl-C may interrupt at any line.

Python raises KeyboardInterrupt in the main thread, between any two steps. The conditions, semaphores and futures of the
standard library are written in Python, and an interrupt inside one can leave its lock held, so a caller's thread never
uses them. A change is made safe in one of three ways, the cheapest first:

1. It is prepared aside and takes effect in one step, such as an assignment or an `append`.
2. Its steps can be repeated without harm, and run through `completely`.
3. It runs through `uninterrupted`, on a thread that signals do not reach.
"""

import _thread
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar, cast

T = TypeVar("T")
P = ParamSpec("P")
Method = TypeVar("Method", bound=Callable[..., Any])

_POLL_SECONDS = 0.05
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock that a forked child or an unpickled copy finds free.

    Prefer `call` and `locked` to a `with` block, which an interrupt can leave just before the lock is released.
    """

    _is_owned: Callable[[], bool]
    _at_fork_reinit: Callable[[], None]

    def __init__(self) -> None:
        _locks.add(self)

    def call(self, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
        """Calls `function` with the lock held."""
        if self._is_owned():
            return function(*arguments, **options)
        try:
            with self:
                return function(*arguments, **options)
        except BaseException:
            if self._is_owned():
                self.release()
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


def locked(method: Method) -> Method:
    """Makes a method hold `self._lock`, a `Lock`, while it runs."""

    @functools.wraps(method)
    def with_lock(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return self._lock.call(method, self, *arguments, **options)

    return cast(Method, with_lock)


class Latch:
    """An event that is set once. Waiting for it may be interrupted, and begun again."""

    def __init__(self) -> None:
        self.is_set = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def set(self) -> None:
        """It may be repeated."""
        self.is_set = True
        with suppress(RuntimeError):  # The gate is open already.
            self._gate.release()

    def wait(self) -> None:
        # The gate wakes one waiter at once. The timeout serves any others, and Windows, where no signal ends a wait.
        while not self.is_set:
            self._gate.acquire(timeout=_POLL_SECONDS)


def completely(steps: Callable[[], object]) -> None:
    """Runs `steps`, and runs them again if they are interrupted. They must be harmless to repeat from any point."""
    try:
        steps()
    except (KeyboardInterrupt, SystemExit):
        steps()
        raise


class _Call(Generic[T]):
    """A call that another thread makes, unless it is cancelled first."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._turn = threading.Lock()  # Taken by whichever comes first: the call or its cancellation.
        self._done = Latch()
        self._results: list[T] = []
        self._errors: list[BaseException] = []

    def start_thread(self) -> None:
        try:
            threading.Thread(target=self._run, name="uniframe-call", daemon=False).start()
        except RuntimeError:  # There are too many threads, or Python is shutting down.
            self._run()

    def _run(self) -> None:
        if not self._turn.acquire(blocking=False):
            return
        try:
            self._results.append(self._function())
        except BaseException as error:
            self._errors.append(error)
        del self._function
        self._done.set()

    def result(self) -> T:
        self._done.wait()
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def cancel_or_wait(self) -> None:
        if not self._turn.acquire(blocking=False):
            self._done.wait()


def uninterrupted(function: Callable[[], T]) -> T:
    """Calls `function` to its end or not at all. An interrupt is raised afterwards; a second one ends the wait.

    It costs about 0.2 ms. `function` runs on another thread, so it must not take a lock that the caller holds.
    """
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return function()
    call = _Call(function)
    try:
        try:
            # `Thread.start` waits on a condition, so even that is left to another thread.
            _thread.start_new_thread(call.start_thread, ())
        except RuntimeError:
            return function()
        return call.result()
    except BaseException:
        call.cancel_or_wait()
        raise


def _free_locks() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # noqa: SLF001 (It has no public name.)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)
