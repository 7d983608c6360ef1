"""A tree of sums with wide nodes. A level has the masses of each node's children side by side."""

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
    return tuple(jnp.zeros(count * FAN, jnp.float32) for count in counts)


def _children(level: Any, nodes: Any) -> Any:
    """A level is never reshaped, since the compiler would then copy it whenever it is changed."""
    return jax.vmap(lambda node: jax.lax.dynamic_slice_in_dim(level, node * FAN, FAN))(nodes)


def total(levels: Levels) -> Any:
    return levels[-1].sum()


def assign(levels: Levels, slots: Any, masses: Any) -> Levels:
    """Slots beyond the tree are skipped. A sum is always added up anew, so rounding errors never pile up."""
    changed = []
    is_used = slots < levels[0].size
    for level in levels:
        level = level.at[jnp.where(is_used, slots, len(level))].set(masses, mode="drop")
        changed.append(level)
        slots = slots // FAN
        masses = _children(level, slots).sum(1)
    return tuple(changed)


def assign_run(levels: Levels, first: Any, masses: Any) -> Levels:
    """As `assign`, for consecutive slots, which have few nodes above them."""
    changed = []
    for level in levels:
        level = jax.lax.dynamic_update_slice_in_dim(level, masses, first, 0)
        changed.append(level)
        count = min(len(level) // FAN, (len(masses) + FAN - 2) // FAN + 1)
        first = jnp.minimum(first // FAN, len(level) // FAN - count)
        masses = jax.lax.dynamic_slice_in_dim(level, first * FAN, count * FAN).reshape(count, FAN).sum(1)
    return tuple(changed)


def find(levels: Levels, fractions: Any) -> tuple[Any, Any]:
    """Slots in proportion to their masses, and those masses, which are never 0 unless all are.

    Each slot takes a uniform number for each level, since one float32 could not tell a million slots apart.
    """
    nodes = jnp.zeros(len(fractions), jnp.int32)
    for level in reversed(levels):
        children = _children(level, nodes)
        ends = jnp.dot(children, _UP_TO, precision="highest")  # Quicker than cumsum.
        wanted = fractions[:, :1] * ends[:, -1:]
        fractions = fractions[:, 1:]
        last_with_mass = jnp.where(children > 0, jnp.arange(FAN, dtype=jnp.int32), 0).max(1)
        first_beyond = jnp.where((ends > wanted) & (children > 0), jnp.arange(FAN, dtype=jnp.int32), FAN).min(1)
        chosen = jnp.minimum(first_beyond, last_with_mass)
        nodes = nodes * FAN + chosen
    return nodes, jnp.where(jnp.arange(FAN) == chosen[:, None], children, 0).sum(1)
