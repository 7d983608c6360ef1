"""Views that give each row a window of its neighbours."""

import math
import operator
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from uniframe_interface import BoxSpace, DictSpace
from uniframe_interface.arrays import (
    Array,
    Host,
    KeyPath,
    Leaves,
    Pattern,
    is_under,
    match_leaves,
    match_nodes,
    path_text,
)
from uniframe_interface.backends import NUMPY, backend_of
from uniframe_interface.spaces import CompositeSpace, LeafSpace, merge, nest

from ..common import DataWarning, Request, Rows
from ._base import Batch
from ._episodes import Episodes
from ._plan import Finish, ReadPlan
from ._subset import Runs, runs_of_rows
from ._timeline import Timeline
from ._timing import has_timestamps, stated_rates
from ._view import ComputedView, check_batch

Pad: TypeAlias = Literal["edge", "zero", "drop"]
Offsets: TypeAlias = tuple[float, ...]  # Whole steps, or seconds on a Timeline.

_TOLERANCE_STEPS = 0.05  # Lets 0.033 s stand for one step at 30 fps.
_ROWS_AT_ONCE = 1 << 16
_FARTHEST_OFFSET = 1 << 60  # Beyond this, adding a row could overflow.


def _in_steps(seconds: Iterable[float], fps: float) -> list[int]:
    exact = np.array(list(seconds), float) * fps
    if not (np.abs(exact - exact.round()) <= _TOLERANCE_STEPS).all():
        raise ValueError(f"offsets must be whole steps of 1/{fps:g} s, but these are {exact.round(3).tolist()} steps")
    return list(map(int, exact.round()))


def _rates(batch: Batch, fps: float | None) -> set[float]:
    """The rates of the rows. `fps` overrides a single rate; among several, it is for the sources that state none."""
    if fps and not 0 < fps < math.inf:
        raise ValueError(f"fps must be a positive number, got {fps}")
    stated = stated_rates(batch)
    if fps and len(stated) == 1:
        return {float(fps)}
    if None in stated and not fps:
        raise ValueError("the source states no rate to turn seconds into steps; pass fps=")
    return {float(rate or fps or 0) for rate in stated}


def _timeline(batch: Batch, rates: set[float], fps: float | None) -> Timeline | None:
    """None if counting rows is all there is to do."""
    if len(rates) > 1:
        return Timeline(batch, fps or math.nan, has_mixed_rates=True)
    return Timeline(batch, min(rates), has_mixed_rates=False) if has_timestamps(batch) else None


def _checked_offsets(given: Any, rates: set[float], keep_seconds: bool) -> Offsets:
    """Offsets in steps, or with `keep_seconds` in seconds. With `rates` they are given in seconds."""
    if not rates:
        return _check_steps(given)
    seconds = tuple(map(float, given))
    steps = [_check_steps(_in_steps(seconds, rate)) for rate in sorted(rates)]
    return seconds if keep_seconds else steps[0]


def _check_steps(offsets: Any) -> Offsets:
    try:
        steps = tuple(map(operator.index, offsets))
    except TypeError:
        raise TypeError(f"offsets are a list or range of integers, or need seconds=True; got {offsets!r:.60}") from None
    if not steps or max(map(abs, steps)) > _FARTHEST_OFFSET:
        raise ValueError(f"a window needs at least one offset, within reach of a row number; got {steps}")
    return steps


class _WindowBatch(ComputedView):
    """`windows` gives the offsets of each stacked leaf, and `masks` those of each added padding mask."""

    def __init__(
        self,
        parent: Batch,
        windows: dict[KeyPath, Offsets],
        masks: dict[KeyPath, Offsets],
        pad: Pad,
        timeline: Timeline | None = None,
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
        dtype = np.int64 if timeline is None else np.float64
        arrays = {steps: np.array(steps, dtype) for steps in (*windows.values(), *masks.values())}
        self._offsets = {path: arrays[steps] for path, steps in (windows | masks).items()}
        self._masks, self._pad, self._keeps_rows = frozenset(masks), pad, pad != "drop"
        steps = [0, *(step for window in arrays for step in window)]
        self._reach = -min(steps), max(steps)
        self._timeline = timeline
        self._kept: tuple[Episodes, Runs] | None = None

    @property
    def episodes(self) -> Episodes:
        return self._whole_windows().episodes if self._pad == "drop" else self._parent.episodes

    def _passes_on(self, path: KeyPath) -> bool:
        return self._pad != "drop" and path not in self._offsets

    def _whole_windows(self) -> Runs:
        source, kept = self._parent.episodes, self._kept
        if kept is None or kept[0] is not source:
            runs = self._runs_by_count(source) if self._timeline is None else self._runs_by_time(source, self._timeline)
            kept = self._kept = source, runs
        return kept[1]

    def _runs_by_count(self, source: Episodes) -> Runs:
        before, after = map(int, self._reach)
        lengths = source.lengths - before - after
        fit = np.flatnonzero(lengths > 0)
        return Runs(source, fit, source.starts[fit] + before, lengths[fit])

    def _runs_by_time(self, source: Episodes, timeline: Timeline) -> Runs:
        seconds = np.unique(np.concatenate([[0.0], *self._offsets.values()]))
        whole = [np.zeros(0, np.int64)]
        for start in range(0, len(self._parent), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(self._parent)))
            _, is_missing = timeline.locate(rows, seconds, *self._parent._bounds(rows))
            whole.append(rows[~is_missing.any(axis=1)])
        return runs_of_rows(source, np.concatenate(whole))

    def _to_parent(self, rows: Rows) -> Rows:
        # Asking which Batch lies below must not cost the search for whole windows.
        return rows if self._keeps_rows or not len(rows) else self._whole_windows().to_source(rows)

    def _pin(self, rows: Rows) -> Rows:
        return self._parent._pin(self._to_parent(rows))

    def _unpin(self, pins: Rows) -> Rows:
        rows = self._parent._unpin(pins)
        return rows if self._keeps_rows else self._whole_windows().from_source(rows)

    def _one_step_on(self, paths: Collection[KeyPath]) -> None:
        """The next window is padded as this one is, which a window over the next values would not be."""

    def _recipe(self) -> object:
        recipe = self._pad, {path: offsets.tolist() for path, offsets in self._offsets.items()}
        return recipe if self._timeline is None else (*recipe, repr(self._timeline))

    def _cached(self, paths: Collection[KeyPath]) -> Batch:
        return self._over(self._parent._cached([path for path in paths if path not in self._masks]))

    def _padding(self, path: KeyPath, rows: Rows) -> Host | None:
        rows = self._to_parent(rows)
        if path not in self._offsets or path in self._masks:
            return None if path in self._masks else self._parent._padding(path, rows)
        inside, own = self._window(rows, self._offsets[path], {})
        if (below := self._parent._padding(path, inside)) is None:
            return own
        below = below.reshape(len(rows), -1, *below.shape[1:])
        return below if own is None else below | own.reshape(own.shape + (1,) * (below.ndim - 2))

    def _window(self, rows: Rows, offsets: Host, bounds: dict[int, tuple[Rows, Rows]]) -> tuple[Rows, Host | None]:
        """The rows to read for these windows, and which of them are padding."""
        if self._pad == "drop" and self._timeline is None:
            return (rows[:, None] + offsets).reshape(-1), None
        first, last = bounds.get(id(rows)) or bounds.setdefault(id(rows), self._parent._bounds(rows))
        if self._timeline is None:
            wanted = rows[:, None] + offsets
            inside = np.minimum(np.maximum(wanted, first[:, None]), last[:, None])
            padding = inside != wanted
        else:
            inside, padding = self._timeline.locate(rows, offsets, first, last)
        if self._pad == "drop":
            return inside.reshape(-1), None
        if self._pad == "zero" and padding.any() and not padding.all():
            inside[padding] = inside[~padding][0]  # A row that is read anyway costs no decoding.
        return inside.reshape(-1), padding

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        if self._pad == "drop":
            request = plan.moved(self._whole_windows().to_source, request, self._is_random)
        bounds: dict[int, tuple[Rows, Rows]] = {}
        windows: dict[tuple[int, int], tuple[Rows, Host | None]] = {}
        below: Request = {}
        paddings: dict[KeyPath, Any] = {}
        for path, rows in request.items():
            if (offsets := self._offsets.get(path)) is not None:
                if (identity := (id(rows), id(offsets))) not in windows:
                    windows[identity] = self._window(rows, offsets, bounds)
                    if self._is_random:
                        plan.hand_down(windows[identity][0], plan.owners(rows).repeat(len(offsets)))
                rows, paddings[path] = windows[identity]
            if path not in self._masks:
                below[path] = rows
        answer = self._parent._plan(below, plan)

        def finish() -> Leaves:
            leaves = answer()
            for path, padding in paddings.items():
                if path in self._masks:
                    leaves[path] = padding.copy()
                    continue
                value = leaves[path]
                if self._pad == "zero" and padding.any():
                    value = blank_out(value, padding.reshape(-1), self._parent.space.leaves[path])
                leaves[path] = value.reshape((len(request[path]), len(self._offsets[path]), *value.shape[1:]))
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


class FrameStackBatch(_WindowBatch):
    """Each row with the `size - 1` rows before it, oldest first, on a new axis of `keys` (all by default).

    At the start of an episode, `pad="edge"` repeats its first row, "zero" fills, and "drop" leaves the row out.
    """

    def __init__(
        self, batch: Batch, size: int, keys: Pattern | Iterable[Pattern] | None = None, pad: Pad = "edge"
    ) -> None:
        if operator.index(size) < 1:
            raise ValueError(f"a frame stack holds at least one frame, got {size}")
        leaves = match_leaves(check_batch(batch).space.leaves, keys)
        super().__init__(batch, dict.fromkeys(leaves, tuple(range(1 - size, 1))), {}, pad)


class SliceStackBatch(_WindowBatch):
    """Each row with the rows at `offsets` from it, on a new axis: one list for all keys, or a list for each path.

    A window never leaves its episode. `pad="edge"` repeats the end row, "zero" fills, and "drop" keeps only the rows
    whose windows fit. With padding, `row[mask_key]` says which entries are padding: one mask for one list of
    offsets, or else a tree of masks that mirrors the paths.

    With `seconds`, offsets are times, in whole steps of each source's `fps`. If the source has a `timestamp` key, each
    entry is the row nearest to its time, and is padding if no row is within about half a step.
    """

    def __init__(
        self,
        batch: Batch,
        offsets: Iterable[float] | Mapping[Any, Iterable[float]],
        pad: Pad = "edge",
        *,
        mask_key: str = "is_pad",
        seconds: bool = False,
        fps: float | None = None,
    ) -> None:
        space = check_batch(batch).space
        if fps is not None and not seconds:
            warnings.warn("fps= has no effect without seconds=True; the offsets count rows", stacklevel=2)
        rates = _rates(batch, fps) if seconds else set()
        timeline = _timeline(batch, rates, fps) if seconds else None
        nodes: dict[KeyPath, Offsets] = {}
        if isinstance(offsets, Mapping):
            for pattern, given in offsets.items():
                steps = _checked_offsets(given, rates, keep_seconds=timeline is not None)
                for node in match_nodes(space.leaves, pattern):
                    if any(is_under(node, other) or is_under(other, node) for other in nodes):
                        raise ValueError(f"{path_text(node)!r} is given offsets twice")
                    nodes[node] = steps
        else:
            nodes[()] = _checked_offsets(offsets, rates, keep_seconds=timeline is not None)
        masks = {} if pad == "drop" else {(mask_key, *node): steps for node, steps in nodes.items()}
        if masks and not isinstance(space, CompositeSpace):
            raise ValueError("rows that are a bare array have no place for a padding mask; put the array in a dict")
        if masks and isinstance(space, DictSpace) and mask_key in space.keys():
            raise ValueError(
                f"the padding mask would hide the key {mask_key!r}; rename the mask with mask_key='...', "
                f"rename the key with map(), or drop it with exclude({mask_key!r})"
            )
        windows = {leaf: steps for node, steps in nodes.items() for leaf in space.leaves if is_under(leaf, node)}
        super().__init__(batch, windows, masks, pad, timeline)
        if seconds and any(self._reach) and not batch._live and 1 < len(batch) == len(batch.episodes):
            warnings.warn(
                "every episode has one row, so offsets in seconds reach only padding, whatever the timestamps. "
                "A gap in subset(rows=...) starts a new episode; make the windows first, and take the subset of those",
                DataWarning,
                stacklevel=2,
            )
