"""Chooses the steps or slices of a sample, as the samplers of a ReplayBuffer do."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...samplers import PrioritizedSampler, Sampler, SliceSampler, UniformSampler
from . import _tree
from ._integers import integers_below
from ._state import BufferState, Ring

_FEW = 128


class Drawn(NamedTuple):
    """`places` has the shape of the sample. `is_possible` is false if there is nothing to draw."""

    places: Any
    extras: dict[str, Any]
    is_possible: Any


class Drawing:
    """The settings of a sampler, which are read whenever a function is traced."""

    def __init__(self, ring: Ring, sampler: Sampler) -> None:
        self._ring = ring
        self.slices = sampler if type(sampler) is SliceSampler else None
        base = sampler if self.slices is None else self.slices.base
        if type(base) not in (UniformSampler, PrioritizedSampler):
            raise TypeError(f"inside jax, steps and slices are drawn uniformly or by priority, not by {sampler!r}")
        self.prioritized = base if isinstance(base, PrioritizedSampler) else None
        if (self._reach + 1) * ring.envs > ring.capacity and not self._pads:
            raise ValueError(f"a capacity of {ring.capacity} holds no slice of {sampler!r} for {ring.envs} envs")

    @property
    def _reach(self) -> int:
        return 0 if self.slices is None else self.slices.reach

    @property
    def _pads(self) -> bool:
        return self.slices is not None and self.slices.pad

    @property
    def _crosses(self) -> bool:
        return self.slices is not None and self.slices.cross_episodes

    def can_begin(self, state: BufferState, places: Any) -> Any:
        ring = self._ring
        is_there = (places >= 0) & (places < state.size)
        if not self._reach:
            return is_there
        has_room = ring.follows(state, places, self._reach, self._crosses)
        if not self._pads:
            return has_room
        is_oldest = (places < ring.envs) | ((state.ages[ring.slots(state, places)] == 0) & (not self._crosses))
        return has_room | (is_there & is_oldest)

    def has_any(self, state: BufferState) -> Any:
        if self.prioritized is not None:
            return _tree.total(state.masses) > 0
        return self.can_begin(state, jnp.arange(self._ring.capacity)).any() if self._reach else state.size > 0

    def with_new_masses(self, state: BufferState) -> BufferState:
        """After an `add`. A step gets the largest priority so far once a slice can begin at it."""
        ring = self._ring
        masses = state.masses
        for steps_back in dict.fromkeys([0, self._reach]):
            places = state.size - (steps_back + 1) * ring.envs + jnp.arange(ring.envs, dtype=jnp.int32)
            slots = ring.slots(state, places)
            old = masses[0][slots] if steps_back else jnp.zeros(ring.envs, jnp.float32)
            new = jnp.where(self.can_begin(state, places) & (old == 0), state.largest, old)
            masses = _tree.assign_run(masses, slots[0], new)
        return state._replace(masses=masses)

    def _uniform_starts(self, state: BufferState, key: Any, count: int) -> tuple[Any, Any]:
        """Tries a few steps for each start. Only if too few of those fit, it looks at all the steps."""
        tried = integers_below(state.size, key, 2 * count + 16)
        fits = self.can_begin(state, tried)
        method = "compare_all" if count <= _FEW else "scan_unrolled"
        chosen = jnp.searchsorted(jnp.cumsum(fits), jnp.arange(count), "right", method=method)

        def among_all(found: tuple[Any, ...]) -> tuple[Any, ...]:
            # Unless the places depend on the loop's values, the compiler counts them before it, and so always.
            places = jnp.where(found[2], jnp.arange(self._ring.capacity), -1)
            counted = jnp.cumsum(self.can_begin(state, places), dtype=jnp.int32)
            wanted = integers_below(counted[-1], jax.random.fold_in(key, 1), count)
            return jnp.searchsorted(counted, wanted, "right").astype(jnp.int32), counted[-1] > 0, ~found[2]

        # Under vmap a `cond` would always run both ways, but a loop runs only if some element needs it.
        first_try = tried[chosen], fits.any(), fits.sum() < count
        return jax.lax.while_loop(lambda found: found[2], among_all, first_try)[:2]

    def _starts(self, state: BufferState, key: Any, count: int, beta: Any) -> Drawn:
        if self.prioritized is not None:
            slots, masses = _tree.find(state.masses, jax.random.uniform(key, (count, len(state.masses)), jnp.float32))
            is_possible = self.has_any(state)
            weights = jnp.where(is_possible, masses.min() / masses, 0) ** (
                self.prioritized.beta if beta is None else beta
            )
            places = (slots - state.next_id + state.size) % self._ring.capacity
            return Drawn(places, {"weight": weights.astype(jnp.float32)}, is_possible)
        if not self._reach or (self._crosses and not self._pads):
            with_room = jnp.maximum(state.size - self._reach * self._ring.envs, 0)
            return Drawn(integers_below(with_room, key, count), {}, with_room > 0)
        places, is_possible = self._uniform_starts(state, key, count)
        return Drawn(places, {}, is_possible)

    def draw(self, state: BufferState, key: Any, count: int, beta: Any) -> Drawn:
        starts, extras, is_possible = self._starts(state, key, count, beta)
        if self.slices is None:
            return Drawn(starts, extras, is_possible)
        ring = self._ring
        steps = jnp.arange(0, self._reach + 1, self.slices.stride, dtype=jnp.int32)
        places = starts[:, None] + steps * ring.envs
        if self._pads:
            extras["is_pad"] = ~ring.follows(state, starts[:, None], steps, self._crosses)
            places = jnp.minimum(places, jnp.where(extras["is_pad"], 0, places).max(1, keepdims=True))
        if self._crosses:
            is_first = state.ages[ring.slots(state, places)] < jnp.where(steps > 0, self.slices.stride, 1)
            extras["is_first"] = is_first & ~extras["is_pad"] if self._pads else is_first
        return Drawn(places, extras, is_possible)
