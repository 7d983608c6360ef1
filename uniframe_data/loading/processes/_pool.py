"""The worker processes of a Loader, which last from epoch to epoch."""

import itertools
import math
import os
import weakref
from collections.abc import Iterator
from dataclasses import replace

from uniframe_interface.arrays import Leaves

from ...batches import Batch
from ...common import Lock, cores_of_rank, locked, thread_count
from ...files import CAN_SHARE_MEMORY, SharedFile, nameless_file
from ...samplers import Reader
from .._epoch import Settings
from .._workers import Workers
from ._describing import Description, describe
from ._messages import BeginEpoch
from ._process import Launch
from ._tasks import Assignment, Task
from ._worker import Worker

_THREAD_VARIABLES = ("UNIFRAME_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_serials = itertools.count()


class EpochInWorkers:
    """Keeps the workers busy with the batches of an epoch, and towards its end with the first of the next one."""

    def __init__(
        self, workers: list[Worker], description: Description, message: BeginEpoch, numbers: range, is_ahead: bool
    ) -> None:
        self._workers = workers
        self._description = description
        has_pool = message.settings.shuffle == "blocks" and CAN_SHARE_MEMORY
        shared_pool = SharedFile(nameless_file("uniframe-blocks")) if has_pool else None
        self._assignment = Assignment(replace(message, serial=next(_serials)), description.content, shared_pool)
        self._numbers = numbers
        self._unassigned = numbers
        self._tasks: dict[int, Task] = {}
        self._is_under_way = is_ahead
        self._made_in_process = os.getpid()
        self._lock = Lock()
        self._next_epoch: EpochInWorkers | None = None
        self._looks_ahead = not description.may_go_stale

    def is_for(self, description: Description, message: BeginEpoch, numbers: range) -> bool:
        own = replace(self._assignment.message, serial=message.serial)
        return self._description is description and (own, self._numbers) == (message, numbers)

    def read(self, numbers: range) -> Iterator[Leaves]:
        for number in numbers:
            self._hand_out()
            task = self._tasks.get(number)
            if task is None:
                raise RuntimeError("the Loader was closed")
            leaves = task.result()
            self._tasks.pop(number, None)
            self._is_under_way = True
            self._hand_out()
            yield leaves

    @locked
    def _hand_out(self) -> None:
        message = self._assignment.message
        # The first batch comes sooner while it shares its worker, and the network, with no later one.
        room = message.batches_under_way if self._is_under_way else len(self._workers)
        room = self.fill(room)
        if room > 0 and self._is_under_way and self._looks_ahead and not self._assignment.has_ended:
            if self._next_epoch is None:
                following = replace(message, number=message.number + 1)
                everything = range(self._numbers.stop)
                self._next_epoch = EpochInWorkers(self._workers, self._description, following, everything, True)
            self._next_epoch.fill(room)

    @locked
    def take_next_epoch(self) -> "EpochInWorkers | None":
        """The epoch that this one has begun, if any. It begins no other after this."""
        self._looks_ahead = False
        following = self._next_epoch
        self._next_epoch = None
        return following

    def fill(self, count: int) -> int:
        """Sees to it that `count` batches are under way. Returns how many more there would be room for."""
        while self._unassigned and len(self._tasks) < count and not self._assignment.has_ended:
            task = Task(self._assignment, self._unassigned[0])
            # In this order, Ctrl-C can leave a batch to be read twice, but none that is waited for in vain.
            min(self._workers, key=lambda worker: worker.load).submit(task)
            self._tasks[task.number] = task
            self._unassigned = self._unassigned[1:]
        return count - len(self._tasks)

    def close(self) -> None:
        """The workers go on to the next epoch. It may be repeated."""
        if self._made_in_process != os.getpid():
            return
        self._assignment.has_ended = True
        self._assignment.shared_pool = None
        for worker in self._workers:
            worker.end_epoch(self._assignment)
        for task in list(self._tasks.values()):
            task.finish(RuntimeError("the Loader was closed"))
        self._tasks.clear()


def _stop(workers: list[Worker], owner: int) -> None:
    if os.getpid() == owner:  # Otherwise this is a forked child, and the workers are its parent's.
        for process in [worker.stop() for worker in workers]:
            if process is not None:
                process.join()


class WorkerPool:
    """Ends its workers when it is closed or collected, or when the program ends."""

    def __init__(self, batch: Batch, reader: Reader | None, plan: Workers) -> None:
        self.owner = os.getpid()
        self._data = batch, reader
        self._under_way = plan.under_way
        budget = thread_count() if os.environ.get("UNIFRAME_THREADS") else cores_of_rank()
        threads = dict.fromkeys(_THREAD_VARIABLES, str(max(1, budget // plan.processes)))
        environment = {**os.environ, **threads, **batch.backend.worker_environment()}
        at_once = math.ceil(plan.under_way / plan.processes) if plan.waits_for_server else 1
        shelf = SharedFile(nameless_file("uniframe-indexes")) if CAN_SHARE_MEMORY else None
        self._workers = [Worker(Launch(environment, at_once, shelf)) for _ in range(plan.processes)]
        self._description: Description | None = None
        self._latest: EpochInWorkers | None = None
        self.close = weakref.finalize(self, _stop, self._workers, self.owner)

    def epoch(self, settings: Settings, number: int, numbers: range) -> EpochInWorkers:
        """The data is described anew, since a transform or a sampler may have been changed since the last epoch."""
        description = describe(*self._data)
        if self._description is None or description != self._description or description.may_go_stale:
            self._description = description
        message = BeginEpoch(0, settings, number, self._under_way)
        epoch = None if self._latest is None else self._latest.take_next_epoch()
        if epoch is None or not epoch.is_for(self._description, message, numbers):
            if epoch is not None:
                epoch.close()
            epoch = EpochInWorkers(self._workers, self._description, message, numbers, False)
        self._latest = epoch
        return epoch
