"""Works through numbered tasks in background threads, and gives the results in order."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from ..common import Latch, uninterrupted

# Passing a result between threads costs more than reading a small batch, so quick tasks are done several at a time.
_TURN_SECONDS = 0.004
# Tasks as quick as this hold the interpreter nearly throughout. In a thread they would only take it from the consumer.
# They also run up to twice as slowly there, so a lower limit would keep tasks in threads once a slow moment sent them.
_INLINE_SECONDS = 0.002
# The first result comes sooner while it shares the cores and the network with no later one.
_FIRST_DEPTH = 1


Work = Callable[[range], Iterable[Any]]  # Gives the result of each task of a turn.
Settings = Callable[[], AbstractContextManager[Any]]  # Gives a thread the consumer's framework settings.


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


class _Turn:
    """Consecutive tasks that one thread does together. Their results end early if there is an error."""

    def __init__(self, tasks: range) -> None:
        self.tasks = tasks
        self.results: deque[Any] = deque()
        self.error: BaseException | None = None
        self.done = Latch()


class Prefetcher:
    """The result of each task in order, from threads that work up to `depth` turns ahead.

    The consumer hands out the turns through a queue. It shares no lock with the threads, so Ctrl-C cannot jam them.
    """

    def __init__(self, work: Work, tasks: range, workers: int, depth: int, pace: Pace, settings: Settings) -> None:
        self._work = work
        self._unassigned = tasks
        self._workers = workers
        self._depth = depth
        self._pace = pace
        self._settings = settings
        self._current = _Turn(range(0))
        self._ahead: deque[_Turn] = deque()
        self._queue: queue.SimpleQueue[_Turn | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._quick_turn = threading.Lock()
        self._is_closed = False
        self._has_given = False

    def take(self) -> Any:
        """The result of the next task, or its error."""
        while not self._current.results:
            if self._current.error is not None:
                raise self._current.error
            self._current = self._next_finished_turn()
        return self._current.results.popleft()

    def _next_finished_turn(self) -> _Turn:
        self._hand_out()
        if self._ahead:
            turn = self._ahead.popleft()
            turn.done.wait()
        else:
            turn = self._new_turn()
            self._do(turn)
        self._has_given = True
        self._hand_out()
        return turn

    def _new_turn(self) -> _Turn:
        tasks = self._unassigned[: self._pace.tasks_per_turn]
        self._unassigned = self._unassigned[len(tasks) :]
        return _Turn(tasks)

    def _hand_out(self) -> None:
        depth = self._depth if self._has_given else _FIRST_DEPTH
        while self._unassigned and len(self._ahead) < depth and not self._pace.is_inline:
            if not self._threads:
                uninterrupted(self._start_threads)
            turn = self._new_turn()
            self._ahead.append(turn)
            self._queue.put(turn)

    def _start_threads(self) -> None:
        for _ in range(self._workers):
            thread = threading.Thread(target=self._serve, name="uniframe-loader", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _serve(self) -> None:
        with self._settings():
            while self._serve_one():
                pass

    def _serve_one(self) -> bool:
        turn = self._queue.get()
        if turn is None or self._is_closed:
            return False
        try:
            # Quick tasks are mostly Python, so a second thread would only compete for the interpreter.
            with self._quick_turn if len(turn.tasks) > 1 else nullcontext():
                self._do(turn)
        except BaseException as error:
            turn.error = error
        turn.done.set()
        return True

    def _do(self, turn: _Turn) -> None:
        """An error waits for its place among the results; an interrupt does not."""
        began = time.perf_counter()
        began_busy = time.thread_time()
        try:
            for result in self._work(turn.tasks):
                turn.results.append(result)
                if self._is_closed:
                    break
        except Exception as error:
            turn.error = error
        self._pace.update(len(turn.tasks), time.perf_counter() - began, time.thread_time() - began_busy)

    def stop(self) -> None:
        """Tells the threads to end after the tasks that they are at."""
        self._is_closed = True
        for _ in self._threads:
            self._queue.put(None)

    def join(self) -> None:
        # The garbage collector may close an epoch from one of its own threads, which the others may be waiting for.
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()
