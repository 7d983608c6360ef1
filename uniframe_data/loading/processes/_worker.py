"""A place in the pool of workers. If its process is killed, another takes over and reads its batches again."""

import logging

from uniframe_interface.arrays import Leaves

from ...common import Lock, locked, uninterrupted
from ._process import Launch, Process
from ._tasks import Assignment, Task

_MOST_DEATHS = 3  # Of workers at one batch. By then it is the batch that kills them.


class Worker:
    """Reads the tasks that it is given, in order. Its process starts with the first."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._process: Process | None = None
        self._tasks: dict[int, Task] = {}
        self._is_closed = False
        self._lock = Lock()

    @property
    def load(self) -> int:
        return len(self._tasks)

    @locked
    def submit(self, task: Task) -> None:
        if self._process is None and not self._is_closed:
            uninterrupted(self._start)
        if self._process is None or self._is_closed:
            task.finish(RuntimeError("the Loader was closed"))
            return
        self._tasks[task.ticket] = task
        self._process.send(task)

    def end_epoch(self, assignment: Assignment) -> None:
        process = self._process
        if process is not None:
            process.send(assignment)

    def _start(self) -> None:
        self._process = Process(self._launch, self._take_answer, self._take_over)
        if self._is_closed:
            self._process.kill()

    def _take_answer(self, ticket: int, outcome: Leaves | BaseException) -> None:
        task = self._tasks.pop(ticket, None)
        if task is not None:
            task.finish(outcome)

    @locked
    def _take_over(self, status: int) -> None:
        self._process = None
        tasks = list(self._tasks.values())
        self._tasks.clear()
        for task in tasks[: self._launch.threads]:
            task.deaths += 1
        if not self._is_closed:
            logging.getLogger("uniframe").warning("a worker process ended with status %s, and is replaced", status)
        for task in tasks:
            try:
                if task.deaths >= _MOST_DEATHS:
                    place = f"{task.deaths} times at batch {task.number}"
                    raise RuntimeError(f"a worker process ended with status {status}, {place}; was it out of memory?")
                if not task.assignment.has_ended:
                    self.submit(task)
            except (RuntimeError, OSError) as error:
                task.finish(error)

    def stop(self) -> Process | None:
        """Kills the process, and returns it to be waited for. It takes no lock, since a finalizer may call it."""
        self._is_closed = True
        process = self._process
        if process is not None:
            process.kill()
        return process
