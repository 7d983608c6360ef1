"""Pools of threads that Ctrl-C cannot jam, and the process's decoding threads."""

import gc
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from uniframe_interface.interrupts import Latch, Lock, completely, locked, uninterrupted

from ._cores import cores_of_rank

T = TypeVar("T")
U = TypeVar("U")
Task: TypeAlias = Callable[[], object]

_MAX_DEFAULT_THREADS = 16
# Each may hold a connection and a few files open.
_WAITING_THREADS = max(8, min(128, os.sysconf("SC_OPEN_MAX") // 8)) if hasattr(os, "sysconf") else 64
_IDLE_SECONDS = 0.5


class _NoCollection:
    """Keeps the garbage collector from running while any thread is inside.

    A remote file is fetched by fsspec's thread while the reader may hold h5py's global lock. If the collector ran in
    that thread and freed an h5py object, each would wait for the other for ever.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._visits: list[object] = []
        self._must_enable = False

    def call(self, function: Callable[[], T]) -> T:
        """Calls `function` inside. Unlike a `with` block, this leaves the collector as it was after any interrupt."""
        visit = object()
        try:
            self._begin(visit)
            result = function()
            self._end(visit)
        except BaseException:
            self._end(visit)
            raise
        return result

    def __enter__(self) -> None:
        self._begin(None)

    def __exit__(self, *exception: object) -> None:
        self._end(None)

    @locked
    def _begin(self, visit: object) -> None:
        self._visits.append(visit)
        self._must_enable = self._must_enable or gc.isenabled()
        gc.disable()

    @locked
    def _end(self, visit: object) -> None:
        if visit in self._visits:
            self._visits.remove(visit)
        if self._must_enable and not self._visits:
            gc.enable()
            self._must_enable = False

    def reset(self) -> None:
        self._visits.clear()
        self._end(None)


NO_COLLECTION = _NoCollection()


def thread_count() -> int:
    """How many threads one read may use: UNIFRAME_THREADS, or the cores of this rank."""
    setting = os.environ.get("UNIFRAME_THREADS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"UNIFRAME_THREADS must be a positive integer, got {setting!r}")
        return int(setting)
    return min(cores_of_rank(), _MAX_DEFAULT_THREADS)


class ThreadPool:
    """Threads that start on demand, and end when they have been idle for a moment or are told to.

    Tasks begin in order, and must not raise. Unless the threads are daemons, Python runs every task before it exits.
    """

    def __init__(self, name: str, daemon: bool = True) -> None:
        self._name = name
        self._daemon = daemon
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._busy: set[int] = set()
        self._lock = threading.Lock()  # The main thread never takes it.

    def submit(self, task: Task, threads: int = 1) -> None:
        """Queues `task`, and sees to it that at least `threads` threads are at work."""
        try:
            self._tasks.put(task)
            self._grow_to(threads)
        except BaseException:
            self._grow_to(threads)
            raise

    def submit_at_once(self, task: Task, most_threads: int) -> None:
        """Queues `task`, and starts a thread for it if none is free."""
        self.submit(task, min(most_threads, len(self._busy) + self._tasks.qsize() + 1))

    def _grow_to(self, count: int) -> None:
        if sys.is_finalizing():  # No other thread can run any more.
            self._run_queued()
        elif len(self._threads) < count:
            uninterrupted(lambda: self._start_threads(count))

    def _start_threads(self, count: int) -> None:
        try:
            with self._lock:
                while len(self._threads) < count:
                    thread = threading.Thread(target=self._serve, name=self._name, daemon=self._daemon)
                    thread.start()
                    self._threads.add(thread)
        except RuntimeError:  # There are too many threads, or Python is shutting down.
            if not self._threads:
                self._run_queued()

    def _run_queued(self) -> None:
        while not self._tasks.empty():
            task = self._tasks.get()
            if task is not None:
                task()

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """Runs a task if one comes, and returns whether this thread stays in the pool."""
        try:
            task = self._tasks.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            return not self._leave(is_retired=False)
        if task is None:
            return not self._leave(is_retired=True)
        self._busy.add(threading.get_ident())
        task()
        self._busy.discard(threading.get_ident())
        return True

    def _leave(self, is_retired: bool) -> bool:
        """Takes this thread out of the pool, unless tasks are waiting for it."""
        with self._lock:
            # In this order, a task that is queued meanwhile either is seen here or finds the thread gone.
            self._threads.discard(threading.current_thread())
            if self._tasks.empty() or (is_retired and self._threads):
                return True
            self._threads.add(threading.current_thread())
            return False

    def retire(self) -> None:
        """Ends the threads that are there, once they have done their work. A later task starts others."""
        threads = self._threads - {threading.current_thread()}
        for _ in threads:
            self._tasks.put(None)
        for thread in threads:
            # Another thread may keep the pool busy for ever, so the wait is bounded.
            thread.join(10 * _IDLE_SECONDS)


class _Job:
    """Items that any number of threads work through together."""

    def __init__(self, function: Callable[[Any], object], items: Sequence[Any]) -> None:
        self._function: Callable[[Any], object] | None = function
        self._waiting = list(reversed(items))
        self._helpers_done: list[Latch] = []
        self.errors: list[BaseException] = []

    def work(self) -> None:
        function = self._function
        while function is not None:
            try:
                item = self._waiting.pop()
            except IndexError:
                return
            function(item)

    def help(self) -> None:
        done = Latch()
        self._helpers_done.append(done)
        try:
            self.work()
        except BaseException as error:
            self._waiting.clear()
            self.errors.append(error)
        done.set()

    def stop(self) -> None:
        """Drops the items that have not been begun, and waits for those that have."""
        self._waiting.clear()
        for done in self._helpers_done:
            done.wait()
        # A helper may find this job in its queue much later; it must not keep the results alive until then.
        self._function = None


_helpers = ThreadPool("uniframe-decode")
_waiters = ThreadPool("uniframe-fetch")


def retire_helpers() -> None:
    """Ends the decoding threads, once they have done their work. A later read starts others."""
    _helpers.retire()
    _waiters.retire()


def run_parallel(function: Callable[[T], object], items: Sequence[T], waits: bool = False) -> None:
    """Calls `function` on each item, here and in helper threads. The caller works too, so calls may nest.

    `waits` says that it mostly waits for a server, so that far more threads are of use than there are cores.
    """
    helpers = min(_WAITING_THREADS if waits else thread_count(), len(items)) - 1 if len(items) > 1 else 0
    if helpers < 1:
        for item in items:
            function(item)
        return
    job = _Job(function, items)
    try:
        for _ in range(helpers):
            if waits:
                _waiters.submit_at_once(job.help, _WAITING_THREADS)
            else:
                _helpers.submit(job.help, helpers)
        job.work()
        job.stop()
    except BaseException:
        completely(job.stop)
        raise
    if job.errors:
        del job.errors[1:]
        raise job.errors.pop()


def map_waiting(function: Callable[[T], U], items: Sequence[T], is_remote: bool) -> list[U]:
    """The result for each item. If they come from a server, they are asked for all at once."""
    if not is_remote:
        return list(map(function, items))
    results: dict[int, U] = {}
    run_parallel(lambda number: results.update({number: function(items[number])}), range(len(items)), waits=True)
    return [results[number] for number in range(len(items))]


def _reset_after_fork() -> None:
    global _helpers, _waiters
    _waiters = ThreadPool("uniframe-fetch")
    _helpers = ThreadPool("uniframe-decode")
    NO_COLLECTION.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
