"""Opens a large v2 dataset by its metadata, the names of its files and a sample of them.

Each other file is checked when it is first read, by `_unseen`. Wherever the three disagree, every file is checked at
opening instead.
"""

import functools
import posixpath
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common import run_parallel
from ...files import inside, is_remote, names_in, status_of
from ...storages.arrow.tables import Layout, Table
from ...storages.video import Frames, frames_of
from .._base import DATA_FAULTS, DatasetParts, OpenRequest
from ._meta import Meta
from ._opening import Opening, episode_task, splits_of
from ._paths import PathTemplate
from ._unseen import UnseenEpisodes
from ._values import as_whole

# Up to these numbers of episodes, checking every file takes about a second.
_FEW_LOCAL = 200
_FEW_REMOTE = 32
_SAMPLE = 6


class _Distrust(Exception):
    """The metadata cannot be relied on."""


def _require(condition: object) -> None:
    if not condition:
        raise _Distrust


class _Listings:
    """The names in each folder that has been asked for."""

    def __init__(self, meta: Meta) -> None:
        self._meta = meta
        self._names: dict[str, set[str]] = {}

    def _list(self, folder: str) -> None:
        path = inside(self._meta.root, folder, self._meta.info_path)
        self._names[folder] = set(map(f"{folder}/".__add__, names_in(path))) if path.is_dir() else set()

    def in_folders(self, folders: set[str]) -> set[str]:
        run_parallel(self._list, sorted(folders - self._names.keys()), waits=is_remote(self._meta.root))
        return set().union(*(self._names[folder] for folder in folders))

    def beside(self, files: list[str]) -> set[str]:
        return self.in_folders({file.rpartition("/")[0] for file in files})


def _check_tables(listings: _Listings, declared: dict[int, str], chosen: list[int]) -> None:
    """No table is there that the metadata does not list, and none that is needed is missing."""
    folders = {name.rpartition("/")[0] for name in declared.values()}
    _require(all(posixpath.dirname(folder) == "data" for folder in folders))
    _require(listings.in_folders({"data"}) <= folders)
    there = listings.in_folders(folders)
    _require(all(name.endswith((".json", ".jsonl", ".md", ".txt")) for name in there - set(declared.values())))
    _require(there.issuperset(declared[number] for number in chosen))


def _check_totals(meta: Meta, lengths: list[int | None]) -> None:
    _require(all(length is not None and length > 0 for length in lengths))
    for name, count in (("total_episodes", len(lengths)), ("total_frames", sum(filter(None, lengths)))):
        _require(as_whole(meta.info.get(name, count)) == count)


def _moment(meta: Meta, began: int) -> int:
    """A file server's clock may be ahead of ours. The metadata is the last thing that a recorder writes."""
    statuses = [] if is_remote(meta.root) else map(status_of, (meta.info_path, meta.root / "meta" / "episodes.jsonl"))
    return max([began, *(status.st_ctime_ns for status in statuses if status is not None)])


def _open(request: OpenRequest, began: int) -> DatasetParts:
    meta = Meta(request, trusts_version=True)
    few = _FEW_REMOTE if is_remote(meta.root) else _FEW_LOCAL
    _require(meta.version in ("v2.0", "v2.1") and meta.features and len(meta.episodes) > few)
    numbers = sorted(meta.episodes)
    declared_lengths = list(map(meta.length, numbers))
    _check_totals(meta, declared_lengths)
    splits = splits_of(request, meta, numbers)
    positions = request.choose_episodes(len(numbers), splits)
    chosen = [numbers[position] for position in positions]
    lengths = np.array(declared_lengths, np.int64)[positions]

    listings = _Listings(meta)
    tables = PathTemplate(request, meta, "data_path")
    _check_tables(listings, dict(zip(numbers, tables.names(numbers), strict=True)), chosen)
    spread = np.linspace(0, len(chosen) - 1, len(chosen) if len(chosen) <= few else _SAMPLE).astype(np.int64)
    sample = sorted({chosen[position] for position in spread.tolist()})
    opening = _open_sample(request, meta, tables, sample)
    keys = opening.choose_keys()
    opening.complete_episodes(keys)
    _check_sample(opening, meta, keys, chosen)
    _check_videos(opening, listings, keys, chosen)

    pieces = [opening.rows[number].range for number in sample]
    columns = [key for key in opening.columns if key in keys or key == "task_index"]
    types = {name: pieces[0].footer.types[name] for name in columns}
    unseen = UnseenEpisodes(meta.only([], [], []), np.array(chosen), lengths, types, _moment(meta, began))

    def frames_of_camera(key: str) -> Frames:
        clips = np.stack([np.arange(len(lengths)), np.zeros_like(lengths), lengths], 1)
        frames = frames_of(clips, functools.partial(unseen.index, key), request.hwaccel)
        frames.renumber = functools.partial(unseen.frames, key)
        return frames

    unseen.already_noted = {*opening.videos.remarks}
    table = Table(pieces, Layout.of_files(lengths, unseen.footer, is_remote(meta.root)))
    return opening.assemble(meta, keys, chosen, lengths.tolist(), table, frames_of_camera, list(splits))


def _open_sample(request: OpenRequest, meta: Meta, tables: PathTemplate, sample: list[int]) -> Opening:
    def paths(names: list[str]) -> list[Path]:
        return [inside(meta.root, name, meta.info_path) for name in names]

    cameras = [key for key in meta.features if meta.kind(key) in ("video", "image")]
    videos = [name for key in cameras for name in PathTemplate(request, meta, "video_path").names(sample, key)]
    narrowed = meta.only(sample, paths(tables.names(sample)), [path for path in paths(videos) if path.exists()])
    return Opening(replace(request, episodes=None, split=None), narrowed)


def _check_sample(opening: Opening, meta: Meta, keys: list[str], chosen: list[int]) -> None:
    footers = [rows.range.footer for rows in opening.rows.values()]
    _require(all(rows.range.length == meta.length(number) for number, rows in opening.rows.items()))
    _require(all(footer.types == footers[0].types and not footer.with_nulls & set(keys) for footer in footers))
    if opening.has_listed_tasks and not opening.has_coded_tasks:
        _require(all(episode_task(meta, number) is not None for number in chosen))


def _check_videos(opening: Opening, listings: _Listings, keys: list[str], chosen: list[int]) -> None:
    """A camera has all the videos that are needed. One that the sample lacks has none."""
    meta = opening.meta
    for key in meta.features:
        if key in opening.clips or (meta.kind(key) == "video" and key not in opening.cameras and key not in keys):
            declared = PathTemplate(opening.request, meta, "video_path").names(chosen, key)
            there = listings.beside(declared)
            _require(there.issuperset(declared) if key in opening.clips else there.isdisjoint(declared))
            _require(
                key in opening.clips or not any(key in name.split("/") for name in listings.in_folders({"videos"}))
            )


def open_trusting(request: OpenRequest) -> DatasetParts | None:
    """None if the dataset is small, or must be checked in full."""
    attempt = replace(request, notes=[])
    try:
        contents = _open(attempt, time.time_ns())
    except (_Distrust, *DATA_FAULTS):
        return None
    request.notes += attempt.notes
    request.choice = attempt.choice
    return contents
