"""A tree of sums with wide nodes. A level is a row for each node, with the masses of its children."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

FAN = 16
Levels = tuple[Any, ...]
_UP_TO = np.triu(np.ones((FAN, FAN), np.float32))


def empty_levels(capacity: int) -> Levels:
    counts = [-(-capacity // FAN)]
    while counts[-1] > 1:
        counts.append(-(-counts[-1] // FAN))
    return tuple(jnp.zeros((count, FAN), jnp.float32) for count in counts)


def total(levels: Levels) -> Any:
    return levels[-1].sum()


def assign(levels: Levels, slots: Any, masses: Any) -> Levels:
    """Slots beyond the tree are skipped. A sum is always added up anew, so rounding errors never pile up."""
    changed = []
    is_used = slots < levels[0].size
    for level in levels:
        nodes = jnp.where(is_used, slots // FAN, len(level))
        level = level.at[nodes, slots % FAN].set(masses, mode="drop")
        changed.append(level)
        slots = nodes
        masses = level.at[nodes].get(mode="clip").sum(1)
    return tuple(changed)


def assign_run(levels: Levels, first: Any, masses: Any) -> Levels:
    """As `assign`, for consecutive slots, which have few nodes above them."""
    changed = []
    for level in levels:
        level = jax.lax.dynamic_update_slice_in_dim(level.reshape(-1), masses, first, 0).reshape(level.shape)
        changed.append(level)
        count = min(len(level), (len(masses) + FAN - 2) // FAN + 1)
        first = jnp.minimum(first // FAN, len(level) - count)
        masses = jax.lax.dynamic_slice_in_dim(level, first, count).sum(1)
    return tuple(changed)


def find(levels: Levels, fractions: Any) -> tuple[Any, Any]:
    """Slots in proportion to their masses, and those masses, which are never 0 unless all are.

    Each slot takes a uniform number for each level, since one float32 could not tell a million slots apart.
    """
    nodes = jnp.zeros(len(fractions), jnp.int32)
    for level in reversed(levels):
        children = level.at[nodes].get(mode="promise_in_bounds")
        ends = jnp.dot(children, _UP_TO, precision="highest")  # Quicker than cumsum.
        wanted = fractions[:, :1] * ends[:, -1:]
        fractions = fractions[:, 1:]
        last_with_mass = jnp.where(children > 0, jnp.arange(FAN, dtype=jnp.int32), 0).max(1)
        first_beyond = jnp.where((ends > wanted) & (children > 0), jnp.arange(FAN, dtype=jnp.int32), FAN).min(1)
        nodes = nodes * FAN + jnp.minimum(first_beyond, last_with_mass)
    return nodes, levels[0].reshape(-1)[nodes]
