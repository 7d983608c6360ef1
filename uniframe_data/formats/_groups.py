"""Datasets whose episodes each hold a tree of arrays: which keys are per step, and which episodes lack some."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from uniframe_interface._trees import KeyPath, path_text

from .._errors import CorruptDataError, UniframeError, UnknownFormatError, naming_key, some_of
from ..files._source import SourceFile
from ..storages import Storage
from ..storages._lookup import EpisodeText
from ._base import TASK, Contents, OpenRequest, side_by_side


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
    broken_links: list[KeyPath] = field(default_factory=list)

    def rows_of(self, path: KeyPath) -> int | None:
        array = self.arrays.get(path)
        return array.shape[0] if array and array.shape and path not in self.constants else None

    def count_steps(self) -> int:
        """The number of actions. Without them, the length that most keys have, or one less if some have that."""
        actions = Counter(self.rows_of(path) for path in self.arrays if path[0] in ("action", "actions"))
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
    """`column(arrays, lengths, start)` opens a key. `describe(file, name, constants)` reads an episode's metadata."""

    column: Callable[[Sequence[Any], Sequence[int], int], Storage]
    describe: Callable[[SourceFile, str, Sequence[KeyPath]], dict[str, Any]]


def _describe(describe: Any, episodes: list[Any], constants: list[KeyPath], number: int) -> dict[str, Any]:
    file, name, task, known = episodes[number]
    return describe(file, name, constants) | known | ({} if task is None else {"task": task})


def _fault(group: Group, path: KeyPath, is_longer: bool) -> CorruptDataError | None:
    rows = group.rows_of(path)
    if rows == group.length + (is_longer or group.closing) or not group.length:
        return None
    cause = "lacks this key" if path not in group.arrays else f"has {rows or 0} rows of it for {group.length} steps"
    return CorruptDataError(f"{group.label} {cause}", group.file.path, path_text(path))


def _sort_keys(request: OpenRequest, groups: Sequence[Group]) -> tuple[dict[KeyPath, bool], list[KeyPath]]:
    """The keys with a row for each step, and whether they have one more; and the other keys."""
    per_step, constants = {}, []
    for path in dict.fromkeys(path for group in groups for path in (*group.arrays, *group.broken_links)):
        having = [group for group in groups if path in group.arrays]
        sizes = {group.rows_of(path) for group in having}
        plain = sum(group.rows_of(path) == group.length for group in having)
        longer = sum(group.rows_of(path) == group.length + 1 for group in having if group.length)
        if not having:
            request.note(f"{path_text(path)!r} links to something that is missing, and is left out")
        elif not plain + longer or (len(sizes) == 1 and max(plain, longer) < len(having)):
            constants.append(path)
            if len(sizes) > 1:
                request.note(f"{path_text(path)!r} does not have one row for each step, and is episode metadata")
        else:
            per_step[path] = longer > plain and len({group.closing for group in having}) == 1
    return per_step, constants


def open_groups(
    request: OpenRequest, chosen: Sequence[int], found: Mapping[int, Group | UniframeError], medium: Medium
) -> Contents:
    """The chosen episodes. A key that only some have is left out, unless it was asked for by name."""
    groups = {number: group for number, group in found.items() if isinstance(group, Group)}
    faults = {number: fault for number, fault in found.items() if isinstance(fault, UniframeError)}
    if not groups:
        request.drop_incomplete(chosen, faults)
    per_step, constants = _sort_keys(request, list(groups.values()))
    has_task = any(group.task is not None for group in groups.values()) and all(p[:1] != TASK for p in per_step)
    paths = request.choose_keys([*per_step, TASK] if has_task else per_step)
    stored = [path for path in paths if path in per_step]
    for path in list(stored):
        lacking = {number: fault for number, group in groups.items() if (fault := _fault(group, path, per_step[path]))}
        if lacking and request.keys is None:
            causes = some_of([fault.cause for fault in lacking.values()], 3)
            request.note(f"{path_text(path)!r} is left out, because {causes}; name it in keys= to insist on it")
            stored.remove(path)
        else:
            faults = lacking | faults
    episodes = [groups[number] for number in request.drop_incomplete(chosen, faults)]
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
        except (UnknownFormatError, CorruptDataError) as error:
            if request.keys is not None:
                raise
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
    if has_task and TASK in paths:
        if untold := [group.label for group in episodes if group.task is None]:
            request.note(f"{some_of(untold)} state no task, so theirs is the empty text")
        parts[TASK] = EpisodeText([group.task or "" for group in episodes], lengths)
    if not parts:
        raise CorruptDataError(f"no key has a row for each step of every episode: {request.notes}", request.path)
    listed = [(group.file, group.name, group.task, group.metadata) for group in episodes]
    describe = functools.partial(_describe, medium.describe, listed, constants)
    return Contents(side_by_side(parts), lengths, describe, later=later)
