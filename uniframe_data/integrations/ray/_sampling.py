"""Draws a sample from all shards, each in proportion to its steps or its priorities."""

import functools
import pickle
from collections import deque
from typing import Any

import numpy as np
import ray

from uniframe_interface.arrays import Host, Leaves

from ...batches import Batch
from ...common import Rows, completely, groups, positive
from ...samplers import (
    BufferReader,
    EpisodeSampler,
    NothingToSample,
    PrioritizedSampler,
    Reader,
    Sampler,
    SampleReader,
    SliceSampler,
    Timeline,
    UniformSampler,
    layers_of,
    takes_priorities,
)
from ._cluster import Cluster
from ._shard import Sample, Status, unpack_samples

_WEIGHT = ("weight",)
_MOST_TRIES = 100


def _draws_sequences(sampler: Sampler) -> bool:
    """Such a sampler can draw a sample of any size once there is one slice or episode."""
    layers = layers_of(sampler)
    mixed = getattr(layers[-1], "mixed_samplers", ())
    return any(isinstance(layer, SliceSampler | EpisodeSampler) for layer in layers) or any(
        map(_draws_sequences, mixed)
    )


class _Asked:
    """Samples that are under way in one call to each shard, and the masses by which they were shared out."""

    def __init__(self, count: int, samples: int, masses: Host, answers: list[Any]) -> None:
        self.count = count
        self.left = samples
        self.masses = masses
        self._answers = answers

    @functools.cached_property
    def answers(self) -> list[tuple[Status, list[Sample | None]]]:
        return list(map(unpack_samples, ray.get(self._answers)))


def formula_of(sampler: Sampler) -> list[dict[str, Any]]:
    """The plain settings that the shards draw by. Only `beta` is applied here, and so may change."""
    plain = int | float | str | bool
    found = [
        {name: value for name, value in vars(layer).items() if isinstance(value, plain)} for layer in layers_of(sampler)
    ]
    return [{name: value for name, value in each.items() if not name.startswith("_")} for each in found]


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
        return takes_priorities(self.sampler)

    @property
    def _prioritized(self) -> PrioritizedSampler | None:
        innermost = layers_of(self.sampler)[-1]
        return innermost if isinstance(innermost, PrioritizedSampler) else None

    @property
    def added_keys(self) -> list[str]:
        return self._example.added_keys

    def through(self, view: Batch) -> Reader:
        if type(self.sampler) is not UniformSampler or self.n_step is not None:
            raise TypeError(
                "the shards of a RayReplayBuffer hold its priorities, draw its slices and sum its n-step rewards, "
                "so a view of it cannot be sampled in that way; sample the buffer itself, or pass "
                "sampler=UniformSampler()"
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
                "a setting such as alpha cannot change, since each shard has its own sampler; "
                f"set them back to {self._formula}"
            )

    def _is_known_to_have(self, count: int) -> bool:
        has_steps = self._cluster.known_size >= max(1, count) or _draws_sequences(self.sampler)
        return has_steps and any(status.mass for status in self._cluster.known.values())

    def has_enough(self, count: int) -> bool:
        if not self._is_known_to_have(count):
            self._cluster.refresh()
        return self._is_known_to_have(count)

    def _ask(self, count: int, samples: int, rng: np.random.Generator) -> _Asked:
        cluster = self._cluster
        masses = np.array([cluster.known[shard].mass for shard in range(len(cluster.shards))], float)
        shares = np.zeros((samples, len(masses)), int)
        if masses.sum():
            shares = rng.multinomial(count, masses / masses.sum(), samples)
        # A shard that gives no rows is asked too, so that its mass is known for the next draw.
        answers = [
            shard.sample.remote(pickle.dumps((counts, cluster.largest_priority, cluster.take_errors(number))))
            for number, (shard, counts) in enumerate(zip(cluster.shards, shares.T.tolist(), strict=True))
        ]
        return _Asked(count, samples, masses, answers)

    def read(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        self._check_formula()
        count = positive("count", count)
        cluster = self._cluster
        if self._ahead and self._ahead[0].count != count:
            self._ahead.clear()
        for _ in range(_MOST_TRIES):
            if not self._ahead:
                cluster.refresh()
                if not any(status.mass for status in cluster.known.values()):
                    raise NothingToSample("there is nothing to sample: it is empty, or has nothing for its sampler")
            cluster.send()
            under_way = sum(asked.left for asked in self._ahead)
            if under_way <= 1:  # A call costs more than a sample does, so each asks for as many as it may.
                self._ahead.append(self._ask(count, self._prefetch + 1 - under_way, rng))
            asked = self._ahead[0]
            parts = {}
            for shard, (status, samples) in enumerate(asked.answers):
                cluster.note(shard, status)
                if (sample := samples[-asked.left]) is not None:
                    parts[shard] = status, sample
            completely(functools.partial(self._use_up, asked, asked.left - 1))
            if sum(len(sample.ids) for _, sample in parts.values()) == count:
                return self._join(parts, asked.masses, rng)
            self._ahead.clear()  # A shard has lost the steps that it was to give.
        raise NothingToSample(f"the shards do not give the {count} rows that {self.sampler!r} is asked for")

    def _use_up(self, asked: _Asked, left: int) -> None:
        if not left and asked in self._ahead:
            self._ahead.remove(asked)
        asked.left = left

    def _join(
        self, parts: dict[int, tuple[Status, Sample]], believed: Host, rng: np.random.Generator
    ) -> tuple[Leaves, Rows]:
        samples = [sample for _, sample in parts.values()]
        shard_count = len(self._cluster.shards)
        ids = np.concatenate([sample.ids * shard_count + shard for shard, (_, sample) in parts.items()])
        order = rng.permutation(len(ids))
        leaves = {
            path: np.concatenate([each.leaves[path] for each in samples]).take(order, 0) for path in samples[0].leaves
        }
        if (prioritized := self._prioritized) is not None:
            chances = np.concatenate(
                [sample.masses * believed[shard] / status.mass for shard, (status, sample) in parts.items()]
            )
            leaves[_WEIGHT] = ((chances.min() / chances[order]) ** prioritized.beta).astype(np.float32)
        return leaves, ids[order]

    def update(self, ids: Rows, errors: Host) -> None:
        self._check_formula()
        if not self.takes_priorities:
            raise TypeError(f"a {type(self.sampler).__name__} has no priorities; use a PrioritizedSampler")
        errors = np.array(errors, float)
        if ids.shape != errors.shape or not np.isfinite(errors).all():
            raise ValueError(f"expected a finite error for each of {len(ids)} ids, got {errors}")
        cluster = self._cluster
        sampler = self._prioritized
        largest = float(np.abs(errors).max(initial=0) + sampler.eps) ** sampler.alpha if sampler else 0
        ids_there, shards = np.divmod(ids, len(cluster.shards))

        def note() -> None:
            cluster.largest_priority = max(cluster.largest_priority, largest)
            for shard, at in groups(shards):
                cluster.unsent_errors[shard].append((ids_there[at], errors[at]))

        completely(note)
        if (
            not self._ahead or max(map(len, cluster.unsent_errors)) > self._prefetch + 1
        ):  # No sample will take them soon.
            cluster.send_errors()
