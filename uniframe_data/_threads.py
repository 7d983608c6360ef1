"""The process's decoding threads, and locks that survive a fork."""

import gc
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_DEFAULT_THREADS = 16
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """A re-entrant lock that a forked child or an unpickled copy finds free."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


class _NoCollection:
    """Keeps the garbage collector from running while any thread is inside.

    A remote file is fetched by fsspec's thread while the reader may hold h5py's global lock. If the collector ran in
    that thread and freed an h5py object, each would wait for the other for ever.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._was_on = Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._was_on, self._inside = self._was_on if self._inside else gc.isenabled(), self._inside + 1
            gc.disable()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside and self._was_on:
                gc.enable()


NO_COLLECTION = _NoCollection()


def thread_count() -> int:
    """How many threads one read may use: UNIFRAME_THREADS, or the cores that this process may run on."""
    if setting := os.environ.get("UNIFRAME_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"UNIFRAME_THREADS must be a positive integer, got {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_THREADS)


class _Job:
    """Items that any number of threads work through together."""

    def __init__(self, function: Callable[[Any], object], items: Sequence[Any]) -> None:
        self._function: Callable[[Any], object] | None = function
        self._waiting = list(reversed(items))
        self._idle = threading.Condition()
        self._workers = 0
        self._error: BaseException | None = None

    def work(self) -> None:
        with self._idle:
            function = self._function
            self._workers += 1
        try:
            while function is not None:
                try:
                    item = self._waiting.pop()
                except IndexError:
                    break
                function(item)
        except BaseException as error:
            self._waiting.clear()
            self._error = self._error or error
        finally:
            with self._idle:
                self._workers -= 1
                self._idle.notify()

    def finish(self) -> None:
        with self._idle:
            self._idle.wait_for(lambda: self._workers == 0)
            # A helper may find this job in its queue much later; it must not keep the results alive until then.
            self._function, error, self._error = None, self._error, None
        if error is not None:
            raise error


class _Helpers:
    """Threads that start on demand, and end when they have been idle for a moment or are told to."""

    _IDLE_SECONDS = 0.5

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()

    def offer(self, job: _Job, helpers: int) -> None:
        with self._lock:
            for _ in range(helpers):
                self._jobs.put(job)
            while len(self._threads) < helpers:
                thread = threading.Thread(target=self._serve, args=(self._jobs,), name="uniframe-decode", daemon=True)
                thread.start()
                self._threads.add(thread)

    def _serve(self, jobs: "queue.SimpleQueue[_Job | None]") -> None:
        while True:
            try:
                if (job := jobs.get(timeout=self._IDLE_SECONDS)) is None:
                    return
                job.work()
            except queue.Empty:
                with self._lock:
                    if jobs.empty():
                        return self._threads.discard(threading.current_thread())

    def retire(self) -> None:
        with self._lock:
            jobs, threads, self._jobs, self._threads = self._jobs, self._threads, queue.SimpleQueue(), set()
            for _ in threads:
                jobs.put(None)
        for thread in threads - {threading.current_thread()}:
            thread.join()


_helpers = _Helpers()


def retire_helpers() -> None:
    """Ends the threads that are there now, once they have done their work. A later read starts others."""
    _helpers.retire()


def run_parallel(function: Callable[[T], object], items: Sequence[T]) -> None:
    """Calls `function` on each item, here and in helper threads. The caller works too, so calls may nest."""
    helpers = min(thread_count(), len(items)) - 1
    if helpers < 1:
        for item in items:
            function(item)
        return
    job = _Job(function, items)
    _helpers.offer(job, helpers)
    job.work()
    job.finish()


def _reset_after_fork() -> None:
    global _helpers
    _helpers = _Helpers()
    for lock in _locks:
        lock._lock = threading.RLock()
    while NO_COLLECTION._inside:
        NO_COLLECTION.__exit__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
