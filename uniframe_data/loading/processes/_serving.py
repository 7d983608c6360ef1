"""What runs in a worker process."""

import functools
import os
import pickle
import queue
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import cloudpickle

from uniframe_interface.arrays import Leaves, use_allocator
from uniframe_interface.backends import NUMPY
from uniframe_interface.transforms import PendingPictures

from ...files import Pool, SharedFile, open_shelf
from .._epoch import Epoch
from ..blocks import BlockOptions
from ._arena import Arena
from ._messages import Answer, BeginEpoch, EndEpoch, Loan, Read, Start

_WATCH_SECONDS = 0.5


def _once(make: Callable[[], Any]) -> Callable[[], Any]:
    """A fault is raised by each call, so that it reaches the trainer with each batch."""
    return functools.partial(Pool(1).get, None, make)


def _portable(error: BaseException) -> bytes:
    try:
        content: bytes = cloudpickle.dumps(error)
        pickle.loads(content)
    except Exception:
        return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return content


def _on_host(leaves: Leaves) -> Leaves:
    return {
        path: PendingPictures(NUMPY.adopt_array(value.values), value.steps)
        if isinstance(value, PendingPictures)
        else NUMPY.adopt_array(value)
        for path, value in leaves.items()
    }


class _Server:
    """One thread listens to the trainer, and the others read batches."""

    def __init__(self, start: Start, answers: Any) -> None:
        self._answers = answers
        self._answering = threading.Lock()
        self._socket = None if start.socket is None else socket.socket(fileno=start.socket)
        self._arena = None if start.arena is None else Arena(SharedFile(start.arena))
        if self._arena is not None:
            use_allocator(self._arena.allocate)
            os.register_at_fork(after_in_child=lambda: use_allocator(lambda size: None))
        if start.shelf is not None:
            with suppress(OSError):  # There may be a limit on addresses.
                open_shelf(SharedFile(start.shelf))
        self._data: Callable[[], Any] = tuple
        self._epochs: dict[int, Callable[[], Epoch]] = {}
        self._reads: queue.SimpleQueue[Read] = queue.SimpleQueue()

    def listen(self, requests: Any) -> NoReturn:
        try:
            while requests.peek(1):
                self._handle(pickle.load(requests))
        finally:
            os._exit(0)

    def _handle(self, message: BeginEpoch | EndEpoch | Read) -> None:
        if isinstance(message, BeginEpoch):
            self._begin(message)
        elif isinstance(message, EndEpoch):
            del self._epochs[message.serial]
        else:
            if self._arena is not None:
                self._arena.take_back(message.returned)
            self._reads.put(message)

    def _begin(self, epoch: BeginEpoch) -> None:
        if epoch.described is not None:
            self._data = _once(functools.partial(_load_and_drop, [epoch.described]))
        shared = None
        if epoch.has_shared_pool and self._socket is not None:
            shared = SharedFile(socket.recv_fds(self._socket, 1, 1)[1][0])
        arguments = epoch.settings, epoch.number, BlockOptions(epoch.batches_under_way, shared)
        self._epochs[epoch.serial] = _once(functools.partial(_make_epoch, self._data, *arguments))

    def work(self) -> NoReturn:
        while True:
            answer = self._answer(self._reads.get())
            try:
                with self._answering:
                    pickle.dump(answer, self._answers, 5)
                    self._answers.flush()
            except OSError:
                os._exit(0)

    def _answer(self, read: Read) -> Answer:
        loans: list[Loan] = []

        def goes_through_pipe(buffer: pickle.PickleBuffer) -> bool:
            loan = None if self._arena is None else self._arena.lend(buffer)
            loans.extend([] if loan is None else [loan])
            return loan is None

        try:
            epoch = self._epochs.get(read.serial)
            (leaves,) = [{}] if epoch is None else epoch().read(range(read.number, read.number + 1))
            return Answer(read.ticket, cloudpickle.dumps(_on_host(leaves), 5, goes_through_pipe), loans)
        except BaseException as error:
            return Answer(read.ticket, _portable(error), loans, "".join(traceback.format_exception(error)))


def _load_and_drop(pickled: list[bytes]) -> Any:
    """The bytes may hold a whole dataset, which is not to be kept twice."""
    data = pickle.loads(pickled[0])
    pickled.clear()
    return data


def _make_epoch(data: Callable[[], Any], *arguments: Any) -> Epoch:
    batch, reader = data()
    return Epoch(batch, reader, *arguments)


def _end_with(trainer: int) -> NoReturn:
    """A child that the trainer has forked keeps the pipes open, so their end alone would not tell."""
    while os.getppid() == trainer:
        time.sleep(_WATCH_SECONDS)
    os._exit(0)


def serve() -> None:
    requests: Any = sys.stdin.buffer
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a transform prints must not get among the answers.
    start: Start = pickle.load(requests)
    server = _Server(start, answers)
    jobs: list[Callable[[], object]] = [functools.partial(server.listen, requests)]
    jobs += [server.work] * (start.threads - 1)
    if os.name == "posix":  # Windows has no fork, and may put a launcher in between.
        jobs.append(functools.partial(_end_with, start.trainer))
    for job in jobs:
        threading.Thread(target=job, daemon=True).start()
    server.work()
