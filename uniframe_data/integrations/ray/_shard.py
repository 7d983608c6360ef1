"""One shard: an ordinary ReplayBuffer, in which each writer has streams of its own."""

import secrets
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host, Leaves

from ...common import Rows
from ...replay import ReplayBuffer
from ...replay._blocks import MANIFEST
from ...replay._tables import NEXT_AGE

LIVES = 1 << 12


class Status(NamedTuple):
    """`life` tells this run of the shard from earlier ones. Of `added` steps, `restored` were added before it began."""

    life: int
    restored: int
    added: int
    size: int
    mass: float
    largest: float


class Sample(NamedTuple):
    space: Space
    leaves: Leaves
    ids: Rows
    masses: Host


class Shard:
    def __init__(
        self, options: dict[str, Any], envs: int, writers: int, checkpoint: str | None, seconds: float
    ) -> None:
        self._path, self._seconds, self._envs, self._writers = checkpoint, seconds, envs, writers
        if checkpoint is not None and Path(checkpoint, MANIFEST).exists():
            self._buffer = ReplayBuffer.load(checkpoint, "numpy")
            if self._buffer._stream_count != envs * writers or self._buffer.capacity != options["capacity"]:
                raise ValueError(f"{checkpoint} is the checkpoint of a buffer with another capacity, envs or writers")
        else:
            self._buffer = ReplayBuffer(**options)
            self._buffer._stream_count = envs * writers
        self._buffer._sampling._rng = np.random.default_rng(
            [*self._buffer._sampling._rng.integers(1 << 32, size=2), self._added]
        )
        self._life, self._restored, self._saved_at = secrets.randbelow(LIVES), self._added, time.monotonic()
        self._slots: dict[str, tuple[int, int]] = {}  # Each writer's streams and last message, the stalest first.

    @property
    def _added(self) -> int:
        return self._buffer._steps.ids.stop

    def _begin_call(self) -> None:
        """Saving comes before the call, so a checkpoint holds nothing that Ray might send again."""
        if self._path is not None and time.monotonic() - self._saved_at >= self._seconds:
            self.checkpoint()

    def checkpoint(self) -> Status:
        if self._path is not None:
            self._buffer.save(self._path)
        self._saved_at = time.monotonic()
        return self.status()

    def status(self, largest: float = 0) -> Status:
        """`largest` is the largest priority of any shard, which new steps get."""
        buffer, state = self._buffer, self._buffer._sampling._state
        if not hasattr(buffer.sampler, "_catch_up"):
            return Status(self._life, self._restored, self._added, len(buffer), len(buffer), 0)
        buffer.sampler._catch_up(buffer._steps, state)
        state["largest"] = max(state["largest"], largest)
        return Status(self._life, self._restored, self._added, len(buffer), float(state["tree"][0]), state["largest"])

    def insert(
        self, writer: str, number: int, space: Space, leaves: Leaves, envs: Rows, cuts: Host, largest: float
    ) -> Status:
        self._begin_call()
        self.status(largest)
        if writer in self._slots and number <= self._slots[writer][1]:  # An interrupted writer has sent it again.
            return self.status()
        buffer = self._buffer
        contents = buffer._ring.contents or buffer._contents_for(space)
        leaves = contents.layout.space.coerce(space.assemble(leaves), None)
        slot, last = self._slots.pop(writer, (len(self._slots), None))
        if slot == self._writers:
            slot = self._slots.pop(next(iter(self._slots)))[0]
        self._slots[writer] = slot, number
        if last != number - 1:  # The writer is new here, or some of its steps are lost.
            contents.ledger.streams[slot * self._envs : (slot + 1) * self._envs, NEXT_AGE] = 0
        for at in buffer._chunks(len(envs), contents):
            buffer._commit(
                contents, [({p: v[at] for p, v in leaves.items()}, envs[at] + slot * self._envs, cuts[at].copy())]
            )
        return self.status()

    def sample(self, count: int, largest: float) -> tuple[Status, Sample | None]:
        self._begin_call()
        status, buffer = self.status(largest), self._buffer
        if not count or not status.mass:
            return status, None
        leaves, ids = buffer._sampling._read(count, buffer._sampling._rng)
        state = buffer._sampling._state
        masses = state["tree"][state["starts"][-2] + ids % buffer.capacity] if "tree" in state else np.ones(count)
        return status, Sample(buffer.space, leaves, ids * LIVES + self._life, masses)

    def update(self, ids: Rows, errors: Host) -> Status:
        self._begin_call()
        if (mine := ids % LIVES == self._life).any():  # After a restart, an old id may name another step.
            self._buffer.update_priorities(ids[mine] // LIVES, errors[mine])
        return self.status()
