"""What one process knows of the shards, and the messages that it has under way to them."""

import pickle
import warnings
from collections import deque
from typing import Any

import ray

from uniframe_interface import Space
from uniframe_interface.arrays import Host

from ...common import DataWarning, Rows
from ._outbox import Outbox
from ._shard import Status

_MOST_UNCONFIRMED = 32


class Cluster:
    """The shards as one process sees them. Every answer of a shard brings its `Status`."""

    def __init__(self, shards: list[Any], outbox: Outbox) -> None:
        self.shards = shards
        self.outbox = outbox
        self.step_space: Space | None = None  # That of the steps in the outbox.
        self.known: dict[int, Status] = {}
        self.largest_priority = 0.0
        self.lost_steps = 0
        # For each shard, the ids and errors that go with the next call, since a call costs more than its work.
        self.unsent_errors: list[list[tuple[Rows, Host]]] = [[] for _ in shards]
        self._unconfirmed: deque[tuple[int, Any]] = deque()
        self._ended_lives: set[tuple[int, int]] = set()

    @property
    def known_size(self) -> int:
        return sum(status.size for status in self.known.values())

    def note(self, shard: int, status: Status) -> None:
        known = self.known.get(shard, status)
        if (shard, status.life) in self._ended_lives or (known.life == status.life and known.added > status.added):
            return
        self.known[shard] = status
        self.largest_priority = max(self.largest_priority, status.largest)
        if known.life != status.life:
            self._ended_lives.add((shard, known.life))
            lost = max(0, known.added - status.restored)
            self.lost_steps += lost
            origin = "from its checkpoint" if status.restored else "empty"
            warnings.warn(
                f"shard {shard} died and started again {origin}; {lost} or more steps are lost", DataWarning, 5
            )

    def expect(self, shard: int, answer: Any) -> None:
        """Notes a call whose Status is still to come."""
        self._unconfirmed.append((shard, answer))

    def confirm(self, leave: int = _MOST_UNCONFIRMED) -> None:
        """Waits until no more than `leave` calls are without an answer."""
        while len(self._unconfirmed) > leave:
            shard, answer = self._unconfirmed.popleft()
            self.note(shard, ray.get(answer))

    def send(self) -> None:
        """Sends the steps in the outbox."""
        self.outbox.pack()
        messages = self.outbox.messages
        while messages:
            shard, number, *rows = messages[0]
            insert = self.shards[shard].insert
            self.expect(shard, insert.remote(self.outbox.name, number, self.step_space, *rows, self.largest_priority))
            messages.popleft()
        self.confirm()

    def take_errors(self, shard: int) -> list[tuple[Rows, Host]]:
        errors, self.unsent_errors[shard] = self.unsent_errors[shard], []
        return errors

    def send_errors(self) -> None:
        for number, shard in enumerate(self.shards):
            if self.unsent_errors[number]:
                self.expect(number, shard.update_priorities.remote(pickle.dumps(self.take_errors(number))))
        self.confirm()

    def flush(self) -> None:
        self.send()
        self.send_errors()
        self.confirm(0)

    def refresh(self) -> None:
        """Brings `known` up to date."""
        self.flush()
        for number, shard in enumerate(self.shards):
            self.expect(number, shard.status.remote(self.largest_priority))
        self.confirm(0)
