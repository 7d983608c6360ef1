"""Cuts the arrays of one file or store into episodes, and says where the rows of each lie."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, match_leaves

from ..common import CorruptDataError, Parts, Rows
from ..common import step_names as names
from ._axes import (
    AXES_REMEDY,
    ENVS_FIRST,
    EPISODES_FIRST,
    STEPS,
    TIME_FIRST,
    given_axes,
    stacked_shape,
    time_axis,
    valid_counts,
)
from ._base import OpenRequest
from ._marks import END_FLAGS, Arrays, EndFinder, UndecidedError, names_marks


@dataclass
class Placement:
    """Where one array has each episode. Its first `axes` axes count as one, along which steps are `stride` apart."""

    starts: Rows
    axes: int = 1
    stride: int = 1
    has_next: bool = False  # Whether one more row follows each episode.


@dataclass
class Cut:
    """The episodes of some arrays. An array that has no placement is not per step."""

    lengths: Rows
    placements: dict[KeyPath, Placement]
    notes: list[str] = field(default_factory=list)
    has_only_terminations: bool = False

    @property
    def is_one_episode(self) -> bool:
        return len(self.lengths) <= 1 and all(placement.axes == 1 for placement in self.placements.values())


def cut_episodes(request: OpenRequest, arrays: Arrays, steps: int, is_one_of_many: bool = False) -> Cut:
    """`steps` is the number of rows if there is one leading axis."""
    axes = given_axes(request)
    shape = None if axes == STEPS else stacked_shape(arrays)
    notes: list[str] = []
    if axes is None and shape is not None:
        axes = _find_axes(arrays, shape, is_one_of_many, notes)
    if axes in (None, STEPS):
        cut = _cut_rows(request, arrays, steps, is_one_of_many)
    else:
        cut = _cut_stacked(request, arrays, shape or _commonest_shape(arrays), str(axes))
    cut.notes += notes
    return cut


def _find_axes(arrays: Arrays, shape: tuple[int, int], is_one_of_many: bool, notes: list[str]) -> str:
    axis = time_axis(arrays, shape)
    if axis == 1:
        has_lengths = any(arrays.shapes[path] == shape[:1] for path in arrays.named(names.LENGTHS))
        return EPISODES_FIRST if has_lengths or valid_counts(arrays, shape) is not None else ENVS_FIRST
    flags = [arrays.read(path) for path in arrays.named(END_FLAGS) if arrays.shapes[path][:2] == shape]
    # The agents of one env end together, and look just like envs that do.
    end_together = all((values == values[:, :1]).all() for values in flags)
    if axis == 0 and not end_together:
        return TIME_FIRST
    if is_one_of_many:
        notes.append(f"each file is read with its first axis as steps, but its arrays share two axes; {AXES_REMEDY}")
        return STEPS
    if axis == 0:
        notes.append(f"the axes {shape} are read as steps and envs, which all end together; to choose, {AXES_REMEDY}")
        return TIME_FIRST
    cause = f"its arrays share the axes {shape}, which may be episodes and steps, or steps and envs; {AXES_REMEDY}"
    raise UndecidedError(cause, arrays.where)


def _commonest_shape(arrays: Arrays) -> tuple[int, int]:
    shapes = {path: (shape[0], shape[1]) for path, shape in arrays.shapes.items() if len(shape) > 1}
    counts = Counter([shape for path, shape in shapes.items() if path[0] in names.ACTION] or shapes.values())
    if not counts:
        raise CorruptDataError("leading_axes names two axes, but no array has two", arrays.where)
    return max(counts, key=lambda shape: (counts[shape], -math.prod(shape)))


def _cut_rows(request: OpenRequest, arrays: Arrays, steps: int, is_one_of_many: bool) -> Cut:
    finder = EndFinder(request, arrays, steps, is_one_of_many=is_one_of_many)
    lengths = finder.lengths()
    starts = Parts(lengths).starts
    placements = {}
    for path, shape in arrays.shapes.items():
        if shape[:1] == (steps,):
            placements[path] = Placement(starts)
        elif shape[:1] == (steps + len(lengths),):
            placements[path] = Placement(starts + np.arange(len(lengths)), has_next=True)
        elif shape[:1] == (steps + 1,):  # One more row after many episodes is no observation after each one's end.
            placements[path] = Placement(starts)
    return Cut(lengths, placements, finder.notes, finder.has_only_terminations)


def _in_stream_order(arrays: Arrays, shape: tuple[int, int], is_time_first: bool) -> Arrays:
    """The arrays that have both axes, with the steps of each env or episode in turn along one."""

    def read(path: KeyPath) -> Host:
        values = arrays.read(path)
        values = values.swapaxes(0, 1) if is_time_first else values
        return values.reshape(-1, *values.shape[2:])

    shapes = {path: (math.prod(shape), *stored[2:]) for path, stored in arrays.shapes.items() if stored[:2] == shape}
    return Arrays(shapes, read, arrays.where)


def _padded_lengths(request: OpenRequest, arrays: Arrays, shape: tuple[int, int], notes: list[str]) -> Rows:
    """The steps of each episode, when each has a row of its own."""
    given = request.option("episode_lengths")
    stated = [path for path in arrays.named(names.LENGTHS) if arrays.shapes[path] in (shape[:1], (shape[0], 1))]
    if isinstance(given, str):
        stated = match_leaves(arrays.shapes, given)
    if stated or given is not None:
        lengths = (np.asarray(given) if not isinstance(given, str | None) else arrays.read(stated[0])).reshape(-1)
        if len(lengths) != shape[0] or not np.isin(lengths, np.arange(shape[1] + 1)).all():
            raise CorruptDataError(f"the lengths {lengths} do not fit episodes of the shape {shape}", arrays.where)
        return lengths.astype(np.int64)
    counts = None if names_marks(request) else valid_counts(arrays, shape)
    if counts is not None:
        return counts
    finder = EndFinder(request, _in_stream_order(arrays, shape, False), math.prod(shape), shape[0], True)
    pieces = Parts(finder.lengths())
    lengths = pieces.lengths[pieces.starts % shape[1] == 0]
    if lengths.sum() < pieces.total:
        notes.append(
            f"{pieces.total - lengths.sum()} rows after the end of their episode are left out as padding; "
            f"if they are further episodes, pass leading_axes={ENVS_FIRST!r}"
        )
    return lengths


def _cut_stacked(request: OpenRequest, arrays: Arrays, shape: tuple[int, int], axes: str) -> Cut:
    is_time_first = axes == TIME_FIRST
    streams, steps = shape[::-1] if is_time_first else shape
    notes: list[str] = []
    if not steps * streams:
        raise CorruptDataError(f"its arrays of the shape {shape} hold no steps", arrays.where)
    if axes == EPISODES_FIRST:
        lengths = _padded_lengths(request, arrays, shape, notes)
        stream = np.arange(streams)
        step = np.zeros(streams, np.int64)
    else:
        finder = EndFinder(request, _in_stream_order(arrays, shape, is_time_first), streams * steps, streams)
        lengths = finder.lengths()
        notes = finder.notes
        stream, step = np.divmod(Parts(lengths).starts, steps)
    placements = {}
    for path, stored in arrays.shapes.items():
        stored_streams, stored_steps = (*stored, 0, 0)[:2][:: -1 if is_time_first else 1]
        if stored_streams == streams and stored_steps in (steps, steps + 1):
            # Where an env was reset, the row after an episode begins the next.
            has_next = stored_steps > steps and len(lengths) == streams
            starts = step * streams + stream if is_time_first else stream * stored_steps + step
            placements[path] = Placement(starts, 2, streams if is_time_first else 1, has_next)
    return Cut(lengths, placements, notes)
