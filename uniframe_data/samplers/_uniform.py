"""Samplers for which all steps are alike."""

import functools
from typing import Any

import numpy as np

from ..common import Permutation, Rows
from ._base import Sampler, State, call_users_draw, check_lasting, overrides_draw
from ._draw import Draw, NothingToSample
from ._timeline import Timeline, TimelineInTurn, allowed_ids

_EXACT_IN_A_FLOAT = 1 << 32  # Up to here scaling a random float favours no id by more than a millionth.
_ID = np.dtype(np.int64)
_AT_ONCE = 4096
_SAMPLES_AHEAD = 128  # A pass is worked out for many samples at once, which shares the cost of a call.
_MOST_AHEAD = 1 << 14


def uniform(ids: range, count: int, rng: np.random.Generator) -> Rows:
    """`count` of the consecutive `ids`, with replacement."""
    size = len(ids)
    if size > _EXACT_IN_A_FLOAT:
        return rng.integers(ids.start, ids.stop, count)
    drawn = (rng.random(count) * float(size)).astype(_ID)  # Twice as fast as rng.integers.
    return drawn + ids.start if ids.start else drawn


def _next_allowed(timeline: TimelineInTurn, count: int) -> Rows | None:
    """None if so few steps are allowed that they must be looked for everywhere."""
    found = np.zeros(0, np.int64)
    for doubling in range(8):
        steps = timeline.next_steps((count - len(found)) << doubling)
        found = np.append(found, steps if timeline.condition is None else steps[timeline.condition(steps)[0]])
        if len(found) >= count:
            return found[:count]
    return None


class UniformSampler(Sampler):
    """Each step is equally likely, with replacement.

    Examples:
        >>> ud.Sampling(ud.from_arrays({"n": np.arange(3)}), ud.UniformSampler()).sample(10)["n"].shape
        (10,)
    """

    def draw(self, ids: range, count: int, rng: np.random.Generator) -> Any:
        """`count` of `ids`, each equally likely."""
        if not len(ids):
            raise NothingToSample("there is no id to draw")
        if isinstance(ids, range) and ids.step == 1:
            return uniform(ids, count, rng)
        return np.asarray(ids)[uniform(range(len(ids)), count, rng)]

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        if type(self).draw is not UniformSampler.draw:
            return super().draw_from(timeline, state, count, rng)
        there = timeline.ids
        if type(timeline) is TimelineInTurn and (in_turn := _next_allowed(timeline, count)) is not None:
            return Draw(in_turn)
        if timeline.condition is None:
            return Draw(uniform(there, count, rng))

        found = np.zeros(0, np.int64)
        size = 2 * count + 16
        while size < max(len(there), _AT_ONCE):
            candidates = uniform(there, size, rng)
            found = np.concatenate([found, candidates[timeline.condition(candidates)[0]]])
            if len(found) >= count:
                return Draw(found[:count])
            size *= 4
        # So few steps are allowed that listing them is quicker.
        allowed = allowed_ids(timeline)
        if not len(allowed):
            raise NothingToSample
        return Draw(allowed[uniform(range(len(allowed)), count, rng)])


class WithoutReplacementSampler(Sampler):
    """Each step once, in a random order, and then again in another. Steps that are added join the next pass.

    Examples:
        >>> sampling = ud.Sampling(ud.from_arrays({"n": np.arange(4)}), ud.WithoutReplacementSampler())
        >>> sorted(sampling.sample(4)["n"].tolist())
        [0, 1, 2, 3]
    """

    keeps_state = True

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        check_lasting(self, timeline)
        if overrides_draw(self):
            return call_users_draw(self, functools.partial(_go_on_with_pass, state), timeline, count, rng)
        return _go_on_with_pass(state, timeline, count, rng)


def _go_on_with_pass(state: State, timeline: Timeline, count: int, rng: np.random.Generator) -> Draw:
    condition = timeline.condition
    if condition is not None and not len(allowed_ids(timeline, 1)):
        raise NothingToSample
    there = timeline.ids
    found = []
    advanced = dict(state)  # An interrupted draw leaves the pass where it was.
    while count:
        ids = _next_of_pass(advanced, there, count, rng)
        if advanced["first"] < there.start:
            ids = ids[ids >= there.start]
        found.append(ids if condition is None else ids[condition(ids)[0]])
        count -= len(found[-1])
    state.update(advanced)
    return Draw(np.concatenate(found or [np.zeros(0, np.int64)]))


def _next_of_pass(state: State, there: range, count: int, rng: np.random.Generator) -> Rows:
    """Up to `count` more steps of the pass, some of which may have been evicted.

    A pass permutes `size` ids from `first` on. It has got to `position`, and `ahead` holds the next ids.
    """
    if state.get("position", 0) >= state.get("size", 0) or state["first"] + state["size"] <= there.start:
        state.update(first=there.start, size=len(there), position=0, seed=int(rng.integers(1 << 62)))
        state["ahead"] = np.zeros(0, np.int64)
    if not len(state["ahead"]):
        ahead = max(count, min(_SAMPLES_AHEAD * count, _MOST_AHEAD))
        positions = np.arange(state["position"], min(state["position"] + ahead, state["size"]))
        state["ahead"] = Permutation(state["size"], (state["seed"],))(positions) + state["first"]
    ids = state["ahead"][:count]
    state["ahead"] = state["ahead"][count:]
    state["position"] += len(ids)
    return ids
