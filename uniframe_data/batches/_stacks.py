"""Views that give each row a window of its neighbours."""

import math
import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from uniframe_interface import DictSpace
from uniframe_interface.arrays import (
    KeyPath,
    Pattern,
    is_under,
    match_leaves,
    match_nodes,
    path_text,
)
from uniframe_interface.spaces import CompositeSpace

from ..common import DataWarning
from ._batch import Batch, parent_node
from .nodes import (
    Node,
    Offsets,
    Pad,
    RowTimes,
    WholeWindowsNode,
    WindowNode,
    has_timestamps,
    stated_rates,
)

_TOLERANCE_STEPS = 0.05  # Lets 0.033 s stand for one step at 30 fps.
_FARTHEST_OFFSET = 1 << 60  # Beyond this, adding a row could overflow.


def _in_steps(seconds: Iterable[float], fps: float) -> list[int]:
    exact = np.array(list(seconds), float) * fps
    if not (np.abs(exact - exact.round()) <= _TOLERANCE_STEPS).all():
        raise ValueError(f"offsets must be whole steps of 1/{fps:g} s, but these are {exact.round(3).tolist()} steps")
    return list(map(int, exact.round()))


def _rates(parent: Node, fps: float | None) -> set[float]:
    """The rates of the rows. `fps` overrides a single rate; among several, it is for the sources that state none."""
    if fps and not 0 < fps < math.inf:
        raise ValueError(f"fps must be a positive number, got {fps}")
    stated = stated_rates(parent)
    if fps and len(stated) == 1:
        return {float(fps)}
    if None in stated and not fps:
        raise ValueError("the source states no rate to turn seconds into steps; pass fps=")
    return {float(rate or fps or 0) for rate in stated}


def _row_times(parent: Node, rates: set[float], fps: float | None) -> RowTimes | None:
    """None if counting rows is all there is to do."""
    if len(rates) > 1:
        return RowTimes(parent, fps or math.nan, has_mixed_rates=True)
    return RowTimes(parent, min(rates), has_mixed_rates=False) if has_timestamps(parent) else None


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


def _windows(
    parent: Node,
    windows: dict[KeyPath, Offsets],
    masks: dict[KeyPath, Offsets],
    pad: Pad,
    times: RowTimes | None = None,
) -> Node:
    node = WindowNode(parent, windows, masks, pad, times)
    return WholeWindowsNode(node) if pad == "drop" else node


class FrameStackBatch(Batch):
    """A view that gives each row together with the rows before it, oldest first, on a new axis.

    Args:
        batch: The Batch to stack.
        size: The number of rows in a stack, with the row itself.
        keys: The keys to stack. By default, all are stacked.
        pad: What happens at the start of an episode: "edge" repeats its first row, "zero" fills with zeros, and "drop"
            leaves the row out.

    Raises:
        ValueError: If `size` is below 1, or `pad` is unknown.
        KeyError: If a key is not there.

    Examples:
        >>> ud.FrameStackBatch(ud.from_arrays({"n": np.arange(4)}), 3)[1]["n"].tolist()
        [0, 0, 1]
    """

    def __init__(
        self, batch: Batch, size: int, keys: Pattern | Iterable[Pattern] | None = None, pad: Pad = "edge"
    ) -> None:
        if operator.index(size) < 1:
            raise ValueError(f"a frame stack holds at least one frame, got {size}")
        parent = parent_node(batch)
        windows: dict[KeyPath, Offsets] = dict.fromkeys(
            match_leaves(parent.space.leaves, keys), tuple(range(1 - size, 1))
        )
        super().__init__(_windows(parent, windows, {}, pad))


class SliceStackBatch(Batch):
    """A view that gives each row together with its neighbours, on a new axis. A window never leaves its episode.

    Args:
        batch: The Batch to make windows of.
        offsets: The offsets from the row: one list for all keys, or a dict with a list for each key.
        pad: What happens at the ends of an episode: "edge" repeats the end row, "zero" fills with zeros, and "drop"
            keeps only the rows whose windows fit.
        mask_key: The key that says which entries are padding. It holds one mask for one list of offsets, and else a
            tree of masks that mirrors the keys.
        seconds: Whether the offsets are times, in whole steps of each source's rate. If the source has a `timestamp`
            key, each entry is the row nearest to its time, and is padding if no row is within about half a step.
        fps: The rate for `seconds`, in place of the source's. Among combined sources of several rates, it is for
            those that state none.

    Raises:
        KeyError: If a key of `offsets` is not there.
        ValueError: If `pad` is unknown, or if an offset in seconds is no whole number of steps.

    Examples:
        >>> row = ud.SliceStackBatch(ud.from_arrays({"action": np.arange(4)}), {"action": range(3)})[2]
        >>> row["action"].tolist(), row["is_pad"]["action"].tolist()
        ([2, 3, 3], [False, False, True])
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
        parent = parent_node(batch)
        space = parent.space
        if fps is not None and not seconds:
            warnings.warn("fps= has no effect without seconds=True; the offsets count rows", stacklevel=2)
        rates = _rates(parent, fps) if seconds else set()
        times = _row_times(parent, rates, fps) if seconds else None
        nodes: dict[KeyPath, Offsets] = {}
        if isinstance(offsets, Mapping):
            for pattern, given in offsets.items():
                steps = _checked_offsets(given, rates, keep_seconds=times is not None)
                for node in match_nodes(space.leaves, pattern):
                    if any(is_under(node, other) or is_under(other, node) for other in nodes):
                        raise ValueError(f"{path_text(node)!r} is given offsets twice")
                    nodes[node] = steps
        else:
            nodes[()] = _checked_offsets(offsets, rates, keep_seconds=times is not None)
        masks = {} if pad == "drop" else {(mask_key, *node): steps for node, steps in nodes.items()}
        if masks and not isinstance(space, CompositeSpace):
            raise ValueError("rows that are a bare array have no place for a padding mask; put the array in a dict")
        if masks and isinstance(space, DictSpace) and mask_key in space.keys():
            raise ValueError(
                f"the padding mask would hide the key {mask_key!r}; rename the mask with mask_key='...', "
                f"rename the key with map(), or drop it with exclude({mask_key!r})"
            )
        windows = {leaf: steps for node, steps in nodes.items() for leaf in space.leaves if is_under(leaf, node)}
        super().__init__(_windows(parent, windows, masks, pad, times))
        reaches_other_rows = any(any(steps) for steps in nodes.values())
        if seconds and reaches_other_rows and not parent.live and 1 < len(batch) == len(batch.episodes):
            warnings.warn(
                "every episode has one row, so offsets in seconds reach only padding, whatever the timestamps. "
                "A gap in subset(rows=...) starts a new episode; make the windows first, and take the subset of those",
                DataWarning,
                stacklevel=2,
            )
