"""The arrays of a FunctionalBuffer, and the arithmetic of its ring."""

from typing import Any, NamedTuple

import jax.numpy as jnp


class BufferState(NamedTuple):
    """All that a FunctionalBuffer holds, as a pytree. What is in it is not public.

    Examples:
        >>> import jax
        >>> from uniframe_data.integrations.jax import FunctionalBuffer
        >>> state = FunctionalBuffer(100, ui.infer_space({"reward": np.float32(0)})).init()
        >>> on_host = jax.device_get(state)
    """

    tables: tuple[Any, ...]  # A row for each slot.
    ages: Any  # For each slot, how many steps of its episode came before.
    next_ages: Any  # For each env, that of its next step.
    last_obs: tuple[Any, ...]  # Each env's newest next_obs.
    next_id: Any
    size: Any
    masses: tuple[Any, ...]  # The levels of the priorities, the leaves first.
    largest: Any


class Ring(NamedTuple):
    """Each `add` fills `envs` consecutive slots, so the next step of an episode lies that many further on.

    A step's place counts from the oldest step that is there. Ids count all steps, and begin again before 2**30.
    """

    capacity: int
    envs: int

    @property
    def id_count(self) -> int:
        return (1 << 30) // self.capacity * self.capacity

    def ids(self, state: BufferState, places: Any) -> Any:
        return (state.next_id - state.size + places) % self.id_count

    def slots(self, state: BufferState, places: Any) -> Any:
        return (state.next_id - state.size + places) % self.capacity

    def places(self, state: BufferState, ids: Any) -> Any:
        """A step that has been evicted gets one beyond the size."""
        return jnp.where(ids < 0, self.capacity, (ids - state.next_id + state.size) % self.id_count)

    def follows(self, state: BufferState, places: Any, steps: Any, crosses: bool = False) -> Any:
        """Whether the step `steps` further on is there, and is of the same episode unless it `crosses`."""
        later = places + steps * self.envs
        is_there = (places >= 0) & (later < state.size)
        return is_there if crosses else is_there & (state.ages[self.slots(state, later)] >= steps)
