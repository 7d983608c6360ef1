"""Finds the shards and the episodes of an RLDS dataset."""

import functools
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath, path_text

from ...common import (
    ChangedFileError,
    CorruptDataError,
    DataWarning,
    MissingFileError,
    UniframeError,
    UnknownFormatError,
    naming_key,
)
from ...files import SourceFile, read_json
from ...storages import EpisodeText, Storage, described_in
from .._base import DATA_FAULTS, TASK, TASK_NAMES, DatasetParts, OpenRequest, side_by_side
from ._features import Feature, leaves
from ._names import USUAL_TEMPLATE, Split, find_shards
from ._shard import Record, Shard
from ._values import episode_value, flat_values, open_feature

_CHECKED_BYTES = 1 << 30  # A larger or remote dataset has its checksums checked only by `verify`.
_MOST_EPISODES = 50_000_000
_MOST_SHARDS = 100_000
_MOST_COUNTERS = 4
_SAMPLED_EPISODES = 4


def _counters(features: dict[KeyPath, Feature]) -> tuple[Feature, ...]:
    """The features from which an episode's steps are counted, the cheapest first."""
    per_step = [feature for path, feature in features.items() if path[0] == "steps" and feature.sequences == 1]
    fixed = [feature for feature in per_step if feature.kind != "unknown" and min(feature.shape, default=1) > 0]
    fixed.sort(key=lambda feature: (feature.kind != "tensor", math.prod(feature.shape)))
    return tuple(fixed[:_MOST_COUNTERS])


class _Shards:
    """The episodes of all splits. `shardLengths` counts them, so that only the shards of the chosen ones are read."""

    def __init__(
        self, request: OpenRequest, dataset: str, declared: dict[str, Split], features: dict[KeyPath, Feature]
    ) -> None:
        self._request = request
        self._files = find_shards(request, dataset, declared)
        self._checks = request.is_thorough or (isinstance(request.path, Path) and self._local_bytes() <= _CHECKED_BYTES)
        self._names = tuple(name for feature in features.values() for name in feature.stored_names)
        self._counters = _counters(features)
        if not self._counters:
            raise UnknownFormatError("describes no steps, so it is not RLDS", request.path / "features.json")
        self.slots: list[tuple[str, int, int]] = []  # The split, the shard and the record of each episode.
        self.splits: dict[str, range] = {}
        for split in dict.fromkeys([*declared, *self._files]):
            if split in self._files:
                self._add_split(split, declared[split].lengths if split in declared else [])
            else:
                request.note(f"the declared split {split!r} has no files, and is left out")

    def _local_bytes(self) -> int:
        paths = [file.path for files in self._files.values() for file in files.values()]
        return sum(path.stat().st_size for path in paths if path.exists())

    def _open(self, split: str, number: int) -> Shard:
        if number not in self._files[split]:
            raise MissingFileError(f"lacks shard {number} of the split {split!r}", self._request.path)
        return Shard(SourceFile.at(self._files[split][number].path), self._names, self._counters, self._checks)

    def _count_records(self, split: str, number: int, declared: int | None) -> int:
        """A shard that is not declared counts as at least one episode, so that its loss is never silent."""
        request = self._request
        if declared is not None and (request.episodes is not None or request.split not in (None, split)):
            return declared
        least = 1 if declared is None else declared
        try:
            found = len(self._open(split, number).index)
        except DATA_FAULTS:
            return least
        if found > (declared or 0):
            request.note(f"shardLengths does not count all the records of the split {split!r}")
        return max(found, least)

    def _add_split(self, split: str, lengths: list[int]) -> None:
        files = self._files[split]
        total = max(len(lengths), *(min(file.total, _MOST_SHARDS) for file in files.values()))
        first = len(self.slots)
        for number in sorted({*files, *range(total)}):
            count = self._count_records(split, number, lengths[number] if number < len(lengths) else None)
            self.slots += [(split, number, record) for record in range(count)]
        self.splits[split] = range(first, len(self.slots))

    def choose(self) -> list[Record]:
        """The records of the episodes that the caller wants."""
        chosen = self._request.choose_episodes(len(self.slots), self.splits)
        open_shard = functools.cache(self._open)
        records = {}
        faults: dict[int, UniframeError] = {}
        for position in chosen:
            split, shard, number = self.slots[position]
            try:
                records[position] = open_shard(split, shard).record(number)
            except DATA_FAULTS as error:
                faults[position] = error
        return [records[position] for position in self._request.drop_incomplete(chosen, faults)]


def _describe(
    constants: dict[KeyPath, Feature], records: list[Record], tasks: Feature | None, number: int
) -> dict[str, Any]:
    record = records[number]
    wanted = {
        path_text(path[1:] if path[0] == "episode_metadata" and path[1:] else path): feature
        for path, feature in constants.items()
    }
    if tasks is not None and record.steps:
        wanted["task"] = tasks
    metadata = {}
    for name, feature in wanted.items():
        try:
            if record.has(feature):
                metadata[name] = _first_text(record, feature) if feature is tasks else episode_value(feature, record)
        except ChangedFileError:
            raise
        except DATA_FAULTS as error:
            warnings.warn(f"{name!r} is left out of the episode's metadata: {error}", DataWarning, stacklevel=2)
    return metadata


def _first_text(record: Record, feature: Feature) -> str:
    return "".join(flat_values(record, feature.name, feature.dtype)[:1])


def _declared_splits(info: dict[str, Any]) -> dict[str, Split]:
    """Raises what a nonsensical description makes Python raise."""
    declared = {}
    for split in info.get("splits", ()):
        lengths = list(map(int, split.get("shardLengths", ())))
        declared[str(split["name"])] = Split(lengths, str(split.get("filepathTemplate") or USUAL_TEMPLATE))
    counts = [count for split in declared.values() for count in split.lengths]
    if min(counts, default=0) < 0 or sum(counts) > _MOST_EPISODES:
        raise ValueError(f"shardLengths counts fewer than 0 or more than {_MOST_EPISODES} episodes")
    return declared


def _constants(request: OpenRequest, features: dict[KeyPath, Feature]) -> dict[KeyPath, Feature]:
    """The features of an episode as a whole that can be read."""
    found = {}
    for path, feature in features.items():
        if path[0] == "steps":
            continue
        is_listed = feature.kind != "image" and feature.encoding == "none"
        if feature.kind != "unknown" and feature.sequences <= is_listed:
            found[path] = feature
        elif request.keys is None:
            request.note(f"{path_text(path)!r} is left out of the episodes' metadata, because its kind is not known")
    return found


def _task_feature(features: dict[KeyPath, Feature]) -> Feature | None:
    for name in TASK_NAMES:
        for path, feature in features.items():
            if path[-1] == name and feature.kind == "text" and not feature.shape and feature.sequences < 2:
                return feature
    return None


def _open_key(feature: Feature, records: list[Record]) -> Storage:
    if feature.name.startswith("steps/") and feature.sequences:
        return open_feature(feature, records)
    if feature.kind != "text":
        raise UnknownFormatError("it does not have a value for each step", records[0].shard.file.path)
    return EpisodeText([_first_text(record, feature) for record in records], [record.steps for record in records])


def _note_inner_boundaries(request: OpenRequest, steps: dict[KeyPath, Feature], records: list[Record]) -> None:
    """A record is one episode by definition, but a builder may have put several into one."""
    feature = steps.get(("is_first",))
    if feature is None or feature.kind != "tensor":
        return
    for record in records[:_SAMPLED_EPISODES]:
        try:
            is_first = flat_values(record, feature.name, feature.dtype)
        except DATA_FAULTS:  # The key has a note of its own.
            return
        if np.any(is_first[1:]) and not np.all(is_first):
            request.note(f"'is_first' is also set inside record {record.number}, which is read as one episode")
            return


def open_rlds(request: OpenRequest) -> DatasetParts:
    info = read_json(request.path / "dataset_info.json")
    described = read_json(request.path / "features.json")
    file_format = info.get("fileFormat", "tfrecord")
    if file_format != "tfrecord":
        raise UnknownFormatError(f"has the fileFormat {file_format!r}; only tfrecord is known", request.path)
    if "featuresDict" not in described:
        raise UnknownFormatError("has the layout of TFDS before version 4.4", request.path / "features.json")
    with described_in(request.path / "dataset_info.json"):
        declared = _declared_splits(info)
    with described_in(request.path / "features.json"):
        features = dict(leaves(described))
    shards = _Shards(request, str(info.get("name")), declared, features)
    records = shards.choose()
    steps = {path[1:]: feature for path, feature in features.items() if path[0] == "steps" and path[1:]}
    constants = _constants(request, features)
    tasks = _task_feature(steps | constants)
    keys = dict(steps)
    if tasks is not None and all(path[:1] != TASK for path in steps):
        keys[TASK] = tasks
    parts: dict[KeyPath, Storage] = {}
    for path in request.choose_keys(keys):
        try:
            with naming_key(path_text(path)):
                parts[path] = _open_key(keys[path], records)
        except DATA_FAULTS as error:
            if request.keys is not None:
                raise
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
    if not parts:
        raise CorruptDataError(f"no key can be read: {request.notes}", request.path)
    _note_inner_boundaries(request, steps, records)
    metadata: dict[str, Any] = {
        name: info[name] for name in ("name", "description", "citation", "version") if name in info
    }
    metadata["splits"] = list(shards.splits)
    describe = functools.partial(_describe, constants, records, tasks)
    return DatasetParts(side_by_side(parts), [record.steps for record in records], describe, metadata)
