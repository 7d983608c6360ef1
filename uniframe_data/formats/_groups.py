"""Datasets whose episodes each hold a tree of arrays: which keys are per step, and which episodes lack some."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from uniframe_interface.arrays import KeyPath, path_text

from ..common import CorruptDataError, MissingFileError, UniframeError, naming_key, some_of
from ..common import step_names as names
from ..files import SourceFile
from ..storages import EpisodeText, LastStepFlag, Storage
from ._base import DATA_FAULTS, TASK, DatasetParts, OpenRequest, side_by_side

TERMINATED = ("terminated",)


@dataclass
class Group:
    """One episode. An array is anything with a `shape`. `closing` rows of every array follow the last step."""

    file: SourceFile
    name: str
    arrays: dict[KeyPath, Any] = field(default_factory=dict)
    length: int = 0
    closing: int = 0
    task: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    constants: set[KeyPath] = field(default_factory=set)  # Known not to be per step, whatever their shape.
    faults: dict[KeyPath, UniframeError] = field(default_factory=dict)  # Of the keys that cannot be read.
    attributes: dict[KeyPath, Any] = field(default_factory=dict)  # Small arrays that the container keeps apart.
    stored_paths: dict[KeyPath, KeyPath] = field(default_factory=dict)  # Of keys that the file names otherwise.
    terminated: bool | None = None  # If the file says so once for the episode, and not on each step.

    def rows_of(self, path: KeyPath) -> int | None:
        array = self.arrays.get(path)
        return array.shape[0] if array is not None and array.shape and path not in self.constants else None

    def count_steps(self) -> int:
        """The number of actions. Without them, the length that most keys have, or one less if some have that."""
        name = next((name for name in names.ACTION if any(path[0] == name for path in self.arrays)), None)
        actions = Counter(self.rows_of(path) for path in self.arrays if path[0] == name)
        del actions[None]
        if actions:
            return actions.most_common(1)[0][0] or 0
        counts = Counter(filter(None, map(self.rows_of, self.arrays)))
        most = max(counts, key=lambda rows: (counts[rows], rows), default=0)
        return most - 1 if most > 2 and most - 1 in counts else most

    @property
    def label(self) -> str:
        return self.name.strip("/") or self.file.path.rpartition("/")[2]


class Medium(NamedTuple):
    """How one kind of container is read.

    `column(arrays, lengths, start)` opens a key. `describe(file, name, constants)` reads an episode's metadata.
    `unfold(array)` opens an array with its first two axes as one, if the container has a quick way.
    """

    column: Callable[[Sequence[Any], Sequence[int], int], Storage]
    describe: Callable[[SourceFile, str, Sequence[KeyPath]], dict[str, Any]]
    unfold: Callable[[Any], Storage | None] | None = None


def _describe(describe: Any, episodes: list[Any], constants: list[KeyPath], number: int) -> dict[str, Any]:
    file, name, task, known, stored_paths = episodes[number]
    described = describe(file, name, [stored_paths.get(path, path) for path in constants])
    keys = {path_text(stored): path_text(path) for path, stored in stored_paths.items()}
    described = {keys.get(key, key): value for key, value in described.items()}
    return described | known | ({} if task is None else {"task": task})


def _fault(group: Group, path: KeyPath, is_longer: bool) -> UniframeError | None:
    if path in group.faults:
        return group.faults[path]
    rows = group.rows_of(path)
    if rows == group.length + (is_longer or group.closing) or not group.length:
        return None
    cause = "lacks this key" if path not in group.arrays else f"has {rows or 0} rows of it for {group.length} steps"
    return CorruptDataError(f"{group.label} {cause}", group.file.path, path_text(path))


def _sort_keys(request: OpenRequest, groups: Sequence[Group]) -> tuple[dict[KeyPath, bool], list[KeyPath]]:
    """The keys with a row for each step, and whether they have one more; and the other keys."""
    per_step = {}
    constants = []
    for path in dict.fromkeys(path for group in groups for path in (*group.arrays, *group.faults)):
        having = [group for group in groups if path in group.arrays]
        sizes = {group.rows_of(path) for group in having}
        plain = sum(group.rows_of(path) == group.length for group in having)
        longer = sum(group.rows_of(path) == group.length + 1 for group in having if group.length)
        faults = [group.faults[path] for group in groups if path in group.faults]
        if not having:
            request.note(f"{path_text(path)!r} is left out, because {faults[0].cause}")
        elif not plain + longer or (len(sizes) == 1 and max(plain, longer) < len(having)):
            if faults:
                request.note(f"{path_text(path)!r} is left out, because {faults[0].cause}")
                continue
            constants.append(path)
            if len(sizes) > 1:
                request.note(f"{path_text(path)!r} does not have one row for each step, and is episode metadata")
        else:
            per_step[path] = longer > plain and len({group.closing for group in having}) == 1
    return per_step, constants


def open_groups(
    request: OpenRequest, chosen: Sequence[int], found: Mapping[int, Group | UniframeError], medium: Medium
) -> DatasetParts:
    """The chosen episodes. A key that only some have is left out, unless it was asked for by name."""
    return join_groups(request, chosen, found, medium)[0]


def join_groups(
    request: OpenRequest, chosen: Sequence[int], found: Mapping[int, Group | UniframeError], medium: Medium
) -> tuple[DatasetParts, list[int]]:
    """The contents, and which of the chosen groups they hold."""
    groups = {number: group for number, group in found.items() if isinstance(group, Group)}
    faults = {number: fault for number, fault in found.items() if isinstance(fault, UniframeError)}
    if not groups:
        request.drop_incomplete(chosen, faults)
    per_step, constants = _sort_keys(request, list(groups.values()))
    has_task = any(group.task is not None for group in groups.values()) and all(p[:1] != TASK for p in per_step)
    has_flag = all(group.terminated is not None for group in groups.values())
    has_flag = has_flag and not any(path[0] in names.TERMINATED for path in per_step)
    paths = request.choose_keys([*per_step, *[TERMINATED] * has_flag, *[TASK] * has_task])
    stored = [path for path in paths if path in per_step]
    for path in list(stored):
        checked = {number: _fault(group, path, per_step[path]) for number, group in groups.items()}
        lacking = {number: fault for number, fault in checked.items() if fault}
        # Files that only some episodes lack make those incomplete, as with any other download.
        is_download = len(lacking) < len(groups) and all(isinstance(f, MissingFileError) for f in lacking.values())
        if lacking and request.keys is None and not is_download:
            causes = some_of([fault.cause for fault in lacking.values()], 3)
            request.note(f"{path_text(path)!r} is left out, because {causes}; name it in keys= to insist on it")
            stored.remove(path)
        else:
            faults = lacking | faults
    kept = request.drop_incomplete(chosen, faults)
    episodes = [groups[number] for number in kept]
    lengths = [group.length for group in episodes]
    parts: dict[KeyPath, Storage] = {}
    later: dict[KeyPath, Storage] = {}
    for path in stored:
        # An empty array is often saved without its other axes.
        having = [group for group in episodes if group.length] or [g for g in episodes if path in g.arrays][:1]
        column = functools.partial(medium.column, [g.arrays[path] for g in having], [g.length for g in having])
        try:
            with naming_key(path_text(path)):
                parts[path] = column(0)
                if per_step[path]:
                    later[path] = column(1)
        except DATA_FAULTS as error:
            if request.keys is not None:
                raise
            parts.pop(path, None)
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
    if has_flag and TERMINATED in paths:
        parts[TERMINATED] = LastStepFlag([group.terminated for group in episodes], lengths)
    if has_task and TASK in paths:
        untold = [group.label for group in episodes if group.task is None]
        if untold:
            request.note(f"{some_of(untold)} state no task, so theirs is the empty text")
        parts[TASK] = EpisodeText([group.task or "" for group in episodes], lengths)
    if not parts:
        raise CorruptDataError(f"no key has a row for each step of every episode: {request.notes}", request.path)
    listed = [(group.file, group.name, group.task, group.metadata, group.stored_paths) for group in episodes]
    describe = functools.partial(_describe, medium.describe, listed, constants)
    return DatasetParts(side_by_side(parts), lengths, describe, later=later), kept
