"""Finds the shards and the episodes of an RLDS dataset."""

import functools
import math
import re
from pathlib import Path
from typing import Any

from uniframe_interface.arrays import KeyPath, path_text

from ...common import CorruptDataError, MissingFileError, UniframeError, UnknownFormatError, naming_key
from ...files import SourceFile, children, read_json
from ...storages import Storage
from ...storages._lookup import EpisodeText
from ...storages._persist import described_in
from .._base import TASK, TASK_NAMES, DatasetParts, OpenRequest, side_by_side
from ._features import Feature, leaves
from ._shard import ABSENT, Shard
from ._values import FLAT_VALUES, ROW_LENGTHS, Record, flat_values, open_feature

_SHARD = re.compile(r".*-([^-]+)\.tfrecord-(\d+)(?:-of-(\d+))?")
_CHECKED_BYTES = 1 << 30  # A larger or remote dataset has its checksums checked only by `verify`.
_MOST_EPISODES = 50_000_000


class _Shards:
    """Episodes are counted by `shardLengths`, so that only the shards of the chosen ones are read."""

    def __init__(self, request: OpenRequest, declared: dict[str, list[int]], features: dict[KeyPath, Feature]) -> None:
        self._request, self._files = request, dict[tuple[str, int], Path]()
        for name, _ in children(request.path):
            if match := _SHARD.fullmatch(name):
                self._files[match[1], int(match[2])] = request.path / name
        local = [
            path.stat().st_size if isinstance(path, Path) and path.exists() else 0 for path in self._files.values()
        ]
        self._checks = request.is_thorough or (isinstance(request.path, Path) and sum(local) <= _CHECKED_BYTES)
        stored = (
            [f.name + FLAT_VALUES, f.name + ROW_LENGTHS] if f.sequences > 1 else [f.name] for f in features.values()
        )
        self._names = tuple(name for names in stored for name in names)
        counters = [
            f for path, f in features.items() if path[0] == "steps" and f.sequences == 1 and f.kind != "unknown"
        ]
        if not (counters := [feature for feature in counters if min(feature.shape, default=1) > 0]):
            raise UnknownFormatError("describes no steps, so it is not RLDS", request.path / "features.json")
        self._counter = min(counters, key=lambda feature: (math.prod(feature.shape), feature.kind != "tensor"))
        self.slots: list[tuple[tuple[str, int], int]] = []
        self.splits: dict[str, range] = {}
        for split in dict.fromkeys([*declared, *(split for split, _ in self._files)]):
            self._add_split(split, declared.get(split, []))

    def _open(self, shard: tuple[str, int]) -> Shard:
        if shard not in self._files:
            raise MissingFileError(f"lacks shard {shard[1]} of the split {shard[0]!r}", self._request.path)
        return Shard(SourceFile.at(self._files[shard]), self._names, self._counter, self._checks)

    def _add_split(self, split: str, lengths: list[int]) -> None:
        present, request, first = (
            {number for name, number in self._files if name == split},
            self._request,
            len(self.slots),
        )
        if not present:
            return request.note(f"the declared split {split!r} has no files, and is left out")
        for number in sorted({*present, *range(len(lengths))}):
            count = lengths[number] if number < len(lengths) else None
            if count is None or (request.episodes is None and request.split in (None, split)):
                try:
                    found = len(self._open((split, number)).index)
                except UniframeError:
                    found = count or 1
                if found > (count or 0):
                    request.note(f"shardLengths does not count all the records of the split {split!r}")
                count = max(found, count or 0)
            self.slots += [((split, number), record) for record in range(count)]
        self.splits[split] = range(first, len(self.slots))

    def records(self, chosen: list[int]) -> dict[int, Record | UniframeError]:
        opened, found = functools.cache(self._open), dict[int, Record | UniframeError]()
        for position in chosen:
            try:
                shard, number = opened(self.slots[position][0]), self.slots[position][1]
                if number >= len(shard.index):
                    raise CorruptDataError(f"is cut short: it ends after {len(shard.index)} records", shard.file.path)
                found[position] = shard.fault(number) or (shard, number, int(shard.index[number, -1, 0]))
            except UniframeError as error:
                found[position] = error
        return found


def _has(record: Record, feature: Feature) -> bool:
    name = feature.name + FLAT_VALUES * (feature.sequences > 1)
    return record[0].index[record[1], record[0].names.index(name), 0] != ABSENT


def _describe(constants: dict[KeyPath, Feature], records: list[Record], tasks: Any, number: int) -> dict[str, Any]:
    metadata, record = {}, records[number]
    for path, feature in constants.items():
        if _has(record, feature):
            values = flat_values(record, feature.name, feature.dtype)
            is_one = not feature.shape and not feature.sequences and len(values) == 1
            fits = not feature.sequences and len(values) == math.prod(feature.shape)
            name = path_text(path[1:] if path[0] == "episode_metadata" and path[1:] else path)
            metadata[name] = values.tolist()[0] if is_one else values.reshape(feature.shape if fits else -1)
    if tasks is not None and record[2] and _has(record, tasks):
        metadata["task"] = flat_values(record, tasks.name, tasks.dtype)[0]
    return metadata


def open_rlds(request: OpenRequest) -> DatasetParts:
    info, described = read_json(request.path / "dataset_info.json"), read_json(request.path / "features.json")
    if (kind := info.get("fileFormat", "tfrecord")) != "tfrecord":
        raise UnknownFormatError(f"has the fileFormat {kind!r}; only tfrecord is known", request.path)
    if "featuresDict" not in described:
        raise UnknownFormatError("has the layout of TFDS before version 4.4", request.path / "features.json")
    with described_in(request.path / "dataset_info.json"):
        declared = {str(s["name"]): list(map(int, s.get("shardLengths", ()))) for s in info.get("splits", ())}
        if sum(abs(count) for counts in declared.values() for count in counts) > _MOST_EPISODES:
            raise ValueError(f"shardLengths counts more than {_MOST_EPISODES} episodes")
    with described_in(request.path / "features.json"):
        features = dict(leaves(described))
    shards = _Shards(request, declared, features)
    chosen = request.choose_episodes(len(shards.slots), shards.splits)
    found = shards.records(chosen)
    chosen = request.drop_incomplete(
        chosen, {n: fault for n, fault in found.items() if isinstance(fault, UniframeError)}
    )
    records = [record for number in chosen if isinstance(record := found[number], tuple)]
    steps = {path[1:]: feature for path, feature in features.items() if path[0] == "steps" and path[1:]}
    constants = {
        path: feature
        for path, feature in features.items()
        if path[0] != "steps"
        and feature.kind in ("tensor", "text")
        and feature.encoding == "none"
        and feature.sequences < 2
    }
    texts = [f for name in TASK_NAMES for p, f in (steps | constants).items() if p[-1] == name and f.kind == "text"]
    tasks = next((feature for feature in texts if not feature.shape and feature.sequences < 2), None)
    parts: dict[KeyPath, Storage] = {}
    for path in request.choose_keys(steps | ({TASK: tasks} if tasks else {})):
        feature: Any = steps.get(path, tasks)
        try:
            with naming_key(path_text(path)):
                if not all(_has(record, feature) for record in records):
                    raise UnknownFormatError("some records lack it, or its shape varies", request.path)
                if feature.sequences:
                    parts[path] = open_feature(feature, records)
                else:
                    stated = ["".join(flat_values(record, feature.name, feature.dtype)[:1]) for record in records]
                    parts[path] = EpisodeText(stated, [record[2] for record in records])
        except UnknownFormatError as error:
            if request.keys is not None:
                raise
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
    if not parts:
        raise CorruptDataError(f"no key can be read: {request.notes}", request.path)
    metadata = {name: info[name] for name in ("name", "description", "citation", "version") if name in info}
    describe = functools.partial(_describe, constants, records, tasks)
    lengths = [record[2] for record in records]
    return DatasetParts(side_by_side(parts), lengths, describe, metadata | {"splits": list(shards.splits)})
