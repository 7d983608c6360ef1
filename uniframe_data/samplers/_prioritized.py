"""Proportional prioritized sampling."""

import functools
import math
import warnings
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, empty

from ..common import Rows, completely, uninterrupted
from ._base import Sampler, State, call_users_draw, check_lasting, overrides_draw
from ._draw import Draw, NothingToSample, first_ids
from ._settings import Checked
from ._timeline import Condition, Timeline

_AT_ONCE = 1 << 18


@functools.cache
def _kernels() -> Any:
    def load() -> Any:
        from uniframe_interface.compiled import warming

        from . import _sum_tree

        def rows(tree: Host, starts: Host, each: Host, *_: Any) -> int:
            return len(each)

        return warming(_sum_tree, dict.fromkeys(("find", "assign", "update"), rows), "uniframe_data.replay._warm_up")

    return uninterrupted(load)  # An import of numba that Ctrl-C cuts short cannot be repeated.


def _not_negative(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return float(value)


class PrioritizedSampler(Sampler):
    """Draws steps in proportion to `(abs(error) + eps) ** alpha`. New steps get the largest priority so far.

    The settings may be changed at any time, and then apply to every step.

    Args:
        alpha: How much the errors count. At 0, sampling is uniform.
        beta: How much the sample's `weight` corrects for that. It is `(N * p) ** -beta` over the largest in the sample,
            where p is the step's probability and N the number of steps.
        eps: It is added to each error, so that every step can still be drawn.

    Raises:
        ValueError: If a setting is negative, or if an error that is handed back is not finite.

    Examples:
        >>> buffer = ud.ReplayBuffer(100, seed=0, sampler=ud.PrioritizedSampler(alpha=1))
        >>> buffer.extend(n=np.arange(3))
        >>> buffer.update_priorities([0, 1, 2], [0, 100, 0])
        >>> buffer.sample(4)["n"].tolist()
        [1, 1, 1, 1]
    """

    extra_keys = ("weight",)
    keeps_state = True

    alpha = Checked(_not_negative)
    eps = Checked(_not_negative)

    def __init__(self, alpha: float = 0.6, beta: float = 0.4, eps: float = 1e-6) -> None:
        self.alpha = alpha
        self.beta = beta
        self.eps = eps

    @property
    def beta(self) -> float:
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._beta = _not_negative("beta", value)  # Pickles have it under this name.

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        priorities = Priorities(self, timeline, state)
        if overrides_draw(self):

            def choose(among: Timeline, size: int, rng: np.random.Generator) -> Draw:
                return Draw(priorities.draw(among.condition, size, rng)[0])

            ids = call_users_draw(self, choose, timeline, count, rng).ids
            masses = priorities.of(first_ids(ids))
            # A step that priorities would never have drawn gets the largest weight.
            masses = np.maximum(masses, masses[masses > 0].min() if masses.any() else 1.0)
        else:
            ids, masses = priorities.draw(timeline.condition, count, rng)
        smallest = masses[masses.argmin()]  # A third of the time of `min`.
        return Draw(ids, {"weight": ((smallest / masses) ** self._beta).astype(np.float32)})

    def apply_priorities(self, timeline: Timeline, state: State, ids: Rows, errors: Host) -> None:
        Priorities(self, timeline, state).update(ids, errors)

    def restore_state(self, timeline: Timeline, state: State, saved: State) -> None:
        state.update(saved)
        if "tree" not in saved:
            return
        state.setdefault("made_with", [self.alpha, self.eps])
        # The kernels trust the shape of the tree.
        state["starts"] = _kernels().level_starts(timeline.capacity)
        is_whole = {"largest", "first", "stop"} <= saved.keys()
        if not is_whole or state["tree"].shape != (state["starts"][-1],) or state["tree"].dtype != float:
            raise ValueError("the priorities do not fit the capacity")


class Priorities:
    """The priorities that a PrioritizedSampler keeps in a state, brought up to date with the timeline.

    In the state, `tree` and `starts` are a sum tree with a mass for each slot, which holds the ids from `first` to
    `stop`. New steps get the mass `largest`. `made_with` has the alpha and eps of the masses, once errors were given.
    """

    __slots__ = ("_capacity", "_sampler", "_state", "_there")

    def __init__(self, sampler: PrioritizedSampler, timeline: Timeline, state: State) -> None:
        self._sampler = sampler
        self._state = state
        self._there = timeline.ids
        self._capacity = timeline.capacity
        if "tree" not in state:
            check_lasting(sampler, timeline)
            starts = _kernels().level_starts(self._capacity)
            state.update(tree=_zeros(starts[-1]), starts=starts, largest=1.0, first=0, stop=0)
        if state["stop"] != self._there.stop or state["first"] != self._there.start:
            self._catch_up()
        made_with = state.get("made_with")
        if made_with is not None and (made_with[0] != sampler.alpha or made_with[1] != sampler.eps):
            self._convert()

    @property
    def total(self) -> float:
        """The sum of all masses."""
        return float(self._state["tree"][0])

    @property
    def largest(self) -> float:
        """The mass that new steps get."""
        return self._state["largest"]

    @largest.setter
    def largest(self, mass: float) -> None:
        self._state["largest"] = mass

    def of(self, ids: Rows) -> Host:
        """The mass of each step."""
        return self._state["tree"][self._state["starts"][-2] + ids % self._capacity]

    def _catch_up(self) -> None:
        """Gives the steps that were added since the last call their priority, so that adding costs nothing here."""
        state = self._state
        there = self._there
        if there.start >= state["stop"] and state["tree"][0]:
            state["tree"][...] = 0
        else:
            # An evicted step's slot is mostly a new step's, but not after `clear`.
            evicted = range(max(state["first"], there.stop - self._capacity), min(there.start, state["stop"]))
            self._assign_all(evicted, 0.0)
        self._assign_all(range(max(state["stop"], there.start), there.stop), state["largest"])
        state.update(first=there.start, stop=there.stop)

    def _assign_all(self, ids: range, mass: float) -> None:
        for start in ids[::_AT_ONCE]:
            slots = np.arange(start, min(start + _AT_ONCE, ids.stop)) % self._capacity
            _kernels().assign(self._state["tree"], self._state["starts"], slots, np.full(len(slots), mass))

    def _convert(self) -> None:
        """Gives every step the priority that its error has under the present `alpha` and `eps`."""
        state = self._state
        alpha = self._sampler.alpha
        eps = self._sampler.eps
        old_alpha, old_eps = state["made_with"]
        if old_alpha == 0:
            state["made_with"] = [alpha, eps]
            if alpha:
                warnings.warn("alpha was 0, which keeps no errors; the new alpha applies to later ones", stacklevel=2)
            return

        def converted(masses: Any) -> Any:
            errors = np.maximum(masses ** (1 / old_alpha) - old_eps, 0)
            return (errors + eps) ** alpha

        ids = np.arange(self._there.start, self._there.stop)
        tree = _zeros(len(state["tree"]))
        _kernels().assign(tree, state["starts"], ids % self._capacity, converted(self.of(ids)))
        state.update(tree=tree, largest=float(converted(state["largest"])), made_with=[alpha, eps])

    def draw(self, condition: Condition | None, count: int, rng: np.random.Generator) -> tuple[Rows, Host]:
        """`count` ids in proportion to their masses, and those masses."""
        if condition is not None:
            return self._draw_allowed(condition, count, rng)
        tree = self._state["tree"]
        if not tree[0] > 0:
            raise NothingToSample("every priority is 0; give the sampler an eps above 0")
        ids = np.zeros(count, np.int64)
        masses = rng.random(count)  # The kernel turns these fractions into masses.
        _kernels().find(tree, self._state["starts"], masses, self._there.start, self._capacity, ids)
        return ids, masses

    def _draw_allowed(self, condition: Condition, count: int, rng: np.random.Generator) -> tuple[Rows, Host]:
        """A step that is refused loses its mass, for good or until this draw ends, so no priority is too high."""
        found_ids: list[Rows] = []
        found_masses: list[Host] = []
        set_aside: list[tuple[Rows, Host]] = []
        assign = functools.partial(_kernels().assign, self._state["tree"], self._state["starts"])

        def put_back() -> None:
            for slots, masses in set_aside:
                assign(slots, masses)

        size = 2 * count
        try:
            while sum(map(len, found_ids)) < count:
                ids, masses = self.draw(None, size, rng)
                passes, may_pass_later = condition(ids)
                found_ids.append(ids[passes])
                found_masses.append(masses[passes])
                slots = ids % self._capacity
                is_set_aside = may_pass_later & ~passes
                set_aside.append((slots[is_set_aside], masses[is_set_aside]))
                assign(slots[~passes], np.zeros(size - len(found_ids[-1])))
                size = min(2 * size, max(size, _AT_ONCE))
            put_back()
        except BaseException:
            completely(put_back)
            raise
        return np.concatenate(found_ids)[:count], np.concatenate(found_masses)[:count]

    def update(self, ids: Rows, errors: Host) -> None:
        """Sets the masses of `ids` from their errors: all of them, or none. Evicted steps are skipped."""
        state = self._state
        there = self._there
        alpha = self._sampler.alpha
        eps = self._sampler.eps
        sizes = np.abs(errors, dtype=float) + eps
        masses = sizes**alpha if alpha else np.where(np.isfinite(sizes), 1.0, np.nan)

        def assign() -> None:
            tree = state["tree"]
            largest = _kernels().update(tree, state["starts"], ids, masses, there.start, there.stop, self._capacity)
            if largest == -1:
                raise ValueError(f"a priority must be finite, got {errors[~(masses < 1e290)][0]}")
            if largest == -2:
                raise IndexError(f"{ids[(ids < 0) | (ids >= there.stop)][0]} is no index that a sample gave")
            state["largest"] = max(state["largest"], largest)
            state["made_with"] = [alpha, eps]

        completely(assign)


def _zeros(size: int) -> Host:
    """Allocated by `empty`, which aligns a node's children with a cache line."""
    tree = empty((size,), np.dtype(float))
    tree[...] = 0
    return tree
