"""A fixed ratio of rows from each of several sources."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Leaves

from ..batches._by_source import split_by_source
from ..batches._combined import interleave
from ..batches._plan import READ_KEY
from ..common import Rows, groups
from ._base import Sampler, State
from ._steps import Steps

if TYPE_CHECKING:
    from ._sampling import Sampling


def _checked_weights(weights: Sequence[float]) -> list[float]:
    checked = [float(weight) for weight in weights]
    if not all(0 <= weight < math.inf for weight in checked) or not any(checked):
        raise ValueError(f"weights are finite, not negative, and not all 0; got {checked}")
    return checked


class MixtureSampler(Sampler):
    """Takes a fixed share of each sample from each source of a CombinedBatch, or of any view of one.

    `source` has the number of each row's source. A ReplayBuffer among the sources samples in its own way; the others
    uniformly, or by their entry in `samplers`. Where only some sources give `weight` or `discount`, the rows of the
    others get 1 and gamma. `weights` may be set between samples.
    """

    _added_keys = ("source",)
    _draws_single_steps = False

    def __init__(self, weights: Sequence[float], samplers: Sequence[Sampler | None] | None = None) -> None:
        self.weights = _checked_weights(weights)
        self.samplers = [None] * len(self.weights) if samplers is None else list(samplers)
        self._is_sequential = any(sampler and sampler._is_sequential for sampler in self.samplers)

    def _restore(self, steps: Steps, state: State, saved: State) -> None:
        for part, saved_part in zip(state["parts"], saved["parts"], strict=True):
            part.clear()
            part.update(saved_part)


class Mixture:
    """A MixtureSampler at work: a Sampling for each source, and the joining of their samples."""

    def __init__(self, outer: "Sampling", sampler: MixtureSampler) -> None:
        from ._sampling import sampling_of

        sources = split_by_source(outer._batch)
        if not len(sources) == len(sampler.weights) == len(sampler.samplers):
            raise ValueError(f"there are {len(sources)} sources, but the mixture is {sampler}")
        self._parts: list[Sampling] = [
            sampling_of(source, chosen)
            if outer.n_step is None
            else type(outer)(source, chosen, n_step=outer.n_step, gamma=outer.gamma)
            for source, chosen in zip(sources, sampler.samplers, strict=True)
        ]
        self._sampler = sampler
        self._part_samplers = list(sampler.samplers)
        if len(gammas := {part.gamma for part in self._parts if part.n_step is not None}) > 1:
            raise ValueError(f"the sources discount by different gammas: {sorted(gammas)}")
        self._fills: dict[KeyPath, float] = {("weight",): 1.0, ("discount",): next(iter(gammas), outer.gamma)}
        outer._state["parts"] = [part._state for part in self._parts if not part._batch._live]

    @property
    def _bounds(self) -> Host:
        """Where each source's share begins and ends, from 0 to 1, by the weights as they are now."""
        weights = _checked_weights(self._sampler.weights)
        if len(weights) != len(self._parts):
            raise ValueError(f"there are {len(self._parts)} sources, but the mixture is {self._sampler}")
        if list(self._sampler.samplers) != self._part_samplers:
            raise ValueError("the samplers of a mixture cannot change once it is in use; make a new MixtureSampler")
        ends = np.cumsum([0, *weights])
        return ends / ends[-1]

    def _read_part(self, number: int, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        key = READ_KEY.get()
        # With one key for all, a random transform would treat the first rows of every source alike.
        token = READ_KEY.set(key and (*key, number + 1))
        try:
            return self._parts[number]._read(count, rng)
        finally:
            READ_KEY.reset(token)

    def has_enough(self, count: int) -> bool:
        shares = zip(self._parts, np.diff(self._bounds), strict=True)
        return all(part.can_sample(math.ceil(share * count)) for part, share in shares if share)

    def read(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        # A share that is no whole number of rows is rounded up or down at random, so it is right on average.
        counts = np.diff(np.floor(np.round(self._bounds * count, 9) + rng.random() * (1 - 1e-9)).astype(np.int64))
        sources = rng.permutation(np.arange(len(counts)).repeat(counts))
        samples = []
        for number, positions in groups(sources):
            try:
                leaves, ids = self._read_part(number, len(positions), rng)
            except ValueError as error:
                raise type(error)(f"source {number}: {error}") from None
            samples.append((positions, leaves, ids * len(counts) + number))
        return self._join(samples, sources)

    def _join(self, samples: list[tuple[Rows, Leaves, Rows]], sources: Rows) -> tuple[Leaves, Rows]:
        if len(shapes := {ids.shape[1:] for _, _, ids in samples}) > 1:
            raise ValueError(f"the sources give samples of different shapes: {sorted(shapes)}")
        added = [(name,) for part in self._parts for name in part._added_keys]
        joined: Leaves = {}
        for path in dict.fromkeys([*self._parts[0]._batch.space.leaves, *added]):
            if path not in self._fills and any(path not in leaves for _, leaves, _ in samples):
                raise ValueError(f"only some of the sources' samplers give {path[0]!r}")
            pieces = []
            for positions, leaves, ids in samples:
                shape = ids.shape if path == ("discount",) else len(ids)
                pieces.append((positions, leaves[path] if path in leaves else np.full(shape, self._fills[path], "f4")))
            joined[path] = interleave(pieces)
        return joined | {("source",): sources}, interleave([(positions, ids) for positions, _, ids in samples])

    def update(self, ids: Rows, errors: Host) -> None:
        prioritized = [number for number, part in enumerate(self._parts) if "weight" in part._added_keys]
        if not prioritized:
            raise TypeError("no source of the mixture has priorities; use a PrioritizedSampler")
        if not np.isfinite(errors).all():
            raise ValueError(f"a priority must be finite, got {errors[~np.isfinite(errors)][0]}")
        for number in prioritized:
            mine = ids % len(self._parts) == number
            self._parts[number]._update(ids[mine] // len(self._parts), errors[mine])
