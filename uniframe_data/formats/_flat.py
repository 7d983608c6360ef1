"""Files or stores that each hold many episodes in the same arrays."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, path_text

from ..common import CorruptDataError, Parts, Rows, UniframeError, UnknownFormatError, naming_key
from ..common import step_names as names
from ..storages import JoinedStorage, LastStepFlag, PickedStorage, Storage, UnfoldedStorage
from ._base import DATA_FAULTS, DatasetParts, OpenRequest, side_by_side
from ._cut import Cut, Placement, cut_episodes
from ._groups import TERMINATED, Group, Medium, join_groups
from ._marks import Arrays, is_mark, names_marks

_MOST_EPISODE_VALUES = 1024


def read_whole(medium: Medium, array: Any) -> Host:
    rows = array.shape[0]
    return np.asarray(medium.column([array], [rows], 0).read(np.arange(rows)))


def arrays_of(group: Group, medium: Medium, is_strict: bool = False) -> Arrays:
    """Unless `is_strict`, an array that cannot be read shows nothing; but a damaged mark is always an error."""
    for path, fault in group.faults.items():
        if is_mark(path) and path in group.arrays:  # Without it, episodes would run together.
            fault.key = path_text(path)
            raise fault

    @functools.cache
    def read(path: KeyPath) -> Host:
        if path in group.attributes:
            return np.asarray(group.attributes[path])
        try:
            with naming_key(path_text(path)):
                if not group.arrays[path].shape:
                    stored = group.stored_paths.get(path, path)
                    return np.asarray(medium.describe(group.file, group.name, [stored]).get(path_text(stored)))
                return read_whole(medium, group.arrays[path])
        except DATA_FAULTS as error:
            if is_strict or (is_mark(path) and not isinstance(error, UnknownFormatError)):
                raise
            return np.full(group.arrays[path].shape, None)

    shapes = {path: np.shape(value) for path, value in group.attributes.items()}
    shapes |= {path: tuple(array.shape) for path, array in group.arrays.items() if path not in group.faults}
    return Arrays(shapes, read, group.file.path)


def cut_group(request: OpenRequest, group: Group, medium: Medium, is_one_of_many: bool) -> Cut:
    arrays = arrays_of(group, medium, is_strict=names_marks(request))
    return cut_episodes(request, arrays, _count_steps(request, group, arrays), is_one_of_many)


def _count_steps(request: OpenRequest, group: Group, arrays: Arrays) -> int:
    """Without actions, the rewards or the flags tell steps from observations, of which there may be more."""
    if not any(path[0] in names.ACTION for path in group.arrays):
        flags = request.options.get("end_flags")
        named = [path for path in arrays.shapes if isinstance(flags, str) and path_text(path) == flags]
        for path in (*named, *arrays.named(names.REWARD), *arrays.named(names.DONE)):
            if arrays.shapes[path]:
                return arrays.shapes[path][0]
        tables = (*names.LENGTHS, *names.OFFSETS)
        return replace(group, constants=group.constants | set(arrays.named(tables))).count_steps()
    return group.count_steps()


class _Placed(NamedTuple):
    """An array as a Group expects it: `shape[0]` counts the steps, and one more if each episode has one more row."""

    shape: tuple[int, ...]
    array: Any
    placement: Placement
    lengths: Rows

    @property
    def is_in_order(self) -> bool:
        is_end_to_end = np.array_equal(self.placement.starts, Parts(self.lengths).starts)
        return self.placement.axes == 1 and not self.placement.has_next and is_end_to_end


def _placed_column(medium: Medium, arrays: Sequence[_Placed], lengths: Sequence[int], start: int) -> Storage:
    if all(placed.is_in_order for placed in arrays):
        return medium.column([placed.array for placed in arrays], lengths, start)
    parts = []
    for _, array, placement, episode_lengths in arrays:
        whole = medium.unfold(array) if medium.unfold and placement.axes == 2 else None
        if whole is None:
            whole = medium.column([array], [array.shape[0]], 0)
            whole = UnfoldedStorage(whole) if placement.axes == 2 else whole
        starts = placement.starts + start * placement.stride
        parts.append(PickedStorage(whole, starts, episode_lengths, placement.stride))
    for part in parts:
        if part.space != parts[0].space:
            raise CorruptDataError(f"it holds {parts[0].space} in some files and {part.space} in others")
    return parts[0] if len(parts) == 1 else JoinedStorage(parts, parts[0].space.leaves[()])


def _as_placed(request: OpenRequest, group: Group, cut: Cut) -> Group:
    steps = int(cut.lengths.sum())
    placed = replace(group, arrays=dict(group.arrays), length=steps, constants=set(group.constants), terminated=None)
    for path, array in group.arrays.items():
        placement = cut.placements.get(path)
        if placement is not None:
            shape = (steps + placement.has_next, *array.shape[placement.axes :])
            placed.arrays[path] = _Placed(shape, array, placement, cut.lengths)
            continue
        placed.constants.add(path)
        if path[0] in (*names.OBSERVATION, *names.NEXT_OBSERVATION, *names.REWARD) and path not in group.faults:
            episodes = f"{steps} steps in {len(cut.lengths)} episodes"
            request.note(f"{path_text(path)!r} of shape {array.shape} does not fit {episodes}, and is metadata")
    return placed


def _episode_values(group: Group, cut: Cut, medium: Medium) -> dict[str, Host]:
    """The small arrays that have a row for each episode."""
    arrays = arrays_of(group, medium)
    return {
        path_text(path): arrays.read(path)
        for path, shape in arrays.shapes.items()
        if path not in cut.placements
        and shape[:1] == cut.lengths.shape
        and math.prod(shape[1:]) <= _MOST_EPISODE_VALUES
    }


def _describe(values: list[dict[str, Host]], labels: list[str], files: Parts, number: int) -> dict[str, Any]:
    file = int(files.find(np.array([number]))[0])
    row = number - files.starts[file]
    described = {
        key: array[row] if array.ndim > 1 else array[row : row + 1].tolist()[0] for key, array in values[file].items()
    }
    return described | ({"file": labels[file]} if len(labels) > 1 else {})


def _add_terminations(request: OpenRequest, contents: DatasetParts, values: list[dict[str, Host]]) -> None:
    """Turns one flag for each episode into a key, which is where `transitions` looks."""
    for name in names.TERMINATED:
        if request.keys is None and all(name in file and file[name].ndim == 1 for file in values):
            flag = LastStepFlag(np.concatenate([file[name] for file in values]), contents.episode_lengths)
            contents.storage = side_by_side({TERMINATED: flag} | contents.columns)
            return


def open_flat(
    request: OpenRequest, found: Mapping[int, Group | UniframeError], cuts: Mapping[int, Cut], medium: Medium
) -> DatasetParts:
    groups = {number: group for number, group in found.items() if isinstance(group, Group)}
    placed = {number: _as_placed(request, group, cuts[number]) for number, group in groups.items()}
    for number, group in groups.items():
        for note in cuts[number].notes:
            request.note(note)
        has_next = any(path[0] in names.NEXT_OBSERVATION or path[0].startswith("next") for path in group.arrays)
        if cuts[number].has_only_terminations and not has_next and request.option("max_episode_steps") is None:
            request.note("there are no timeouts; if episodes had a time limit, pass it as max_episode_steps=")
    placing = Medium(functools.partial(_placed_column, medium), medium.describe)
    contents, kept = join_groups(request, list(found), {**found, **placed}, placing)
    if contents.describe_episode and len(found) == 1:
        contents.metadata = contents.describe_episode(0)
    contents.episode_lengths = np.concatenate([cuts[number].lengths for number in kept])
    values = [_episode_values(groups[number], cuts[number], medium) for number in kept]
    labels = [groups[number].label for number in kept]
    files = Parts([len(cuts[number].lengths) for number in kept])
    contents.describe_episode = functools.partial(_describe, values, labels, files)
    _add_terminations(request, contents, values)
    if request.episodes is not None or request.split is not None:
        contents.chosen = request.choose_episodes(files.total)
    return contents
