"""Datasets whose episodes are HDF5 groups, in one file or many."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from uniframe_interface._trees import KeyPath, path_text
from uniframe_interface.spaces._composite import nest

from .._errors import CorruptDataError, UniframeError, UnknownFormatError, naming_key, some_of
from ..files._source import SourceFile
from ..storages import DictStorage, HDF5Storage, ImageStorage, Storage
from ..storages._image_codecs import looks_like_image
from ..storages._lookup import EpisodeText
from ..storages.hdf5._column import Column
from ..storages.hdf5._file import Dataset, attributes, describe, opened, plain_value
from ._base import Contents, OpenRequest

_MAX_DEPTH = 32
_TASK = ("task",)


@dataclass
class Group:
    """One episode."""

    file: SourceFile
    name: str
    datasets: dict[KeyPath, Dataset]
    length: int = 0
    task: str | None = None
    broken_links: list[KeyPath] = field(default_factory=list)

    @staticmethod
    def scan(file: SourceFile, root: Any, name: str) -> "Group":
        group = Group(file, name, {})
        group._visit(root, root[name].id, ())
        return group

    def _visit(self, root: Any, group_id: Any, prefix: KeyPath) -> None:
        if len(prefix) > _MAX_DEPTH:
            raise CorruptDataError(f"{self.name} nests more than {_MAX_DEPTH} groups deep", self.file.path)
        # The low-level interface is several times as fast, which counts with thousands of episodes.
        for raw in group_id:
            path = (*prefix, raw.decode(errors="replace"))
            try:
                child = h5py.h5o.open(group_id, raw)
            except KeyError:
                self.broken_links.append(path)
                continue
            if isinstance(child, h5py.h5g.GroupID):
                self._visit(root, child, path)
            elif isinstance(child, h5py.h5d.DatasetID):
                self.datasets[path] = describe(self.file, root, f"{self.name.rstrip('/')}/{path_text(path)}", child)

    def rows_of(self, path: KeyPath) -> int | None:
        dataset = self.datasets.get(path)
        return dataset.shape[0] if dataset and dataset.shape else None


class _Describe:
    """Reads an episode's attributes, and its datasets that are not per step, on demand: they can be large."""

    def __init__(self, groups: Sequence[Group], constants: Sequence[KeyPath]) -> None:
        self._episodes = [(group.file, group.name, group.task) for group in groups]
        self._constants = [path_text(path) for path in constants]

    def __call__(self, number: int) -> dict[str, Any]:
        file, name, task = self._episodes[number]
        with opened(file, keep=not self._constants) as root:
            group = root[name]
            metadata = {"name": name.rpartition("/")[2], **attributes(group)}
            metadata.update({path: plain_value(group[path][()]) for path in self._constants if path in group})
        return metadata if task is None else {**metadata, "task": task}


def _holds_pictures(column: Column) -> bool:
    """Whether rows are encoded pictures: of variable length, fixed-width strings, or zero-padded rows of bytes."""
    first = column.datasets[0]
    element = h5py.check_vlen_dtype(first.dtype)
    is_bytes = first.dtype.kind in "SV" or element is bytes or element == np.uint8
    is_padded = first.dtype == np.uint8 and len(first.shape) == 2
    if not len(column) or not (is_padded or (is_bytes and len(first.shape) == 1)):
        return False
    return looks_like_image(column.fetch(np.zeros(1, np.int64))[0])


def open_column(datasets: Sequence[Dataset], lengths: Sequence[int], start: int = 0) -> Storage:
    # An empty dataset is often saved without its other axes.
    used = [number for number, length in enumerate(lengths) if length] or [0]
    column = Column([datasets[number] for number in used], [lengths[number] for number in used], start)
    return ImageStorage(column) if _holds_pictures(column) else HDF5Storage(column)


def _fault(group: Group, path: KeyPath) -> CorruptDataError | None:
    rows = group.rows_of(path)
    if rows == group.length or not group.length:
        return None
    cause = "lacks this key" if path not in group.datasets else f"has {rows or 0} rows of it for {group.length} steps"
    return CorruptDataError(f"{group.name} {cause}", group.file.path, path_text(path))


def _sort_keys(request: OpenRequest, groups: Sequence[Group]) -> tuple[list[KeyPath], list[KeyPath]]:
    """The keys with a row for each step, and the others."""
    per_step, constants = [], []
    for path in dict.fromkeys(path for group in groups for path in (*group.datasets, *group.broken_links)):
        having = [group for group in groups if path in group.datasets]
        sizes = {group.rows_of(path) for group in having}
        fitting = [group for group in having if group.rows_of(path) == group.length]
        if not having:
            request.note(f"{path_text(path)!r} links to something that is missing, and is left out")
        elif not fitting or (len(sizes) == 1 and len(fitting) < len(having) and sizes <= {0, 1}):
            constants.append(path)
            if len(sizes) > 1:
                request.note(f"{path_text(path)!r} does not have one row for each step, and is episode metadata")
        else:
            per_step.append(path)
    return per_step, constants


def open_groups(request: OpenRequest, chosen: Sequence[int], groups: dict[int, Group]) -> Contents:
    """The chosen episodes. A key that only some have is left out, unless it was asked for by name."""
    per_step, constants = _sort_keys(request, list(groups.values()))
    has_task = any(group.task is not None for group in groups.values()) and all(p[:1] != _TASK for p in per_step)
    paths = request.choose_keys([*per_step, _TASK] if has_task else per_step)
    stored = [path for path in paths if path in per_step]
    faults: dict[int, UniframeError] = {}
    for path in list(stored):
        found = {number: fault for number, group in groups.items() if (fault := _fault(group, path))}
        if found and request.keys is None:
            causes = some_of([fault.cause for fault in found.values()], 3)
            request.note(f"{path_text(path)!r} is left out, because {causes}; name it in keys= to insist on it")
            stored.remove(path)
        else:
            faults = found | faults
    episodes = [groups[number] for number in request.drop_incomplete(chosen, faults)]
    lengths = [group.length for group in episodes]
    parts: dict[KeyPath, Storage] = {}
    for path in stored:
        having = [group for group in episodes if path in group.datasets]
        try:
            with naming_key(path_text(path)):
                parts[path] = open_column([g.datasets[path] for g in having], [g.length for g in having])
        except UnknownFormatError as error:
            if request.keys is not None:
                raise
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
    if has_task and _TASK in paths:
        if untold := [group.name for group in episodes if group.task is None]:
            request.note(f"{some_of(untold)} state no task, so theirs is the empty text")
        parts[_TASK] = EpisodeText([group.task or "" for group in episodes], lengths)
    if not parts:
        raise CorruptDataError(f"no key has a row for each step of every episode: {request.notes}", request.path)
    storage = DictStorage._of(nest({path: part.space for path, part in parts.items()}), parts)
    return Contents(storage, lengths, _Describe(episodes, constants))
