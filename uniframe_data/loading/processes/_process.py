"""One worker process, as the trainer sees it. Threads do all the talking, so Ctrl-C cannot cut a message short."""

import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from uniframe_interface.arrays import Leaves

from ...files import SharedFile, nameless_file
from ._borrowing import Borrower
from ._messages import Answer, EndEpoch, Read, Start
from ._tasks import Assignment, Task

_PROGRAM = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {}._serving import serve; serve()"


class WorkerTraceback(Exception):
    """Where a worker process raised an error."""


class Launch(NamedTuple):
    """How to start a worker. It reads `threads` batches at a time. Without a `shelf`, it shares no memory."""

    environment: Mapping[str, str]
    threads: int
    shelf: SharedFile | None


class Process:
    """Starts a worker. `on_answer` gets each ticket with its outcome, and `on_end` the exit status."""

    def __init__(
        self, launch: Launch, on_answer: Callable[[int, Leaves | BaseException], None], on_end: Callable[[int], None]
    ) -> None:
        self._on_answer = on_answer
        self._on_end = on_end
        self._outbox: queue.SimpleQueue[Task | Assignment | None] = queue.SimpleQueue()
        self._borrower: Borrower | None = None
        self._socket: socket.socket | None = None
        self._begun: set[int] = set()
        self._described: bytes | None = None
        start = self._start_process(launch)
        self._threads = [
            threading.Thread(target=self._send_all, args=(start,), name="uniframe-to-worker", daemon=True),
            threading.Thread(target=self._receive_all, name="uniframe-from-worker", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def _start_process(self, launch: Launch) -> Start:
        start = Start(os.getpid(), launch.threads, None, None, None)
        if launch.shelf is None:
            self._popen = _spawn(launch, start)
            return start
        arena = SharedFile(nameless_file("uniframe-batches"))
        with suppress(OSError):  # Under a limit on addresses, batches come through the pipe.
            self._borrower = Borrower(arena)
            start = start._replace(arena=arena.descriptor)
        self._socket, its_end = socket.socketpair()
        with its_end:
            start = start._replace(shelf=launch.shelf.descriptor, socket=its_end.fileno())
            self._popen = _spawn(launch, start)
        return start

    def send(self, item: Task | Assignment) -> None:
        """Asks for a batch, or says that an epoch has ended."""
        self._outbox.put(item)

    def _send_all(self, start: Start) -> None:
        with suppress(OSError):  # The receiver sees to a worker that has ended.
            self._write(sys.path)
            self._write(start)
            while self._send_one(self._outbox.get()):
                pass
        self._popen.stdin.raw.close()
        if self._socket is not None:
            self._socket.close()

    def _send_one(self, item: Task | Assignment | None) -> bool:
        if isinstance(item, Task):
            self._begin(item.assignment)
            returned = [] if self._borrower is None else self._borrower.returned()
            self._write(Read(item.ticket, item.assignment.message.serial, item.number, returned))
        elif item is not None and item.message.serial in self._begun:
            self._begun.remove(item.message.serial)
            self._write(EndEpoch(item.message.serial))
        return item is not None

    def _begin(self, assignment: Assignment) -> None:
        message = assignment.message
        shared = assignment.shared_pool
        if message.serial in self._begun or assignment.has_ended:
            return
        self._begun.add(message.serial)
        if shared is not None and self._socket is not None:
            socket.send_fds(self._socket, [b"."], [shared.descriptor])
            message = replace(message, has_shared_pool=True)
        if assignment.described is not self._described:
            message = replace(message, described=assignment.described)
            self._described = assignment.described
        self._write(message)

    def _write(self, message: object) -> None:
        pickle.dump(message, self._popen.stdin, 5)
        self._popen.stdin.flush()

    def _receive_all(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._popen.stdout as answers:
            while True:
                self._receive(pickle.load(answers))
        self._popen.kill()
        self._outbox.put(None)
        self._on_end(self._popen.wait())

    def _receive(self, answer: Answer) -> None:
        buffers: list[Any] = [] if self._borrower is None else list(map(self._borrower.borrow, answer.loans))
        try:
            outcome = pickle.loads(answer.content, buffers=buffers)
        except Exception as error:
            outcome = error
        if answer.traceback:
            outcome.__cause__ = WorkerTraceback(f"\n{answer.traceback}")
        self._on_answer(answer.ticket, outcome)

    def kill(self) -> None:
        self._popen.kill()

    def join(self) -> None:
        # The garbage collector may close a Loader from one of these very threads.
        if threading.current_thread() not in self._threads:
            self._popen.wait()
            for thread in self._threads:
                thread.join(5)  # A child of the worker may keep its pipes open.


def _spawn(launch: Launch, start: Start) -> Any:
    """In a session of its own it does not get Ctrl-C; it is stopped from here, or ends when this process does."""
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM.format(__package__)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=launch.environment,
        pass_fds=[descriptor for descriptor in (start.arena, start.shelf, start.socket) if descriptor is not None],
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # The same on Windows.
    )
