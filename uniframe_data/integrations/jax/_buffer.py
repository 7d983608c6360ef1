"""The FunctionalBuffer."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree, as_dict, describe_key, tree_leaves

from ...batches import Batch, from_arrays
from ...common import KeyNames, positive
from ...samplers import NothingToSample, Sampler, Sampling, UniformSampler, roles_of
from . import _tree
from ._drawing import Drawing
from ._rows import Rows
from ._state import BufferState, Ring

_MOST_STEPS = 1 << 28


def _any_of_step(values: Any, axes: int = 1) -> Any:
    return values.astype(bool).reshape(*values.shape[:axes], -1).any(-1)


def _varying_as(state: BufferState, arrays: list[Any]) -> BufferState:
    """Under `shard_map`, what a `scan` carries must differ between devices from the start if it does later."""
    always = jnp.stack([jnp.ravel(array)[:0].all() for array in arrays]).all()
    return jax.tree.map(lambda leaf: jnp.where(always, leaf, leaf), state)


def _is_known_false(flag: Any) -> bool:
    return not isinstance(flag, jax.core.Tracer) and not bool(flag)


class FunctionalBuffer:
    """The last `capacity` steps of all envs, as pure functions of a state, for `jit`, `scan`, `vmap` and `shard_map`.

    The samples mean what those of a ReplayBuffer do. Donate the state to a jitted function, and it is changed in place.

    Args:
        capacity: How many steps it holds. It is rounded down to whole steps of all envs.
        space: The space of one step. 64-bit keys have 32 bits unless jax has 64 enabled.
        num_envs: The number of envs. If it is given, each argument of `add` has a leading axis of this length.
        sampler: A UniformSampler or a PrioritizedSampler, or a SliceSampler on one of those.
        n_step: The number of rewards to sum, as for a ReplayBuffer.
        gamma: The discount of that sum.
        roles: Your own names for the keys that have a meaning, as for a ReplayBuffer.

    Raises:
        TypeError: If the sampler is of another kind, or the space has text or objects.
        ValueError: If the capacity holds no step or slice of each env, or a step does not fit the space.

    Examples:
        >>> import jax
        >>> buffer = FunctionalBuffer(100, ui.infer_space({"reward": np.float32(0)}))
        >>> state = jax.jit(buffer.add)(buffer.init(), reward=0.5)
        >>> buffer.sample(state, jax.random.key(0), 2)["reward"].tolist()
        [0.5, 0.5]
    """

    def __init__(
        self,
        capacity: int,
        space: Space,
        num_envs: int | None = None,
        sampler: Sampler | None = None,
        n_step: int | None = None,
        gamma: float = 0.99,
        *,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(space, DictSpace) or not space.leaves:
            raise TypeError(f"a step is a DictSpace with one or more keys, got {space!r:.60}; see ui.infer_space")
        envs = 1 if num_envs is None else positive("num_envs", num_envs)
        if not envs <= positive("capacity", capacity) <= _MOST_STEPS:
            raise ValueError(f"the capacity is from {envs}, one step of each env, to {_MOST_STEPS:,}; got {capacity}")
        self.capacity = capacity // envs * envs
        self.space = space
        self.num_envs = num_envs
        self._ring = Ring(self.capacity, envs)
        self._rows = Rows(space, envs)
        self._names = KeyNames.of(roles)
        self._drawing = Drawing(self._ring, sampler or UniformSampler())
        self._n_step = n_step
        self._gamma = gamma
        self._compared = self._observations_with_next()
        self._check_settings(sampler)

    def _check_settings(self, sampler: Sampler | None) -> None:
        """Sampling one blank step on the host refuses what any buffer would."""
        if "index" in self.space.keys():
            raise ValueError("a sample adds the key 'index', which would hide yours; give it another name")
        if self._n_step is not None and (self._names.reward,) not in self.space.leaves:
            raise ValueError(f"n_step needs the key {self._names.reward!r}; there are {list(self.space.keys())}")
        blank = from_arrays(self.space.assemble({path: leaf.blank_rows(1) for path, leaf in self.space.leaves.items()}))
        blank.metadata["roles"] = self._names.changed()
        Sampling(blank, sampler, n_step=self._n_step, gamma=self._gamma)

    def _observations_with_next(self) -> list[tuple[KeyPath, KeyPath]]:
        leaves = self.space.leaves
        pairs = [(path, (self._names.next_obs, *path[1:])) for path in leaves if path[0] == self._names.obs]
        is_matched = all(later in leaves and leaves[later].shape == leaves[path].shape for path, later in pairs)
        return pairs if is_matched else []

    def init(self) -> BufferState:
        """The state of an empty buffer."""
        envs = self._ring.envs
        return BufferState(
            tables=self._rows.empty_tables(self.capacity),
            ages=jnp.zeros(self.capacity, jnp.int32),
            next_ages=jnp.zeros(envs, jnp.int32),
            last_obs=tuple(self._rows.blank(later, envs) for _, later in self._compared),
            next_id=jnp.zeros((), jnp.int32),
            size=jnp.zeros((), jnp.int32),
            masses=() if self._drawing.prioritized is None else _tree.empty_levels(self.capacity),
            largest=jnp.ones((), jnp.float32),
        )

    def add(self, state: BufferState, /, **step: Any) -> BufferState:
        """Adds one step of each env. A flag ends an episode, and so does an `obs` that is not the last `next_obs`."""
        ring = self._ring
        leaves = self._rows.checked(step, () if self.num_envs is None else (ring.envs,))
        ages = state.next_ages
        for (path, _), last in zip(self._compared, state.last_obs, strict=True):
            obs = leaves[path]
            ages = jnp.where(_any_of_step((obs != last) & ((obs == obs) | (last == last))), 0, ages)
        next_ages = ages + 1
        for path in self._names.flags:
            next_ages = jnp.where(_any_of_step(leaves[path]), 0, next_ages) if path in leaves else next_ages
        first = state.next_id % ring.capacity
        state = state._replace(
            tables=self._rows.put(state.tables, first, leaves),
            ages=jax.lax.dynamic_update_slice_in_dim(state.ages, ages, first, 0),
            next_ages=next_ages,
            last_obs=tuple(leaves[later] for _, later in self._compared),
            next_id=(state.next_id + ring.envs) % ring.id_count,
            size=jnp.minimum(state.size + ring.envs, ring.capacity),
        )
        return state if self._drawing.prioritized is None else self._drawing.with_new_masses(state)

    def extend(self, state: BufferState, /, **steps: Any) -> BufferState:
        """Adds many steps: the keys of `add` with a leading time axis."""
        state = _varying_as(state, jax.tree.leaves(steps))
        return jax.lax.scan(lambda state, step: (self.add(state, **step), None), state, steps)[0]

    def end_episode(self, state: BufferState, where: Any = True) -> BufferState:
        """Makes the next step of each env, or of those in the mask `where`, begin an episode."""
        return state._replace(next_ages=jnp.where(where, 0, state.next_ages))

    def size(self, state: BufferState) -> Any:
        """The number of steps that are there."""
        return state.size

    def can_sample(self, state: BufferState, count: int = 1) -> Any:
        """Whether there are `count` steps; or, for slices, one of them."""
        return state.size >= max(1, count) if self._drawing.slices is None else self._drawing.has_any(state)

    def sample(self, state: BufferState, key: Any, count: int, *, beta: Any = None) -> Tree:
        """The keys that were added, `index`, and what the sampler adds. `beta` may be traced, so it can be annealed.

        A traced function cannot raise, so with nothing to sample it gives an `index` of -1 and rows of no meaning.
        """
        places, extras, is_possible = self._drawing.draw(state, key, positive("count", count), beta)
        if _is_known_false(is_possible):
            raise NothingToSample("there is nothing to sample: it is empty, or has no slice of that length")
        if self._n_step is None:
            leaves = self._rows.take(state.tables, self._ring.slots(state, places))
        else:
            leaves, extras["discount"] = self._summed(state, places, self._n_step)
        for path, values in leaves.items() if "is_pad" in extras else ():
            is_pad = extras["is_pad"].reshape(places.shape + (1,) * (values.ndim - 2))
            leaves[path] = jnp.where(is_pad, jnp.zeros_like(values), values)
        return (
            self.space.assemble(leaves) | extras | {"index": jnp.where(is_possible, self._ring.ids(state, places), -1)}
        )

    def _summed(self, state: BufferState, places: Any, length: int) -> tuple[Leaves, Any]:
        ring = self._ring
        roles = roles_of(self.space, self._names)
        reward = (self._names.reward,)
        steps = jnp.arange(length, dtype=jnp.int32)
        window = ring.slots(state, places[..., None] + steps * ring.envs)
        is_summed = ring.follows(state, places[..., None], steps)
        for path in (path for path in roles.boundaries if path not in self._names.flags):
            values = self._rows.take(state.tables, window, [path])[path].astype(bool)
            is_set = _any_of_step(~values if path in roles.goes_on else values, window.ndim)
            stops = is_set if path in roles.begins else jnp.roll(is_set, 1, -1)
            is_summed &= jnp.cumsum(stops & (steps > 0), -1) == 0
        count = jnp.maximum(is_summed.sum(-1), 1)
        of_last = [path for path in self.space.leaves if path in roles.of_last_step]
        leaves = self._rows.take(state.tables, window[..., 0])
        leaves |= self._rows.take(state.tables, ring.slots(state, places + (count - 1) * ring.envs), of_last)

        rewards = self._rows.take(state.tables, window, [reward])[reward]
        dtype = rewards.dtype if jnp.issubdtype(rewards.dtype, jnp.floating) else jnp.float32
        more_axes = (1,) * (rewards.ndim - window.ndim)
        powers = float(self._gamma) ** np.arange(length + 1)
        terms = rewards.astype(dtype) * powers[:-1].astype(dtype).reshape(-1, *more_axes)
        leaves[reward] = jnp.where(is_summed.reshape(window.shape + more_axes), terms, 0).sum(places.ndim)
        return leaves, jnp.asarray(powers, jnp.float32)[count]

    def _live_places(self, state: BufferState, index: Any) -> tuple[Any, Any]:
        """Also whether each step is still there, and is no padding of a slice."""
        places = self._ring.places(state, index)
        is_live = places < state.size
        if index.ndim == 2:
            is_live &= jnp.pad(index[:, 1:] != index[:, :-1], ((0, 0), (1, 0)), constant_values=True)
        return places.reshape(-1), is_live.reshape(-1)

    def update_priorities(self, state: BufferState, index: Any, errors: Any) -> BufferState:
        """Sets priorities from one error for each id or slice. Evicted steps are skipped.

        An error that is not finite is refused, or in a traced function skipped.
        """
        sampler = self._drawing.prioritized
        if sampler is None:
            raise TypeError("this buffer has no priorities; use a PrioritizedSampler")
        index, errors = jnp.asarray(index), jnp.asarray(errors, jnp.float32)
        if index.ndim == 2 and errors.shape in ((len(index),), (len(index), 1)):
            index = index[:, 0]
        if errors.shape not in (index.shape, (*index.shape, 1)):
            raise ValueError(f"errors of shape {errors.shape} do not fit an index of shape {index.shape}")
        is_finite = jnp.isfinite(errors).reshape(-1)
        if _is_known_false(is_finite.all()):
            raise ValueError("a priority must be finite")
        masses = (jnp.abs(errors.reshape(-1)) + sampler.eps) ** sampler.alpha
        places, is_live = self._live_places(state, index)
        is_used = is_live & is_finite & self._drawing.can_begin(state, places)
        slots = jnp.where(is_used, self._ring.slots(state, places), state.masses[0].size)
        largest = jnp.maximum(state.largest, jnp.where(is_used, masses, 0).max())
        return state._replace(masses=_tree.assign(state.masses, slots, masses), largest=largest)

    def update(self, state: BufferState, index: Any, /, **values: Any) -> BufferState:
        """Overwrites keys of the steps that a sample's `index` names. Evicted steps and padding are skipped."""
        index = jnp.asarray(index)
        paths = [path for path in self.space.leaves if path[0] in values]
        for path in set(paths) & set(self._names.flags):
            raise ValueError(f"{describe_key(path)} cannot change: the episodes were laid out by it")
        if not tree_leaves(as_dict(values)) or values.keys() - {path[0] for path in paths}:
            raise KeyError(f"only keys that were added can be written, not {list(values)}")
        places, is_live = self._live_places(state, index)
        slots = jnp.where(is_live, self._ring.slots(state, places), self.capacity)
        leaves = self._rows.checked(values, index.shape, paths)
        return state._replace(tables=self._rows.overwrite(state.tables, slots, leaves))

    def as_batch(self, state: BufferState) -> Batch:
        """A copy of the steps with their episodes, ordered by env and then oldest first. It cannot be traced."""
        ring = self._ring
        places = np.arange(int(state.size), dtype=np.int32).reshape(-1, ring.envs).T.reshape(-1)
        slots = ring.slots(state, places)
        begins = np.flatnonzero((np.asarray(state.ages[slots]) == 0) | (places < ring.envs))
        batch = from_arrays(
            self.space.assemble(self._rows.take(state.tables, slots)), np.diff(begins, append=len(places))
        )
        batch.metadata |= {"roles": self._names.changed()} if self._names.changed() else {}
        return batch
