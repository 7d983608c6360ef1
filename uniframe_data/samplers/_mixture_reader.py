"""A MixtureSampler at work, and the choice of a reader for a Batch."""

import copy
import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Leaves

from ..batches import READ_KEY, Batch, CombinedNode, below_views, interleave, split_by_source
from ..common import Rows, completely
from ._base import Sampler, State, check_finite
from ._mixture import MixtureSampler, checked_weights, share_out, weights_by_size
from ._reader import HasSampleReader, Reader, SampleReader, StepsOf, check_added_keys, own_reader

_SMALL_BYTES = 64 << 10
_FIXED = {
    "sampler": "the sampler cannot change to or from a MixtureSampler; make a new Sampling",
    "n_step": "the n_step and gamma of a mixture cannot change; make a new Sampling",
    "gamma": "the n_step and gamma of a mixture cannot change; make a new Sampling",
}


def new_reader(
    batch: Batch, sampler: Sampler | None, seed: int | None = None, n_step: int | None = None, gamma: float = 0.99
) -> Reader:
    """A reader with a state of its own."""
    is_combined = isinstance(below_views(batch.read_node), CombinedNode)
    if isinstance(sampler, MixtureSampler) and (is_combined or not sampler.has_own_samplers):
        return MixtureReader(batch, sampler, seed, n_step, gamma)
    return SampleReader(batch, sampler, seed, n_step=n_step, gamma=gamma)


def reader_of(batch: Batch, sampler: Sampler | None) -> Reader:
    """Without a sampler, a buffer is sampled in its own way, with its own priorities, through any views on it."""
    own = own_reader(batch)
    if sampler is not None or own is None:
        return new_reader(batch, sampler)
    return own if isinstance(batch, HasSampleReader) else own.through(batch)


class MixtureReader(Reader):
    """Has a reader for each source, and joins their samples.

    Of `n` sources, the step with id `i` in source `k` has the id `i * n + k` in the mixture.
    """

    def __init__(self, batch: Batch, sampler: MixtureSampler, seed: int | None, n_step: int | None, gamma: float):
        super().__init__(batch, seed)
        sources = split_by_source(batch)
        samplers = sampler.samplers or [None] * len(sources)
        if len(samplers) != len(sources) or len(sampler.weights or sources) != len(sources):
            raise ValueError(f"there are {len(sources)} sources, but the mixture is {sampler}")
        has_source = getattr(below_views(batch.read_node), "numbers_sources", False)
        check_added_keys(batch.space, [] if has_source else ["source"])
        self.sampler = sampler
        self.n_step = n_step
        self.gamma = gamma
        self._part_samplers = list(sampler.samplers)
        self._parts = [
            reader_of(source, chosen) if n_step is None else new_reader(source, chosen, None, n_step, gamma)
            for source, chosen in zip(sources, samplers, strict=True)
        ]
        gammas = {part.gamma for part in self._parts if part.n_step is not None}
        if len(gammas) > 1:
            raise ValueError(f"the sources discount by different gammas: {sorted(gammas)}")
        # What the rows of a source get that does not give these keys.
        self._fills: dict[KeyPath, float] = {("weight",): 1.0, ("discount",): next(iter(gammas), gamma)}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and getattr(self, name, value) != value:
            raise AttributeError(_FIXED[name])
        super().__setattr__(name, value)

    @property
    def is_stateless(self) -> bool:
        return all(part.is_stateless for part in self._parts)

    @property
    def takes_priorities(self) -> bool:
        return any(part.takes_priorities for part in self._parts)

    @property
    def can_draw_in_turn(self) -> bool:
        return any(part.can_draw_in_turn for part in self._parts)

    def in_turn(self, steps_of: StepsOf, share: float) -> Reader:
        shares = (share * np.diff(self._share_bounds())).tolist()
        reader = copy.copy(self)
        vars(reader)["_parts"] = [part.in_turn(steps_of, each) for part, each in zip(self._parts, shares, strict=True)]
        return reader

    def _weights(self) -> list[float]:
        """As they are now."""
        if self.sampler.weights is None:
            weights = weights_by_size([len(part.batch) for part in self._parts], self.sampler.temperature)
        else:
            weights = checked_weights(self.sampler.weights)
        if len(weights) != len(self._parts):
            raise ValueError(f"there are {len(self._parts)} sources, but the mixture is {self.sampler}")
        if list(self.sampler.samplers) != self._part_samplers:
            raise ValueError("the samplers of a mixture cannot change once it is in use; make a new MixtureSampler")
        return weights

    def _share_bounds(self) -> Host:
        """Where each source's share begins and ends, from 0 to 1."""
        ends = np.cumsum([0, *self._weights()])
        return ends / ends[-1]

    def has_enough(self, count: int) -> bool:
        shares = zip(self._parts, np.diff(self._share_bounds()), strict=True)
        return all(part.has_enough(math.ceil(share * count)) for part, share in shares if share)

    def read(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        if operator.index(count) < 1:
            raise ValueError(f"a sample has 1 or more rows, got {count}")
        counts = share_out(self._weights(), count, rng)
        sources = np.arange(len(counts)).repeat(counts)
        rng.shuffle(sources)
        order = sources.astype(np.int16 if len(counts) < 1 << 15 else np.int64).argsort(kind="stable")
        samples = []
        for number, stop in enumerate(itertools.accumulate(counts)):
            if not counts[number]:
                continue
            positions = order[stop - counts[number] : stop]
            try:
                leaves, ids = self._read_part(number, len(positions), rng)
            except ValueError as error:
                raise type(error)(f"source {number}: {error}") from None
            if len(ids) != len(positions):
                raise ValueError(f"source {number}: its sampler gave {len(ids)} rows, not {len(positions)}")
            samples.append((positions, leaves, ids * len(counts) + number))
        return self._join_alike(samples, sources, order) or self._join(samples, sources)

    def _read_part(self, number: int, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        key = READ_KEY.get()
        if key is None:
            return self._parts[number].read(count, rng)
        # With one key for all, a random transform would treat the first rows of every source alike.
        token = READ_KEY.set((*key, number + 1) if key else key)
        try:
            return self._parts[number].read(count, rng)
        finally:
            READ_KEY.reset(token)

    @property
    def added_keys(self) -> list[str]:
        return ["source", *(name for part in self._parts for name in part.added_keys)]

    def _join_alike(self, samples: list[tuple[Rows, Leaves, Rows]], sources: Rows, order: Rows) -> Any:
        """The quick way, for small numpy samples of all the sources that have the same keys. None for any other."""
        parts = [leaves for _, leaves, _ in samples]
        first = parts[0]
        is_small = all(type(value) is np.ndarray and value.nbytes < _SMALL_BYTES for value in first.values())
        if not is_small or len(parts) < len(self._parts) or any(each.keys() != first.keys() for each in parts):
            return None
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        try:
            joined = {path: np.concatenate([each[path] for each in parts]).take(places, 0) for path in first}
        except (ValueError, TypeError, RuntimeError):  # Their shapes differ, or one lies on a device.
            return None
        joined["source",] = sources
        return joined, np.concatenate([ids for _, _, ids in samples]).take(places, 0)

    def _join(self, samples: list[tuple[Rows, Leaves, Rows]], sources: Rows) -> tuple[Leaves, Rows]:
        """Each of `samples` has the positions of a source's rows, their leaves, and their ids."""
        shapes = {ids.shape[1:] for _, _, ids in samples}
        if len(shapes) > 1:
            raise ValueError(f"the sources give samples of different shapes: {sorted(shapes)}")
        # A source that has no row in this sample still has a say in its keys.
        declared = [(name,) for part in self._parts for name in part.added_keys]
        given = [path for _, leaves, _ in samples for path in leaves]
        joined: Leaves = {}
        for path in dict.fromkeys([*self.batch.space.leaves, *declared, *given]):
            if path not in self._fills and any(path not in leaves for _, leaves, _ in samples):
                raise ValueError(f"only some of the sources' samplers give {path[0]!r}")
            pieces = []
            for positions, leaves, ids in samples:
                shape = ids.shape if path == ("discount",) else len(ids)
                pieces.append((positions, leaves[path] if path in leaves else np.full(shape, self._fills[path], "f4")))
            joined[path] = interleave(pieces)
        joined["source",] = sources
        return joined, interleave([(positions, ids) for positions, _, ids in samples])

    def update(self, ids: Rows, errors: Host) -> None:
        if not self.takes_priorities:
            raise TypeError("no source of the mixture has priorities; use a PrioritizedSampler")
        check_finite(errors)
        completely(functools.partial(self._update_parts, ids, errors))

    def _update_parts(self, ids: Rows, errors: Host) -> None:
        part_ids, sources = np.divmod(ids, len(self._parts))
        for number, part in enumerate(self._parts):
            if part.takes_priorities:
                part.update(part_ids[sources == number], errors[sources == number])

    def _saved_parts(self) -> list[Reader]:
        """A buffer saves its own state."""
        return [part for part in self._parts if not part.is_live]

    def saved_state(self) -> State:
        return {"parts": [part.saved_state() for part in self._saved_parts()]}

    def restore(self, saved: State) -> None:
        for part, saved_part in zip(self._saved_parts(), saved["parts"], strict=True):
            part.restore(saved_part)
