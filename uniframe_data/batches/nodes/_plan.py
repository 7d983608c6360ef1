"""Gathers what a stack of views wants from each storage, so that one read reaches each storage once."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

from uniframe_interface.arrays import Leaves

from ...common import Request, Rows, map_shared
from ...storages import Storage

# The second half of a read. It is called once, after every view has said what it wants.
Finish: TypeAlias = Callable[[], Leaves]

# The storage that holds some rows of a leaf just as they are read, and their rows in it.
Origin: TypeAlias = tuple[Storage, Rows] | None


# Set by a Loader, so that random transforms are a function of the batch's number.
READ_KEY: ContextVar[tuple[int, ...] | None] = ContextVar("READ_KEY", default=None)
# How many consecutive rows of a read make up one sample.
SAMPLE_ROWS: ContextVar[int] = ContextVar("SAMPLE_ROWS", default=1)
# Set by a Loader that holds decoded rows, to be called in the place of each storage's `read_leaves`.
STORAGE_READER: ContextVar[Callable[[Storage, Request], Leaves] | None] = ContextVar("STORAGE_READER", default=None)


class _Demand:
    """All that one read wants of one storage."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.requests: list[Request] = []
        self._answers: list[Leaves] | None = None

    def answer(self, number: int) -> Leaves:
        if len(self.requests) == 1:
            return self._read(self.requests[0])
        if self._answers is None:
            self._answers = self._read_together()
        return self._answers[number]

    def _read(self, request: Request) -> Leaves:
        reader = STORAGE_READER.get()
        return self.storage.read_leaves(request) if reader is None else reader(self.storage, request)

    def _read_together(self) -> list[Leaves]:
        joined: dict[tuple[int, ...], Rows] = {}
        merged: Request = {}
        for path in dict.fromkeys(path for request in self.requests for path in request):
            parts = [request[path] for request in self.requests if path in request]
            identity = tuple(map(id, parts))
            if identity not in joined:
                joined[identity] = np.concatenate(parts)
            merged[path] = joined[identity]
        leaves = self._read(merged)
        used = dict.fromkeys(merged, 0)
        answers: list[Leaves] = []
        for request in self.requests:
            answers.append({path: leaves[path][used[path] : used[path] + len(rows)] for path, rows in request.items()})
            used.update({path: used[path] + len(rows) for path, rows in request.items()})
        return answers


class ReadPlan:
    """One read. Each node adds what it wants of a storage; the first answer that is asked for reads it all."""

    is_dry = False
    """Whether the read is only being planned, and will not be finished."""

    def __init__(self) -> None:
        self._demands: dict[int, _Demand] = {}
        self._owners: dict[int, tuple[Rows, Rows]] = {}

    def hand_down(self, rows: Rows, owners: Rows) -> None:
        """Says which sample each of a view's new `rows` is for, should a random transform below ask."""
        self._owners[id(rows)] = rows, owners

    def owners(self, rows: Rows) -> Rows:
        """The sample that each of these rows is for."""
        return self._owners[id(rows)][1] if id(rows) in self._owners else np.arange(len(rows)) // SAMPLE_ROWS.get()

    def moved(self, move: Callable[[Rows], Rows], request: Request, is_random: bool) -> Request:
        """The request with each row moved to another."""
        moved = map_shared(move, request)
        for path in request if is_random else ():
            self.hand_down(moved[path], self.owners(request[path]))
        return moved

    def add(self, storage: Storage, request: Request) -> Finish:
        """Notes a request to a storage, and returns the function that gives its answer."""
        if not request:
            return dict
        demand = self._demands.get(id(storage)) or self._demands.setdefault(id(storage), _Demand(storage))
        demand.requests.append(request)
        return functools.partial(demand.answer, len(demand.requests) - 1)
