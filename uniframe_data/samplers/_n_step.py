"""Transitions that span several steps."""

import operator

import numpy as np

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import Array, Host, KeyPath, Leaves, is_float, path_text
from uniframe_interface.backends import backend_of, to_host

from ..common import Rows
from ._draw import Draw
from ._roles import Roles, roles_of
from ._timeline import Timeline


def discounted_sums(backend: ComputeBackend, rewards: Array, is_summed: Array, powers: Host) -> Array:
    """A flat sum for each row of the mask `is_summed`, in the dtype of `powers`. `rewards` has a row for each entry."""
    rewards = backend.astype(rewards, powers.dtype).reshape((*is_summed.shape, -1))
    # Zeros are put in, not multiplied in: an infinite reward must not turn into NaN.
    rewards = backend.xp.where(is_summed[..., None], rewards, backend.xp.zeros_like(rewards))
    return (rewards * backend.from_numpy(powers[:, None])).sum(1)


class NStep:
    """Reads steps with the discounted sum of up to `length` rewards."""

    def __init__(self, length: int, gamma: float) -> None:
        if operator.index(length) < 1 or not 0 <= gamma <= 1:
            raise ValueError(f"n_step is 1 or more, and gamma from 0 to 1; got {length}, {gamma}")
        offsets = np.arange(length)
        # Row k of each table is for a step that k others follow.
        self._offsets = np.minimum.outer(offsets, offsets)
        self._is_summed = np.greater_equal.outer(offsets, offsets)
        self._all_powers = float(gamma) ** np.arange(length + 1)
        self._powers = self._all_powers[:-1]
        self._discounts = self._all_powers[1:].astype(np.float32)
        self._known_roles: tuple[Space, Roles] | None = None

    def _roles(self, timeline: Timeline) -> Roles:
        space = timeline.space
        known = self._known_roles
        if known is None or known[0] is not space:
            known = self._known_roles = space, roles_of(space, timeline.names)
        return known[1]

    def _following(self, timeline: Timeline, ids: Rows, roles: Roles) -> Rows:
        """How many steps are summed after each. A flag stops the sum even inside what the Batch calls one episode."""
        ahead = timeline.ahead(ids, len(self._powers) - 1)[0]
        if not roles.boundaries or len(self._powers) == 1:
            return ahead
        window = timeline.shift(ids, self._offsets.take(ahead, 0))
        flags = timeline.read_leaves(dict.fromkeys(roles.boundaries, window.reshape(-1)))

        def is_set(path: KeyPath) -> Array:
            return to_host(flags[path]).reshape(*window.shape, -1).astype(bool)

        is_last = np.zeros(window.shape, bool)
        is_last[:, -1] = True
        for path in roles.ends:
            is_last |= is_set(path).any(2)
        for path in roles.goes_on:
            is_last |= ~is_set(path).all(2)
        for path in roles.begins:
            is_last[:, :-1] |= is_set(path).any(2)[:, 1:]
        return np.minimum(ahead, is_last.argmax(1))

    def read(self, timeline: Timeline, ids: Rows, draw: Draw) -> Leaves:
        if draw.relabel is None:
            leaves = timeline.read_summed(ids, self._all_powers)
            if leaves is not None:
                return leaves
        spaces = timeline.space.leaves
        reward = (timeline.names.reward,)
        if reward not in spaces:
            raise KeyError(f"n_step needs the key {reward[0]!r}; there are {list(map(path_text, spaces))}")
        roles = self._roles(timeline)
        ahead = self._following(timeline, ids, roles)
        summed = timeline.shift(ids, self._offsets.take(ahead, 0))
        if draw.ends is not None:
            is_end = draw.ends(summed)
            ahead = np.where(is_end.any(1), is_end.argmax(1), ahead)
            summed = timeline.shift(ids, self._offsets.take(ahead, 0))
        last = summed[:, -1].copy()
        request = {path: last if path in roles.of_last_step else ids for path in spaces}
        leaves = timeline.read_leaves(request | {reward: summed.reshape(-1)})

        rewards = leaves[reward] if draw.relabel is None else draw.relabel(leaves, summed)
        backend = backend_of(rewards)
        space = spaces[reward]
        dtype = space.dtype if is_float(space.dtype) else np.dtype(np.float32)
        is_summed = self._is_summed.take(ahead, 0)
        if backend.name == "numpy":
            rewards = np.where(is_summed[..., None], rewards.reshape(*summed.shape, -1), 0).swapaxes(1, 2)
            total = (rewards.reshape(-1, summed.shape[1]) @ self._powers).astype(dtype)
        else:
            total = discounted_sums(backend, rewards, backend.from_numpy(is_summed), self._powers.astype(dtype))
        leaves[reward] = total.reshape((len(ids), *space.shape))
        leaves["discount",] = self._discounts.take(ahead)
        return leaves
