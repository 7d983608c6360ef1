"""Draws a sample from all shards, each in proportion to its steps or its priorities."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import ray

from uniframe_interface.arrays import Host, Leaves

from ...batches import Batch
from ...common import Rows, completely, groups
from ...replay import positive
from ...samplers import BufferReader, PrioritizedSampler, Reader, Sampler, SampleReader, Timeline
from ._cluster import Cluster
from ._shard import Sample, Status

_WEIGHT = ("weight",)


class _Asked(NamedTuple):
    """A sample that is under way, and the masses by which it was shared out among the shards."""

    count_asked: int
    masses: Host
    answers: list[Any]


def formula_of(sampler: Sampler) -> tuple[float, float] | None:
    """The settings by which the shards turn errors into priorities."""
    return (sampler.alpha, sampler.eps) if isinstance(sampler, PrioritizedSampler) else None


class ShardedReader(BufferReader):
    """The Ray buffer's own way to sample. Of `n` shards, the step with id `i` in shard `k` has the id `i * n + k`."""

    is_stateless = False

    def __init__(self, buffer: Batch, cluster: Cluster, example: Reader, formula: Any, prefetch: int) -> None:
        """`example` samples as each shard does, and `formula` is the one that the shards were made with."""
        super().__init__(buffer, None)
        self.timeline = Timeline(buffer)
        self.sampler = example.sampler
        self.n_step = example.n_step
        self.gamma = example.gamma
        self._example = example
        self._cluster = cluster
        self._formula = formula
        self._prefetch = prefetch
        self._ahead: deque[_Asked] = deque()

    @property
    def takes_priorities(self) -> bool:
        return isinstance(self.sampler, PrioritizedSampler)

    @property
    def added_keys(self) -> list[str]:
        return self._example.added_keys

    def through(self, view: Batch) -> Reader:
        if self.takes_priorities or self.n_step is not None:
            raise TypeError(
                "the shards of a RayReplayBuffer hold its priorities and sum its n-step rewards, so a view of it "
                "cannot be sampled in that way; sample the buffer itself, or pass sampler=UniformSampler()"
            )
        return SampleReader(view)

    def saved_state(self) -> dict[str, Any]:
        """The shards keep their own checkpoints."""
        return {}

    def restore(self, saved: dict[str, Any]) -> None:
        """There is nothing to restore."""

    def _check_formula(self) -> None:
        if formula_of(self.sampler) != self._formula:
            raise ValueError(
                f"alpha and eps cannot change, since each shard has its own sampler; set them back to {self._formula}"
            )

    def has_enough(self, count: int) -> bool:
        if self._cluster.known_size < max(1, count):
            self._cluster.refresh()
        return self._cluster.known_size >= max(1, count)

    def _ask(self, count: int, rng: np.random.Generator) -> _Asked:
        cluster = self._cluster
        masses = np.array([cluster.known[shard].mass for shard in range(len(cluster.shards))], float)
        shares = rng.multinomial(count, masses / masses.sum()) if masses.sum() else np.zeros(len(masses), int)
        # A shard that gives no rows is asked too, so that its mass is known for the next draw.
        pairs = zip(cluster.shards, shares.tolist(), strict=True)
        return _Asked(count, masses, [shard.sample.remote(share, cluster.largest_priority) for shard, share in pairs])

    def read(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        self._check_formula()
        count = positive("count", count)
        cluster = self._cluster
        if self._ahead and self._ahead[0].count_asked != count:
            self._ahead.clear()
        while True:
            if not self._ahead:
                cluster.refresh()
                if not any(status.mass for status in cluster.known.values()):
                    raise ValueError("there is nothing to sample: it is empty")
            cluster.send()
            while len(self._ahead) <= self._prefetch:
                self._ahead.append(self._ask(count, rng))
            asked = self._ahead.popleft()
            parts = {}
            for shard, (status, sample) in enumerate(ray.get(asked.answers)):
                cluster.note(shard, status)
                if sample is not None:
                    parts[shard] = status, sample
            if sum(len(sample.ids) for _, sample in parts.values()) == count:
                return self._join(parts, asked.masses, rng)
            self._ahead.clear()  # A shard has lost the steps that it was to give.

    def _join(
        self, parts: dict[int, tuple[Status, Sample]], believed: Host, rng: np.random.Generator
    ) -> tuple[Leaves, Rows]:
        samples = [sample for _, sample in parts.values()]
        shard_count = len(self._cluster.shards)
        ids = np.concatenate([sample.ids * shard_count + shard for shard, (_, sample) in parts.items()])
        order = rng.permutation(len(ids))
        leaves = {path: np.concatenate([each.leaves[path] for each in samples])[order] for path in samples[0].leaves}
        if self.takes_priorities:
            chances = np.concatenate(
                [sample.masses * believed[shard] / status.mass for shard, (status, sample) in parts.items()]
            )
            leaves[_WEIGHT] = ((chances.min() / chances[order]) ** self.sampler.beta).astype(np.float32)
        return leaves, ids[order]

    def update(self, ids: Rows, errors: Host) -> None:
        self._check_formula()
        if not self.takes_priorities:
            raise TypeError("a UniformSampler has no priorities; use a PrioritizedSampler")
        errors = np.array(errors, float)
        if ids.shape != errors.shape or not np.isfinite(errors).all():
            raise ValueError(f"expected a finite error for each of {len(ids)} ids, got {errors}")
        cluster = self._cluster
        largest = float(np.abs(errors).max(initial=0) + self.sampler.eps) ** self.sampler.alpha
        ids_there, shards = np.divmod(ids, len(cluster.shards))

        def send() -> None:
            cluster.largest_priority = max(cluster.largest_priority, largest)
            for shard, at in groups(shards):
                cluster.expect(shard, cluster.shards[shard].update_priorities.remote(ids_there[at], errors[at]))

        completely(send)
        cluster.confirm()
