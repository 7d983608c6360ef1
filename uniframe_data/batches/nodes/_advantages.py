"""Generalised advantage estimates."""

from functools import partial
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host, KeyPath, describe_key, is_float
from uniframe_interface.backends import to_host

from ...common import KeyNames, Rows, step_names
from ._derived import one_leaf, with_keys
from ._live import LastResult
from ._node import Node
from ._transitions import usual_reward


def _flag(node: Node, *names: str) -> KeyPath | None:
    return next(((name,) for name in names if (name,) in node.space.leaves), None)


class _Advantages:
    """Those of all rows are worked out together, and again only after a buffer has changed."""

    def __init__(self, node: Node, gamma: float, lam: float, value: Any, next_value: Any, reward: Any) -> None:
        names = KeyNames.in_metadata(node.metadata)
        reward = reward or names.changed().get("reward")
        self._node = node
        self._gamma = gamma
        self._lam = lam
        self._reward = usual_reward(node) if reward is None else one_leaf(node, reward)
        self._value = one_leaf(node, value)
        self._next_value = one_leaf(node, next_value)
        self._terminated = _flag(node, names.terminated, *step_names.TERMINATED)
        self._truncated = _flag(node, names.truncated, names.is_last, *step_names.TRUNCATED)
        done = _flag(node, *step_names.DONE)
        if self._terminated is None and done is not None:
            advice = "add the flags terminated and truncated, or give it the role terminated"
            raise ValueError(f"{describe_key(done)} does not say whether the next value counts; {advice}")
        leaf = node.space.leaves[self._value]
        is_wide = is_float(leaf.dtype) and leaf.dtype.itemsize > 4
        self.space = BoxSpace(None, None, leaf.shape, leaf.dtype if is_wide else np.float32)
        for path in filter(None, (self._reward, self._next_value, self._terminated, self._truncated)):
            shape = node.space.leaves[path].shape
            if shape not in ((), (1,)) and shape != leaf.shape[: len(shape)]:
                raise ValueError(f"{describe_key(path)} has the shape {shape}, but the value has {leaf.shape}")
        self._known = LastResult[tuple[Host, Host]]()

    def _all_rows(self, path: KeyPath | None) -> Host:
        """With as many axes as the value, so that a flag or a reward of the whole team counts for each agent."""
        count = len(self._node)
        values = np.zeros(count) if path is None else to_host(self._node.read({path: np.arange(count)})[path])
        shape = () if values.shape[1:] == (1,) else values.shape[1:]
        return values.astype(float).reshape(count, *shape, *[1] * (len(self.space.shape) - len(shape)))

    def _compute(self) -> tuple[Host, Host]:
        values = self._all_rows(self._value)
        terminated = self._all_rows(self._terminated) != 0
        later = np.where(terminated, 0, self._gamma * self._all_rows(self._next_value))
        advantages = self._all_rows(self._reward) + later - values
        goes_on = ~(terminated | (self._all_rows(self._truncated) != 0))
        goes_on[self._node.episodes.parts.ends - 1] = False
        weights = goes_on * (self._gamma * self._lam)
        reach = 1
        while weights.any():  # Each pass doubles the steps that a sum covers.
            with np.errstate(invalid="ignore"):
                advantages[:-reach] += np.where(weights[:-reach] > 0, weights[:-reach] * advantages[reach:], 0)
            weights[:-reach] *= weights[reach:].copy()
            reach *= 2
        return advantages.astype(self.space.dtype), (advantages + values).astype(self.space.dtype)

    def take(self, which: int, rows: Rows, _: None) -> Host:
        if not len(rows):
            return self.space.blank_rows(0)
        return self._known.get((self._node.episodes, self._node.overwrites()), self._compute)[which][rows]


def with_advantages(node: Node, gamma: float, lam: float, value: Any, next_value: Any, reward: Any) -> Node:
    if not (0 <= gamma <= 1 and 0 <= lam <= 1):
        raise ValueError(f"gamma and lam are from 0 to 1, got {gamma} and {lam}")
    found = _Advantages(node, float(gamma), float(lam), value, next_value, reward)
    names = enumerate(("advantage", "value_target"))
    return with_keys(node, {name: (found.space, None, partial(found.take, which)) for which, name in names})
