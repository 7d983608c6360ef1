"""The node behind a user's View, which checks all that the hooks return."""

from collections.abc import Collection
from typing import Any, Protocol

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.backends import to_host

from ...common import Rows, ranges
from ._episodes import Episodes, cut_from
from ._node import Node
from ._row_map import STEP_IS_GONE, RowMap, RowMapNode

_ROWS_AT_ONCE = 1 << 16


class Chooser(Protocol):
    """The two hooks of a View."""

    def choose_episodes(self, lengths: Rows) -> tuple[Any, Any]: ...

    def choose_steps(self, steps: Rows, episodes: Rows, lengths: Rows) -> Any: ...


def _integers(value: Any, what: str) -> Rows:
    array = to_host(value)
    if array.dtype.kind not in "iu" and (array.size or not array.ndim):
        raise TypeError(f"{what} must be integers, got {value!r:.60}")
    if array.ndim != 1:
        raise ValueError(f"{what} must lie along one axis, got shape {array.shape}")
    return array.astype(np.int64)


def _checked_episodes(chooser: Chooser, parent: Episodes) -> tuple[Rows, Rows]:
    hook = f"{type(chooser).__name__}.choose_episodes"
    chosen = chooser.choose_episodes(parent.lengths.copy())
    if not isinstance(chosen, tuple) or len(chosen) != 2:
        raise TypeError(
            f"{hook} must return a tuple of the parent's episodes and their new lengths, got {chosen!r:.60}"
        )
    origins = _integers(chosen[0], f"the episodes from {hook}")
    lengths = _integers(chosen[1], f"the lengths from {hook}")
    if len(origins) != len(lengths):
        raise ValueError(f"{hook} gave {len(origins)} episodes but {len(lengths)} lengths")
    unknown = origins[(origins < 0) | (origins >= len(parent))]
    if len(unknown):
        raise IndexError(f"{hook} chose episode {unknown[0]}, but the parent has {len(parent)} episodes")
    if (lengths < 0).any():
        raise ValueError(f"{hook} gave episode {lengths.argmin()} the length {lengths.min()}")
    return origins, lengths


class _ChosenRows:
    """The RowMap that the hooks describe."""

    def __init__(self, chooser: Chooser, parent: Episodes) -> None:
        origins, lengths = _checked_episodes(chooser, parent)
        self.episodes = cut_from(parent, origins, lengths)
        self._chooser = chooser
        self._parent_parts = parent.parts
        self._origins = origins

    def to_parent(self, rows: Rows) -> Rows:
        if not len(rows):
            return rows
        parts = self.episodes.parts
        episodes = parts.find(rows)
        origins = self._origins[episodes]
        hook = f"{type(self._chooser).__name__}.choose_steps"
        # The hook gets arrays that are not used again, so it may change them.
        chosen = self._chooser.choose_steps(
            rows - parts.starts[episodes], episodes, self._parent_parts.lengths[origins]
        )
        steps = _integers(chosen, f"the steps from {hook}")
        if len(steps) != len(rows):
            raise ValueError(f"{hook} was given {len(rows)} steps, but gave {len(steps)}")
        lengths = self._parent_parts.lengths[origins]
        is_outside = (steps < 0) | (steps >= lengths)
        if is_outside.any():
            at = is_outside.argmax()
            raise IndexError(
                f"{hook} chose step {steps[at]} for row {rows[at]}, "
                f"but episode {origins[at]} of the parent has {lengths[at]} steps"
            )
        return self._parent_parts.starts[origins] + steps

    def from_parent(self, rows: Rows) -> Rows:
        """The hooks have no inverse, so this searches the episodes that are cut from those of `rows`."""
        parts = self.episodes.parts
        episodes = np.flatnonzero(np.isin(self._origins, self._parent_parts.find(rows)))
        candidates = ranges(parts.starts[episodes], parts.lengths[episodes])
        shown = self.to_parent(candidates)
        order = shown.argsort()
        firsts = shown.searchsorted(rows, "left", order)
        counts = shown.searchsorted(rows, "right", order) - firsts
        if (counts == 0).any():
            raise IndexError(STEP_IS_GONE)
        if (counts > 1).any():
            raise ValueError(
                f"{type(self._chooser).__name__} shows a step of the buffer more than once, so a subset of it cannot "
                "follow its rows; take the subset first, and make the view of that"
            )
        return candidates[order[firsts]]


class ChosenNode(RowMapNode):
    """The rows that the hooks of a View choose."""

    def __init__(self, parent: Node, chooser: Chooser) -> None:
        super().__init__(parent)
        self._chooser = chooser
        self._skips_steps: bool | None = None

    def make_map(self) -> RowMap:
        return _ChosenRows(self._chooser, self.parent.episodes)

    def recipe(self) -> object:
        return None

    def next_values(self, paths: Collection[KeyPath]) -> Node | None:
        """The parent's next values are the view's only if each row is followed by the parent's next row."""
        following = None if self.live else super().next_values(paths)
        if following is not None and self._skips_steps is None:
            self._skips_steps = any(map(self._skips_steps_from, range(0, len(self), _ROWS_AT_ONCE)))
        return None if self._skips_steps else following

    def _skips_steps_from(self, start: int) -> bool:
        rows = np.arange(start, min(start + _ROWS_AT_ONCE + 1, len(self)))
        is_within_episode = np.diff(self.episodes.parts.find(rows)) == 0
        return bool((np.diff(self.to_parent(rows))[is_within_episode] != 1).any())
