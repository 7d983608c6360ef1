"""Samplers for which all steps are alike."""

import numpy as np

from ..common import Permutation, Rows
from ._base import Accept, Draw, NothingToSample, Sampler, State, all_accepted, check_lasting
from ._steps import Steps

_EXACT_IN_A_FLOAT = 1 << 32  # Up to here scaling a random float favours no id by more than a millionth.
_AT_ONCE = 4096


def uniform(ids: range, count: int, rng: np.random.Generator) -> Rows:
    if (size := len(ids)) > _EXACT_IN_A_FLOAT:
        return rng.integers(ids.start, ids.stop, count)
    drawn = (rng.random(count) * size).astype(np.int64)  # Twice as fast as rng.integers.
    return drawn + ids.start if ids.start else drawn


class UniformSampler(Sampler):
    """Each step is equally likely, with replacement."""

    def _draw(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        return Draw(uniform(steps.ids, count, rng))

    def _draw_among(self, steps: Steps, state: State, count: int, rng: np.random.Generator, accept: Accept) -> Draw:
        there, found, size = steps.ids, np.zeros(0, np.int64), 2 * count + 16
        while size < max(len(there), _AT_ONCE):
            candidates = uniform(there, size, rng)
            found = np.concatenate([found, candidates[accept(candidates)[0]]])
            if len(found) >= count:
                return Draw(found[:count])
            size *= 4
        if not len(found := all_accepted(steps, accept)):
            raise NothingToSample
        return Draw(found[uniform(range(len(found)), count, rng)])


class WithoutReplacementSampler(Sampler):
    """Each step once, in a random order, and then again in another. Steps that are added join the next pass."""

    _is_sequential, _state_names = True, ("first", "size", "position", "seed", "ahead")

    def _next(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Rows:
        """Up to `count` more steps of the pass, some of which may have been evicted."""
        check_lasting(self, steps)
        if state.get("position", 0) >= state.get("size", 0) or state["first"] + state["size"] <= steps.ids.start:
            state.update(first=steps.ids.start, size=len(steps.ids), position=0, seed=int(rng.integers(1 << 62)))
            state["ahead"] = np.zeros(0, np.int64)
        if not len(state["ahead"]):
            positions = np.arange(state["position"], min(state["position"] + max(count, _AT_ONCE), state["size"]))
            state["ahead"] = Permutation(state["size"], (state["seed"],))(positions) + state["first"]
        ids, state["ahead"] = state["ahead"][:count], state["ahead"][count:]
        state["position"] += len(ids)
        return ids

    def _draw(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        return self._collect(steps, state, count, rng, None)

    def _draw_among(self, steps: Steps, state: State, count: int, rng: np.random.Generator, accept: Accept) -> Draw:
        if not len(all_accepted(steps, accept, 1)):
            raise NothingToSample
        return self._collect(steps, state, count, rng, accept)

    def _collect(self, steps: Steps, state: State, count: int, rng: np.random.Generator, accept: Accept | None) -> Draw:
        found = np.zeros(0, np.int64)
        advanced = dict(state)  # An interrupted draw leaves the pass where it was.
        while len(found) < count:
            ids = self._next(steps, advanced, count - len(found), rng)
            ids = ids[ids >= steps.ids.start]
            found = np.concatenate([found, ids if accept is None else ids[accept(ids)[0]]])
        state.update(advanced)
        return Draw(found)
