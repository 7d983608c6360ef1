"""Views that give each row a window of its neighbours."""

from collections.abc import Collection
from typing import Any, Literal, TypeAlias

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Array, Host, KeyPath, Leaves
from uniframe_interface.backends import NUMPY, backend_of
from uniframe_interface.spaces import LeafSpace, merge, nest

from ...common import Request, Rows
from ._node import Node
from ._plan import Finish, ReadPlan
from ._row_times import RowTimes
from ._view import ComputedNode

Pad: TypeAlias = Literal["edge", "zero", "drop"]
Offsets: TypeAlias = tuple[float, ...]  # Whole steps, or seconds where there are RowTimes.


class WindowNode(ComputedNode):
    """Each row with a window of its neighbours.

    `windows` gives the offsets of each stacked leaf, and `masks` those of each added padding mask. With pad="drop",
    only rows whose windows fit may be read, which a WholeWindowsNode on top sees to.
    """

    def __init__(
        self,
        parent: Node,
        windows: dict[KeyPath, Offsets],
        masks: dict[KeyPath, Offsets],
        pad: Pad,
        times: RowTimes | None = None,
    ) -> None:
        if pad not in ("edge", "zero", "drop"):
            raise ValueError(f"pad is 'edge', 'zero' or 'drop', got {pad!r}")
        stacked = {path: parent.space.leaves[path].stacked((len(steps),)) for path, steps in windows.items()}
        space = parent.space.with_leaves(parent.space.leaves | stacked)
        if masks:
            mask_spaces = {path: BoxSpace(None, None, len(steps), bool) for path, steps in masks.items()}
            space = merge(space, nest(mask_spaces))
        super().__init__(parent, space)
        # Equal offsets share one array, and so one computation for each read.
        dtype = np.int64 if times is None else np.float64
        arrays = {steps: np.array(steps, dtype) for steps in (*windows.values(), *masks.values())}
        self.offsets = {path: arrays[steps] for path, steps in (windows | masks).items()}
        self.masks = frozenset(masks)
        self.times = times
        self._pad = pad

    def passes_on(self, path: KeyPath) -> bool:
        return path not in self.offsets

    def next_values(self, paths: Collection[KeyPath]) -> None:
        """The next window is padded as this one is, which a window over the next values would not be."""

    def recipe(self) -> object:
        recipe = self._pad, {path: offsets.tolist() for path, offsets in self.offsets.items()}
        return recipe if self.times is None else (*recipe, repr(self.times))

    def padding(self, path: KeyPath, rows: Rows) -> Host | None:
        if path in self.masks:
            return None
        if path not in self.offsets:
            return self.parent.padding(path, rows)
        inside, own = self._window(rows, self.offsets[path], {})
        below = self.parent.padding(path, inside)
        if below is None:
            return own
        below = below.reshape(len(rows), -1, *below.shape[1:])
        return below if own is None else below | own.reshape(own.shape + (1,) * (below.ndim - 2))

    def _window(self, rows: Rows, offsets: Host, bounds: dict[int, tuple[Rows, Rows]]) -> tuple[Rows, Host | None]:
        """The rows to read for these windows, and which of them are padding."""
        if self._pad == "drop" and self.times is None:
            return (rows[:, None] + offsets).reshape(-1), None
        first, last = bounds.get(id(rows)) or bounds.setdefault(id(rows), self.parent.bounds(rows))
        if self.times is None:
            wanted = rows[:, None] + offsets
            inside = np.minimum(np.maximum(wanted, first[:, None]), last[:, None])
            padding = inside != wanted
        else:
            inside, padding = self.times.locate(rows, offsets, first, last)
        if self._pad == "drop":
            return inside.reshape(-1), None
        if self._pad == "zero" and padding.any() and not padding.all():
            inside[padding] = inside[~padding][0]  # A row that is read anyway costs no decoding.
        return inside.reshape(-1), padding

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self.plan_lazily(request, plan, ())

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        bounds: dict[int, tuple[Rows, Rows]] = {}
        windows: dict[tuple[int, int], tuple[Rows, Host | None]] = {}
        below: Request = {}
        paddings: dict[KeyPath, Any] = {}
        for path, rows in request.items():
            offsets = self.offsets.get(path)
            if offsets is not None:
                identity = (id(rows), id(offsets))
                if identity not in windows:
                    windows[identity] = self._window(rows, offsets, bounds)
                    if self.is_random:
                        plan.hand_down(windows[identity][0], plan.owners(rows).repeat(len(offsets)))
                rows, paddings[path] = windows[identity]
            if path not in self.masks:
                below[path] = rows
        is_lazy = lazy and self._pad != "zero"
        answer = self.parent.plan_lazily(below, plan, lazy) if is_lazy else self.parent.plan(below, plan)

        def finish() -> Leaves:
            leaves = answer()
            for path, padding in paddings.items():
                if path in self.masks:
                    leaves[path] = padding.copy()
                    continue
                value = leaves[path]
                if self._pad == "zero" and padding.any():
                    value = blank_out(value, padding.reshape(-1), self.parent.space.leaves[path])
                leaves[path] = value.reshape((len(request[path]), *self.space.leaves[path].shape))
            return leaves

        return finish


def blank_out(value: Array, padding: Host, space: LeafSpace) -> Array:
    """A copy with blank rows as padding. A mapped function may have returned one array under two keys."""
    if isinstance(value, np.ndarray):
        value = NUMPY.take_rows(value, np.arange(len(value)))
        value[padding] = space.blank_rows(int(padding.sum()))
        return value
    # A gather keeps the shapes the same from read to read, so jax compiles it once.
    backend = backend_of(value)
    extended = backend.concatenate([value, backend.zeros((1, *space.shape), value.dtype)])
    return backend.take_rows(extended, np.where(padding, len(value), np.arange(len(value))))
