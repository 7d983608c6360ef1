"""Proportional prioritized sampling."""

import functools
import importlib
import math
import warnings
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, empty

from ..common import Rows, completely, uninterrupted
from ._base import Accept, Draw, NothingToSample, Sampler, State, check_lasting
from ._steps import Steps

_AT_ONCE = 1 << 18


@functools.cache
def _kernels() -> Any:
    # An import of numba that Ctrl-C cuts short cannot be repeated.
    return uninterrupted(lambda: importlib.import_module("._sum_tree", __package__))


def _check_setting(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return float(value)


class PrioritizedSampler(Sampler):
    """Draws steps in proportion to `(abs(error) + eps) ** alpha`. New steps get the largest priority so far.

    A sample has `weight`, which is `(N * p) ** -beta` over the largest in the sample. `alpha`, `beta` and `eps` may
    be set at any time, and then apply to every step.
    """

    _added_keys = ("weight",)
    _state_names = ("tree", "starts", "largest", "first", "stop")

    def __init__(self, alpha: float = 0.6, beta: float = 0.4, eps: float = 1e-6) -> None:
        self.alpha = alpha
        self.beta = beta
        self.eps = eps

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("alpha", "eps"):
            value = _check_setting(name, value)
        super().__setattr__(name, value)

    @property
    def beta(self) -> float:
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._beta = _check_setting("beta", value)

    def _catch_up(self, steps: Steps, state: State) -> range:
        """Gives the steps that were added since the last call their priority, so that adding costs nothing here."""
        there, capacity = steps.ids, steps.capacity
        if "tree" not in state:
            check_lasting(self, steps)
            starts = _kernels().level_starts(capacity)
            tree = empty((starts[-1],), np.dtype(float))
            tree[...] = 0
            state.update(tree=tree, starts=starts, largest=1.0, first=0, stop=0)
        if state["stop"] != there.stop or state["first"] != there.start:
            # An evicted step's slot is mostly a new step's, but not after `clear`.
            gone = range(max(state["first"], there.stop - capacity), min(there.start, state["stop"]))
            if there.start >= state["stop"] and state["tree"][0]:
                state["tree"][...], gone = 0, range(0)
            for ids, mass in ((gone, 0.0), (range(max(state["stop"], there.start), there.stop), state["largest"])):
                for start in ids[::_AT_ONCE]:
                    slots = np.arange(start, min(start + _AT_ONCE, ids.stop)) % capacity
                    _kernels().assign(state["tree"], state["starts"], slots, np.full(len(slots), mass))
            state["first"], state["stop"] = there.start, there.stop
        made_with = state.get("made_with")  # The alpha and eps of the priorities, once an error has been given.
        if made_with is not None and (made_with[0] != self.alpha or made_with[1] != self.eps):
            self._convert(steps, state)
        return there

    def _convert(self, steps: Steps, state: State) -> None:
        """Gives every step the priority that its error has under the present `alpha` and `eps`."""
        old_alpha, old_eps = state["made_with"]
        if old_alpha == 0:
            state["made_with"] = [self.alpha, self.eps]
            if self.alpha:
                warnings.warn("alpha was 0, which keeps no errors; the new alpha applies to later ones", stacklevel=2)
            return

        def converted(masses: Any) -> Any:
            errors = np.maximum(masses ** (1 / old_alpha) - old_eps, 0)
            return (errors + self.eps) ** self.alpha

        starts = state["starts"]
        slots = np.arange(steps.ids.start, steps.ids.stop) % steps.capacity
        tree = empty(state["tree"].shape, np.dtype(float))
        tree[...] = 0
        _kernels().assign(tree, starts, slots, converted(state["tree"][starts[-2] + slots]))
        state.update(tree=tree, largest=float(converted(state["largest"])), made_with=[self.alpha, self.eps])

    def _restore(self, steps: Steps, state: State, saved: State) -> None:
        super()._restore(steps, state, saved)
        if "tree" in state:
            state["made_with"] = saved.get("made_with", [self.alpha, self.eps])
            # The kernels trust the shape of the tree.
            state["starts"] = _kernels().level_starts(steps.capacity)
            if state["tree"].shape != (state["starts"][-1],) or state["tree"].dtype != float:
                raise ValueError("the priorities do not fit the capacity")

    def _find(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> tuple[Rows, Host]:
        there = steps.ids
        if not state["tree"][0] > 0:
            raise NothingToSample("every priority is 0; give the sampler an eps above 0")
        return _kernels().find(state["tree"], state["starts"], rng.random(count), there.start, steps.capacity)

    def _weighted(self, ids: Rows, masses: Host) -> Draw:
        return Draw(ids, {"weight": ((masses.min() / masses) ** self._beta).astype(np.float32)})

    def _draw(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        self._catch_up(steps, state)
        return self._weighted(*self._find(steps, state, count, rng))

    def _draw_among(self, steps: Steps, state: State, count: int, rng: np.random.Generator, accept: Accept) -> Draw:
        """A step that is refused loses its mass, for good or until this draw ends, so no priority is too high."""
        found: list[tuple[Rows, Host]] = []
        set_aside: list[tuple[Rows, Host]] = []
        self._catch_up(steps, state)
        tree, starts = state["tree"], state["starts"]
        assign = _kernels().assign

        def put_back() -> None:
            for slots, masses in set_aside:
                assign(tree, starts, slots, masses)

        size = 2 * count
        try:
            while sum(len(ids) for ids, _ in found) < count:
                ids, masses = self._find(steps, state, size, rng)
                (taken, may_do_later), slots = accept(ids), ids % steps.capacity
                found.append((ids[taken], masses[taken]))
                set_aside.append((slots[may_do_later & ~taken], masses[may_do_later & ~taken]))
                assign(tree, starts, slots[~taken], np.zeros(size - len(found[-1][0])))
                size = min(2 * size, max(size, _AT_ONCE))
            put_back()
        except BaseException:
            completely(put_back)
            raise
        return self._weighted(*(np.concatenate(column)[:count] for column in zip(*found, strict=True)))

    def _update(self, steps: Steps, state: State, ids: Rows, errors: Host) -> None:
        there, sizes = self._catch_up(steps, state), np.abs(errors, dtype=float) + self.eps
        masses = sizes**self.alpha if self.alpha else np.where(np.isfinite(sizes), 1.0, np.nan)

        def assign() -> None:
            tree, starts = state["tree"], state["starts"]
            largest = _kernels().update(tree, starts, ids, masses, there.start, there.stop, steps.capacity)
            if largest == -1:
                raise ValueError(f"a priority must be finite, got {errors[~(masses < 1e290)][0]}")
            if largest == -2:
                raise IndexError(f"{ids[(ids < 0) | (ids >= there.stop)][0]} is no index that a sample gave")
            state["largest"] = max(state["largest"], largest)
            state["made_with"] = [self.alpha, self.eps]

        completely(assign)
