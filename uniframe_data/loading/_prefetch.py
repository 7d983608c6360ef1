"""Works through numbered tasks in background threads, and gives the results in order."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

# Passing a result between threads costs more than reading a small batch, so quick tasks are done several at a time.
_TURN_SECONDS = 0.004
# Tasks as quick as this hold the interpreter nearly throughout. In a thread they would only take it from the consumer.
# They also run up to twice as slowly there, so a lower limit would keep tasks in threads once a slow moment sent them.
_INLINE_SECONDS = 0.002


Work = Callable[[range], Iterable[Any]]  # Gives the result of each task of a turn.


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error


@dataclass
class Pace:
    """How long a task took lately, which decides who does the next ones, and how many at a time."""

    most_per_turn: int
    may_inline: bool = True
    tasks_per_turn: int = 1
    is_inline: bool = False

    def update(self, tasks: int, seconds: float, busy_seconds: float) -> None:
        each = max(seconds, 1e-9) / tasks
        self.tasks_per_turn = max(1, min(int(_TURN_SECONDS / each), 4 * self.tasks_per_turn, self.most_per_turn))
        self.is_inline = self.may_inline and busy_seconds / tasks < _INLINE_SECONDS and each < 2 * _INLINE_SECONDS


class _Prefetcher:
    def __init__(self, work: Work, start: int, stop: int, depth: int, pace: Pace) -> None:
        self._work, self._next, self._stop, self._depth, self._pace = work, start, stop, depth, pace
        self._changed = threading.Condition()
        self._done: dict[int, list[Any]] = {}
        self._turns = 0  # Begun, and not yet taken by the consumer.
        self._running = 0
        self._closed = False

    def _may_begin(self) -> bool:
        # Quick tasks are mostly Python, so a second thread would only compete for the interpreter.
        has_work = not self._pace.is_inline and (self._pace.tasks_per_turn == 1 or not self._running)
        return has_work and self._turns < self._depth

    def _begin(self) -> range:
        tasks = range(self._next, min(self._next + self._pace.tasks_per_turn, self._stop))
        self._next, self._turns, self._running = tasks.stop, self._turns + 1, self._running + 1
        return tasks

    def serve(self, settings: Callable[[], AbstractContextManager[Any]]) -> None:
        with settings():
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._closed or self._next >= self._stop or self._may_begin())
                    if self._closed or self._next >= self._stop:
                        return
                    tasks = self._begin()
                self._take_turn(tasks)
                with self._changed:
                    self._changed.notify_all()

    def _take_turn(self, tasks: range) -> None:
        results: list[Any] = []
        began, busy = time.perf_counter(), time.thread_time()
        try:
            for result in self._work(tasks):
                results.append(result)
                if self._closed:
                    break
        except BaseException as error:
            results.append(_Failure(error))
        with self._changed:
            self._done[tasks.start] = results
            self._running -= 1
            self._pace.update(len(tasks), time.perf_counter() - began, time.thread_time() - busy)

    def take(self, task: int, has_threads: bool) -> list[Any]:
        with self._changed:
            self._changed.wait_for(
                lambda: task in self._done or (task == self._next and (self._pace.is_inline or not has_threads))
            )
            tasks = None if task in self._done else self._begin()
        if tasks is not None:
            self._take_turn(tasks)
        with self._changed:
            self._turns -= 1
            if not self._pace.is_inline:
                self._changed.notify_all()
            return self._done.pop(task)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def prefetch(
    work: Work,
    tasks: range,
    workers: int,
    depth: int,
    pace: Pace,
    settings: Callable[[], AbstractContextManager[Any]],
    interrupt: Callable[[], None] | None = None,
) -> Iterator[Any]:
    """The result of each task, up to `depth` turns ahead. Closing the iterator ends the threads, with `interrupt`."""
    prefetcher, task = _Prefetcher(work, tasks.start, tasks.stop, depth, pace), tasks.start
    threads: list[threading.Thread] = []
    try:
        while task < tasks.stop:
            while len(threads) < workers and not pace.is_inline:
                thread = threading.Thread(
                    target=prefetcher.serve, args=(settings,), name="uniframe-loader", daemon=True
                )
                thread.start()
                threads.append(thread)
            results = prefetcher.take(task, bool(threads))[::-1]
            task += len(results)
            while results:
                if isinstance(results[-1], _Failure):
                    raise results.pop().error
                yield results.pop()
    finally:
        prefetcher.close()
        if interrupt is not None:
            interrupt()
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join()
