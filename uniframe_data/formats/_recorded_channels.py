"""Reads the channels that a DatasetWriter has recorded."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import Space

from ..batches import Batch, Channels, Episodes
from ..common import CorruptDataError, naming_key
from ..datasets import (
    COLUMNS,
    MANIFEST,
    EpisodeLog,
    channel_root,
    check_whole,
    from_plain,
    read_manifest,
    snapshot_of_dataset,
)
from ..files import Access, Folder
from ..storages import DictColumn, described_in, restore_column, storage_over
from ._base import OpenRequest


def _folder(request: OpenRequest, root: Path, table: dict[str, Any]) -> Folder:
    access = Access(root, read_only=True, in_dataset=True)
    access.allow_pickle = request.allow_pickle
    access.hwaccel = request.hwaccel
    access.snapshot = snapshot_of_dataset(root, table["episodes"])
    return Folder(access)


def _channel(request: OpenRequest, table: dict[str, Any], episodes: EpisodeLog) -> Batch:
    from ..logs import in_time_order

    with described_in(request.path / MANIFEST):
        folder = _folder(request, channel_root(request.path, table), table)
        log = EpisodeLog(folder, table["episodes"])
        columns = restore_column(table["columns"], Space.from_json(table["space"]), folder.sub(COLUMNS))
        log.check_files()
        lengths = np.zeros(len(episodes), np.int64)
        is_in_all = len(log) == len(episodes)
        lengths[slice(None) if is_in_all else [log.metadata(at)["episode"] for at in range(len(log))]] = log.lengths()
    if not isinstance(columns, DictColumn) or any(p.stored_rows() != lengths.sum() for p in columns.parts.values()):
        raise CorruptDataError("its keys and its episodes do not have the same number of rows", folder.path)
    for column in columns.leaf_columns():
        column.check_files()
        if request.will_read:
            column.check_allowed()
    keys = {path: storage_over(part) for path, part in columns.parts.items()}
    return in_time_order(keys, Episodes(lengths, functools.partial(EpisodeLog.metadata, episodes)))


def recorded_channels(request: OpenRequest, names: Iterable[str] | None) -> Channels:
    root = request.path
    manifest = read_manifest(root)
    check_whole(manifest, root / MANIFEST)
    with described_in(root / MANIFEST):
        episodes = EpisodeLog(_folder(request, root, manifest), manifest["episodes"])
        tables = dict(manifest["channels"])
    batches = {}
    for name in tables if names is None else names:
        if name not in tables:
            raise KeyError(f"{root} has no channel {name!r}; its channels are {list(tables)}")
        with naming_key(name):
            batches[name] = _channel(request, tables[name], episodes)
        batches[name].metadata["of_recording"] = from_plain(manifest["metadata"])
    return Channels(batches)
