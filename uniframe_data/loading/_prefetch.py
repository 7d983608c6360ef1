"""Works through numbered tasks in background threads, and gives the results in order."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

# Passing a result between threads costs more than reading a small batch, so quick tasks are done several at a time.
_TURN_SECONDS = 0.004
_MAX_TASKS_PER_TURN = 64


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error


class _Prefetcher:
    def __init__(self, work: Callable[[int], Any], start: int, stop: int, depth: int) -> None:
        self._work, self._next, self._stop, self._depth = work, start, stop, depth
        self._changed = threading.Condition()
        self._done: dict[int, list[Any]] = {}
        self._turns = 0  # Begun, and not yet taken by the consumer.
        self._running = 0
        self._tasks_per_turn = 1
        self._closed = False

    def _may_begin(self) -> bool:
        # Quick tasks are mostly Python, so a second thread would only compete for the interpreter.
        return self._turns < self._depth and (self._tasks_per_turn == 1 or not self._running)

    def serve(self, settings: Callable[[], AbstractContextManager[Any]]) -> None:
        with settings():
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._closed or self._next >= self._stop or self._may_begin())
                    if self._closed or self._next >= self._stop:
                        return
                    tasks = range(self._next, min(self._next + self._tasks_per_turn, self._stop))
                    self._next, self._turns, self._running = tasks.stop, self._turns + 1, self._running + 1
                self._take_turn(tasks)

    def _take_turn(self, tasks: range) -> None:
        results: list[Any] = []
        began = time.perf_counter()
        try:
            for task in tasks:
                if not self._closed:
                    results.append(self._work(task))
        except BaseException as error:
            results.append(_Failure(error))
        fitting = _TURN_SECONDS * len(tasks) / max(time.perf_counter() - began, 1e-9)
        with self._changed:
            self._done[tasks.start] = results
            self._running -= 1
            self._tasks_per_turn = max(1, min(int(fitting), 4 * len(tasks), _MAX_TASKS_PER_TURN))
            self._changed.notify_all()

    def take(self, task: int) -> list[Any]:
        with self._changed:
            self._changed.wait_for(lambda: task in self._done)
            self._turns -= 1
            self._changed.notify_all()
            return self._done.pop(task)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def prefetch(
    work: Callable[[int], Any],
    start: int,
    stop: int,
    workers: int,
    depth: int,
    settings: Callable[[], AbstractContextManager[Any]],
) -> Iterator[Any]:
    """`map(work, range(start, stop))`, up to `depth` turns ahead. Closing the iterator ends the threads."""
    prefetcher = _Prefetcher(work, start, stop, depth)
    threads = []
    try:
        for _ in range(workers):
            thread = threading.Thread(target=prefetcher.serve, args=(settings,), name="uniframe-loader", daemon=True)
            thread.start()
            threads.append(thread)
        while start < stop:
            results = prefetcher.take(start)[::-1]
            start += len(results)
            while results:
                if isinstance(results[-1], _Failure):
                    raise results.pop().error
                yield results.pop()
    finally:
        prefetcher.close()
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join()
