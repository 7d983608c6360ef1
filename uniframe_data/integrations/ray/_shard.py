"""One shard: an ordinary replay core in a Ray actor, in which each writer has streams of its own."""

import itertools
import pickle
import secrets
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host, Leaves, Tree

from ...batches import node_of
from ...common import Request, Rows
from ...replay import SAVE_MANIFEST, ReplayBuffer, core_of
from ...samplers import (
    BASE,
    NothingToSample,
    Priorities,
    PrioritizedSampler,
    RecencySampler,
    SliceSampler,
    UniformSampler,
    layers_of,
)

LIVES = 1 << 12
_LEASE_SECONDS = 30  # A reader that is silent for this long has probably died.
_MOST_DEFERRED_BYTES = 256 << 20
# One large sample of these is as good as several small ones, and costs hardly more than one.
_DRAW_EACH_ROW_ALONE = (UniformSampler, PrioritizedSampler, RecencySampler, SliceSampler)


class Status(NamedTuple):
    """`life` tells this run of the shard from earlier ones. Of `added` steps, `restored` were added before it began."""

    life: int
    restored: int
    added: int
    size: int
    mass: float
    largest: float


class Sample(NamedTuple):
    """A shard's share of a sample, with the priority of each of its steps."""

    leaves: Leaves
    ids: Rows
    masses: Host

    def take(self, rows: slice) -> "Sample":
        return Sample({path: values[rows] for path, values in self.leaves.items()}, self.ids[rows], self.masses[rows])


def unpack_samples(answer: bytes) -> tuple[Status, list[Sample | None]]:
    """What `Shard.sample` gave: its Status, and a Sample or None for each count."""
    status, drawn = pickle.loads(answer)
    samples = []
    for counts, sample in drawn:
        if len(counts) == 1:  # It stays whole, since a user's sampler may have given another number of rows.
            samples.append(sample)
            continue
        for start, stop in itertools.pairwise(itertools.accumulate(counts, initial=0)):
            samples.append(sample.take(slice(start, stop)) if sample is not None and start < stop else None)
    return status, samples


class Lease(NamedTuple):
    """The rows that a shard keeps still for a reader. They are the same for as long as `version` is."""

    version: tuple[int, int]
    episode_lengths: Rows
    overwrites: int


class LeaseEnded(RuntimeError):
    """The rows that a reader was promised have moved."""


class _Insertion(NamedTuple):
    """Checked rows, each with its stream. The episodes of the streams `ended` do not go on."""

    leaves: Leaves
    streams: Rows
    cuts: Host
    ended: Rows


class Shard:
    """The actor. An id that leaves it is the core's id times LIVES, plus the shard's life.

    While a reader has a lease, new steps wait, so that row numbers keep their meaning from one call to the next.
    """

    def __init__(
        self, options: dict[str, Any], envs: int, writers: int, checkpoint: str | None, seconds: float
    ) -> None:
        self._checkpoint_path = checkpoint
        self._checkpoint_seconds = seconds
        self._envs = envs
        self._writers = writers
        if checkpoint is not None and Path(checkpoint, SAVE_MANIFEST).exists():
            self._buffer = ReplayBuffer.load(checkpoint, "numpy", sampler=options["sampler"])
            if core_of(self._buffer).stream_count != envs * writers or self._buffer.capacity != options["capacity"]:
                raise ValueError(f"{checkpoint} is the checkpoint of a buffer with another capacity, envs or writers")
        else:
            self._buffer = ReplayBuffer(**options)
        self._core = core_of(self._buffer)
        self._core.stream_count = envs * writers
        self._reader = self._buffer.sample_reader
        self._restored = self._core.ids.stop
        self._reader.rng = np.random.default_rng([*self._reader.rng.integers(1 << 32, size=2), self._restored])
        self._life = secrets.randbelow(LIVES)
        self._saved_at = time.monotonic()
        self._slots: dict[str, tuple[int, int]] = {}  # Each writer's streams and last message, the stalest first.
        self._leases: dict[str, float] = {}  # When each reader's lease runs out.
        self._deferred: list[_Insertion] = []
        self._deferred_rows = 0
        self._deferred_bytes = 0

    def _begin_call(self) -> None:
        """Saving comes before the call, so a checkpoint holds nothing that Ray might send again."""
        now = time.monotonic()
        if self._leases and max(self._leases.values()) < now:
            self._end_leases()
        is_due = self._checkpoint_path is not None and now - self._saved_at >= self._checkpoint_seconds
        if is_due and not self._deferred:
            self.checkpoint()

    def checkpoint(self) -> Status:
        if self._deferred:
            self._end_leases()
        if self._checkpoint_path is not None:
            self._buffer.save(self._checkpoint_path)
        self._saved_at = time.monotonic()
        return self.status()

    def _priorities(self) -> Priorities | None:
        *wrappers, sampler = layers_of(self._reader.sampler)
        if not isinstance(sampler, PrioritizedSampler):
            return None
        state = self._reader.state
        for _ in wrappers:
            state = state.setdefault(BASE, {})
        return Priorities(sampler, self._reader.timeline, state)

    def status(self, largest: float = 0) -> Status:
        """`largest` is the largest priority of any shard, which new steps get."""
        ids = self._core.ids
        added = ids.stop + self._deferred_rows
        size = min(len(ids) + self._deferred_rows, self._core.capacity)
        priorities = self._priorities()
        can_draw = self._reader.has_enough(1)
        if priorities is None:
            return Status(self._life, self._restored, added, size, len(ids) * can_draw, 0)
        priorities.largest = max(priorities.largest, largest)
        return Status(self._life, self._restored, added, size, priorities.total * can_draw, priorities.largest)

    def step_space(self) -> Space | None:
        """The space of a step as it is added, once it is known."""
        return None if self._core.store is None else self._core.store.layout.space

    # Adding

    def insert(
        self, writer: str, number: int, space: Space, leaves: Leaves, envs: Rows, cuts: Host, largest: float
    ) -> Status:
        self._begin_call()
        self.status(largest)
        if writer in self._slots and number <= self._slots[writer][1]:  # An interrupted writer has sent it again.
            return self.status()
        if self._core.store is None:
            self._core.attach(self._core.new_store(space))
        leaves = self._core.known_store().layout.space.coerce(space.assemble(leaves), None)
        slot, last = self._slots.pop(writer, (len(self._slots), None))
        if slot == self._writers:
            slot = self._slots.pop(next(iter(self._slots)))[0]
        self._slots[writer] = slot, number
        streams = np.arange(self._envs) + slot * self._envs
        goes_on = last == number - 1  # Otherwise the writer is new here, or some of its steps are lost.
        insertion = _Insertion(leaves, streams[envs], cuts, streams[:0] if goes_on else streams)
        if self._leases:
            self._defer(insertion)
        else:
            self._store(insertion)
        return self.status()

    def _store(self, insertion: _Insertion) -> None:
        self._core.index.end_episodes(insertion.ended)
        self._core.insert(self._core.known_store(), insertion.leaves, insertion.streams, insertion.cuts)

    def _defer(self, insertion: _Insertion) -> None:
        self._core.known_store().prepare(insertion.leaves)  # A refusal must reach the writer, and not a later caller.
        self._deferred.append(insertion)
        self._deferred_rows += len(insertion.streams)
        self._deferred_bytes += sum(values.nbytes for values in insertion.leaves.values())
        if self._deferred_bytes > _MOST_DEFERRED_BYTES:
            self._end_leases()

    # Sampling

    def sample(self, message: bytes) -> bytes:
        """Takes the errors, and draws a sample of each count. `unpack_samples` reads the answer.

        Both ways are pickled, since Ray sends plain bytes far quicker than anything else.
        """
        counts, largest, errors = pickle.loads(message)
        self._begin_call()
        self._take_errors(errors)
        status = self.status(largest)
        is_independent = all(type(layer) in _DRAW_EACH_ROW_ALONE for layer in layers_of(self._reader.sampler))
        together = [counts] if is_independent else [[count] for count in counts]
        drawn = [(each, self._sample(sum(each)) if sum(each) and status.mass else None) for each in together]
        return pickle.dumps((status, drawn))

    def _sample(self, count: int) -> Sample | None:
        try:
            leaves, ids = self._reader.read(count, self._reader.rng)
        except NothingToSample:
            return None
        priorities = self._priorities()
        masses = np.ones(count) if priorities is None else priorities.of(ids.reshape(count, -1)[:, 0])
        return Sample(leaves, ids * LIVES + self._life, masses)

    def _of_this_life(self, ids: Rows) -> Host:
        """After a restart, an old id may name another step."""
        return ids % LIVES == self._life

    def _take_errors(self, updates: list[tuple[Rows, Host]]) -> None:
        if not updates:
            return
        ids, errors = map(np.concatenate, zip(*updates, strict=True))
        is_mine = self._of_this_life(ids)
        if is_mine.any():
            self._reader.update(ids[is_mine] // LIVES, errors[is_mine])

    def update_priorities(self, errors: bytes) -> Status:
        self._begin_call()
        self._take_errors(pickle.loads(errors))
        return self.status()

    def update(self, ids: Rows, space: Space, leaves: Leaves) -> Status:
        self._begin_call()
        is_mine = self._of_this_life(ids)
        if is_mine.any():
            values: Tree = space.assemble({path: values[is_mine] for path, values in leaves.items()})
            self._buffer.update(ids[is_mine] // LIVES, **values)
        return self.status()

    # Reading by row

    def lease(self, reader: str) -> Lease | None:
        """Keeps the rows still until `release`. None if steps are waiting, which go first: then ask again."""
        self._begin_call()
        if self._deferred:
            return None
        node = node_of(self._buffer)
        if len(node):
            self._leases[reader] = time.monotonic() + _LEASE_SECONDS
        return Lease(self._version(), node.episodes.lengths, node.overwrites())

    def release(self, reader: str) -> None:
        self._leases.pop(reader, None)
        if not self._leases:
            self._end_leases()

    def _end_leases(self) -> None:
        deferred = self._deferred
        self._leases.clear()
        self._deferred = []
        self._deferred_rows = 0
        self._deferred_bytes = 0
        for insertion in deferred:
            self._store(insertion)

    def _version(self) -> tuple[int, int]:
        return self._life, self._core.ids.stop

    def _check_still(self, reader: str, version: tuple[int, int]) -> None:
        if version != self._version():
            raise LeaseEnded("the rows of a shard moved during a read")
        if reader in self._leases:
            self._leases[reader] = time.monotonic() + _LEASE_SECONDS

    def read(self, reader: str, version: tuple[int, int], request: Request) -> Leaves:
        self._check_still(reader, version)
        return node_of(self._buffer).read(request)

    def ids_of(self, reader: str, version: tuple[int, int], rows: Rows) -> Rows:
        self._check_still(reader, version)
        return node_of(self._buffer).ids_of(rows) * LIVES + self._life

    def rows_of(self, reader: str, version: tuple[int, int], ids: Rows) -> Rows:
        self._check_still(reader, version)
        if not self._of_this_life(ids).all():
            raise IndexError("a step of the subset was lost with its shard")
        return node_of(self._buffer).rows_of(ids // LIVES)

    def write(self, reader: str, version: tuple[int, int], rows: Rows, leaves: Leaves, only_check: bool) -> None:
        self._check_still(reader, version)
        writes = node_of(self._buffer).route_write(rows, leaves)
        for write in [] if only_check else writes:
            write()
