"""The memory-map folders of TensorDict, by themselves or as TorchRL's `dumps` writes a buffer. Nothing is unpickled."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface.arrays import Host, KeyPath, path_text

from ..common import CorruptDataError, Parts, Rows, UniframeError, UnknownFormatError
from ..common import step_names as names
from ..files import SourceFile, is_there, read_json
from ..storages import Storage, described_in, gather_at
from ._axes import ENVS_FIRST, STEPS, TIME_FIRST, given_axes, stacked_shape, time_axis, valid_counts
from ._base import DatasetParts, Format, OpenRequest, side_by_side
from ._containers import Containers
from ._flat import arrays_of
from ._groups import Group
from ._marks import Arrays, EndFinder, is_mark
from ._pairing import find_pairing
from ._tensordict_files import META, Tensor, leaves, medium_of
from ._torchrl_compact import STATE_KEYS, open_compact

_STATE = "storage_metadata.json"
_MOST_ROWS = 1 << 40
Leaves = Mapping[KeyPath, Tensor | Host | UniframeError]


class _Order(NamedTuple):
    """Rows run through each of `streams` in turn. A ring's oldest step is at `oldest`; time may be the first axis."""

    streams: int
    steps: int
    oldest: int = 0
    is_time_first: bool = False

    def stored(self, rows: Rows) -> Rows:
        if not self.is_time_first:
            return rows
        stream, step = np.divmod(rows, self.steps)
        return (step + self.oldest) % self.steps * self.streams + stream


class _Column(Storage):
    """One key, whose first `axes` axes are those of the batch."""

    def __init__(self, values: Tensor | Host, axes: int, order: _Order) -> None:
        self._values = values
        self._order = order
        is_text = isinstance(values, np.ndarray)
        self.space: Any = TextSpace() if is_text else BoxSpace(None, None, values.shape[axes:], values.dtype)

    def __len__(self) -> int:
        return self._order.streams * self._order.steps

    def read(self, rows: Rows) -> Host:
        if isinstance(self._values, np.ndarray):
            return self._values.flat[self._order.stored(rows) % self._values.size]
        offsets = self._order.stored(rows) * self.space.row_bytes
        return gather_at(self._values.file, offsets, self.space.shape, self.space.dtype)


def _as_group(folder: Path, found: Leaves) -> Group:
    group = Group(SourceFile.at(folder / META), folder.name)
    for path, values in found.items():
        if isinstance(values, UniframeError):
            group.faults[path] = values
            continue
        group.arrays[path] = values
        try:
            if isinstance(values, Tensor):
                values.check_whole()
        except CorruptDataError as error:
            group.faults[path] = error
    group.length = group.count_steps()
    return group


def _shown_time_axis(group: Group, shape: tuple[int, ...], rows: int) -> int | None:
    """What the first `rows` rows of a batch with two axes show. Those after them were never written."""
    arrays = {
        path: array._replace(shape=(rows, *array.shape[1:]))
        for path, array in group.arrays.items()
        if isinstance(array, Tensor) and array.shape[:2] == shape and path not in group.faults
    }
    if len(shape) != 2 or not rows:
        return None
    return time_axis(arrays_of(Group(group.file, group.name, dict(arrays)), medium_of(arrays)), (rows, shape[1]))


def _is_time_first(request: OpenRequest, group: Group, shape: tuple[int, ...], rows: int, default: bool) -> bool:
    given = given_axes(request)
    if given is not None:
        return given == TIME_FIRST
    axis = _shown_time_axis(group, shape, rows)
    return default if axis is None else axis == 0


def _order(request: OpenRequest, folder: Path, group: Group, shape: tuple[int, ...]) -> _Order:
    """A buffer of envs counts each env's step in its length but not in its cursor. Time usually comes first."""
    width = math.prod(shape[1:])
    if not (folder / _STATE).exists():
        if width > 1 and _is_time_first(request, group, shape, shape[0], False):
            return _Order(width, shape[0], 0, True)
        is_unsure = len(shape) == 2 and min(shape) > 1 and given_axes(request) is None
        if is_unsure and not (folder / "next").exists() and _shown_time_axis(group, shape, shape[0]) is None:
            request.note(f"its axes {shape} are read as {ENVS_FIRST!r}; to choose, pass leading_axes={TIME_FIRST!r}")
        return _Order(math.prod(shape[:-1]), shape[-1])
    writer = folder.parent / "writer" / "metadata.json"
    with described_in(folder / _STATE):
        length = int(read_json(folder / _STATE)["len"])
        cursor = int(read_json(writer).get("cursor", 0)) if writer.exists() else None
        is_by_env = width == 1 or length > shape[0] or (cursor is not None and cursor * width == length)
        if not 0 <= length <= (math.prod(shape) if is_by_env else shape[0]):
            raise ValueError(f"{length} rows do not fit the shape {shape}")
    rows = length // width if is_by_env else length
    if width > 1 and not _is_time_first(request, group, shape, rows, is_by_env):
        return _Order(rows * width // shape[-1], shape[-1])
    return _Order(width, rows, (cursor or 0) % shape[0] if rows == shape[0] else 0, True)


def _lengths(request: OpenRequest, columns: Mapping[KeyPath, _Column], order: _Order) -> Rows:
    steps = order.streams * order.steps
    shapes = {path: (steps, *column.space.shape) for path, column in columns.items()}
    read = functools.cache(lambda path: columns[path].read(np.arange(steps)))
    finder = EndFinder(request, Arrays(shapes, read, request.path), steps, order.streams, every_flag_ends=True)
    lengths = finder.lengths()
    for note in finder.notes:
        request.note(note)
    return lengths


def _open_batch(request: OpenRequest, folder: Path, group: Group, shape: tuple[int, ...]) -> DatasetParts:
    """A folder whose batch size gives its steps."""
    order = _order(request, folder, group, shape)
    columns: dict[KeyPath, _Column] = {}
    cut_short: dict[KeyPath, CorruptDataError] = {}
    whole_rows: dict[KeyPath, int] = {}
    for path in dict.fromkeys((*group.arrays, *group.faults)):
        values = group.arrays.get(path)
        if values is None:
            request.note(f"{path_text(path)!r} is left out, because {group.faults[path].cause}")
        elif getattr(values, "part_lengths", None) is not None:
            request.note(f"{path_text(path)!r} is left out, because it is a nested tensor")
        elif values.shape[: len(shape)] != shape and (values.shape or isinstance(values, Tensor)):
            request.note(
                f"{path_text(path)!r} is left out, because its shape {values.shape} does not begin with {shape}"
            )
        else:
            columns[path] = _Column(values, len(shape), order)
            if path in group.faults:
                whole_rows[path] = values.file.size // columns[path].space.row_bytes
                cause = f"is cut short: it has {whole_rows[path]} rows of {math.prod(shape)}"
                cut_short[path] = CorruptDataError(cause, values.file.path, path_text(path))
    if len(cut_short) == len(columns) or not order.steps * order.streams:
        raise CorruptDataError(
            f"has no whole key with steps: {request.notes or list(map(path_text, cut_short))}", folder
        )
    for path in filter(is_mark, cut_short):
        raise cut_short[path]
    paths = request.choose_keys(columns)
    whole = {path: column for path, column in columns.items() if path not in cut_short}
    episodes = Parts(_lengths(request, whole, order))
    faults: dict[int, UniframeError] = {}
    for path in (path for path in paths if path in cut_short):
        beyond = np.flatnonzero(order.stored(np.arange(episodes.total)) >= whole_rows[path])
        faults |= dict.fromkeys(np.unique(episodes.find(beyond)).tolist(), cut_short[path])
    chosen = request.drop_incomplete(request.choose_episodes(len(episodes)), faults)
    storage = side_by_side({path: columns[path] for path in paths})
    contents = DatasetParts(storage, episodes.lengths, chosen=None if chosen == list(range(len(episodes))) else chosen)
    contents.pairing = None if cut_short else find_pairing(contents, group)
    return contents


def _folder_of(path: Path) -> Path:
    return path if is_there(path / META) or not is_there(path / "storage") else path / "storage"


def _open(request: OpenRequest) -> DatasetParts:
    folder = _folder_of(request.path)
    if not is_there(folder / META):
        raise UnknownFormatError("is no buffer of TensorDicts, which has storage/meta.json", request.path)
    inner = folder / "_tensordict" / META
    with described_in(folder / META):
        shape = tuple(map(int, read_json(inner if inner.exists() else folder / META)["shape"]))
        if min(shape, default=1) < 1 or math.prod(shape) > _MOST_ROWS:
            raise ValueError(f"the batch size {list(shape)} holds no steps")
    found = dict(leaves(folder))
    is_compact = all((key,) in found for key in STATE_KEYS)
    group = _as_group(folder, {path: found[path] for path in found if not is_compact or path[0] not in STATE_KEYS})
    medium = medium_of({path: array for path, array in group.arrays.items() if path not in group.faults})
    if is_compact:
        return open_compact(request, folder, group, medium)
    for path, array in group.arrays.items():
        if path[0] in names.ACTION and getattr(array, "part_lengths", None) is not None:
            group.attributes["episode_lengths",] = array.part_lengths
    if shape and not group.attributes and ((folder / _STATE).exists() or not _has_own_axes(request, group, shape)):
        return _open_batch(request, folder, group, shape)
    return Containers(request, 1, lambda numbers: dict.fromkeys(numbers, group), medium).open()


def _has_own_axes(request: OpenRequest, group: Group, shape: tuple[int, ...]) -> bool:
    """Whether the arrays have an axis of steps that the batch size does not count, or episodes that are padded."""
    given = given_axes(request)
    if given is not None:
        return given != STEPS or len(shape) > 1
    whole = {path: array for path, array in group.arrays.items() if path not in group.faults}
    arrays = arrays_of(Group(group.file, group.name, whole), medium_of(whole))
    if len(shape) == 2:
        return valid_counts(arrays, (shape[0], shape[1])) is not None
    # In TorchRL's own layout, a second axis that is not in the batch size is that of the agents.
    return len(shape) == 1 and stacked_shape(arrays) is not None and not any(path[0] == "next" for path in whole)


def _detect(path: Path) -> bool:
    folder = _folder_of(path)
    if is_there(folder / _STATE):
        return True
    return (folder / META).is_file() and b'"_type"' in SourceFile.at(folder / META).read()


FORMAT = Format("tensordict", _detect, _open)
