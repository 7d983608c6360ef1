"""uniframe's own format."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import Host, KeyPath, is_under, path_text

from ..common import CorruptDataError, MissingFileError, Parts, Rows, UniframeError, naming_key
from ..datasets import (
    COLUMNS,
    MANIFEST,
    EpisodeLog,
    check_whole,
    from_plain,
    read_last,
    read_manifest,
    snapshot_of_dataset,
    splits_of,
    without_last,
)
from ..files import Access, Folder
from ..storages import DictColumn, LaterStorage, Storage, described_in, restore_column, storage_over
from ._base import DatasetParts, Format, OpenRequest


class _NoColumns(Storage):
    """A dataset to which nothing has been written yet."""

    space = DictSpace({})

    def __len__(self) -> int:
        return 0

    def read(self, rows: Rows) -> dict[str, Host]:
        return {}


def restore_columns(manifest: dict[str, Any], access: Access, paths: list[KeyPath]) -> Any:
    """Only the parts that hold these leaves, so that the others need neither their files nor their classes."""
    space = Space.from_json(manifest["space"])
    columns = manifest["columns"]
    parts = [part for part in columns["state"]["parts"] if any(is_under(path, tuple(part["path"])) for path in paths)]
    space = space.with_only(
        [leaf for leaf in space.leaves if any(is_under(leaf, tuple(part["path"])) for part in parts)]
    )
    return restore_column(columns | {"state": {"parts": parts}}, space, Folder(access).sub(COLUMNS))


def _check_files(columns: DictColumn) -> dict[KeyPath, UniframeError]:
    faults: dict[KeyPath, UniframeError] = {}
    for path, part in columns.parts.items():
        try:
            with naming_key(path_text(path)):
                for column in part.leaf_columns():
                    column.check_files()
        except (MissingFileError, CorruptDataError) as error:
            faults[path] = error
    return faults


def _incomplete(log: EpisodeLog, columns: DictColumn, path: KeyPath) -> dict[int, UniframeError]:
    """The episodes that lack bytes of one key."""
    whole = Folder(Access(columns.folder.access.root))
    prefix = columns.parts[path].folder.prefix
    faults: dict[int, UniframeError] = {}
    for number in range(len(log)):
        try:
            with naming_key(path_text(path)):
                for extent in log.extents(number):
                    if extent.name.startswith(prefix):
                        whole.source(extent.name, extent.stop)
        except (MissingFileError, CorruptDataError) as error:
            faults[number] = error
    return faults


def _choose_what_is_there(
    request: OpenRequest, log: EpisodeLog, contents: DatasetParts, columns: DictColumn, broken: dict[KeyPath, Any]
) -> None:
    faults: dict[int, UniframeError] = {}
    for path, error in broken.items():
        lacking = _incomplete(log, columns, path)
        others = [leaf for leaf in contents.paths or () if not is_under(leaf, path)]
        if len(lacking) == len(log) and others and request.missing == "skip":
            request.note(f"{path_text(path)!r} is left out ({error})")
            contents.paths = others
        elif not lacking or len(lacking) == len(log):
            raise error
        else:
            faults |= lacking
    contents.chosen = request.drop_incomplete(contents.chosen or range(len(log)), faults)


def _add_last_values(contents: DatasetParts, log: EpisodeLog, conversion: dict[str, Any]) -> None:
    contents.describe_episode = functools.partial(without_last, log)
    episodes = Parts(contents.episode_lengths)
    leaves = contents.storage.space.leaves
    for position, path in enumerate(map(tuple, conversion["last_values"])):
        if path in leaves and len(log) <= conversion["episodes"]:  # Episodes that were appended later have none.
            last = functools.partial(read_last, log, position, leaves[path])
            contents.later[path] = LaterStorage(contents.storage, path, episodes, last)


def _open(request: OpenRequest) -> DatasetParts:
    root = request.path = request.path.parent if request.path.name == MANIFEST else request.path
    manifest = read_manifest(root)
    access = Access(root, read_only=True, in_dataset=True, allow_pickle=request.allow_pickle, hwaccel=request.hwaccel)
    with described_in(root / MANIFEST):
        access.snapshot = snapshot_of_dataset(root, manifest["episodes"])
        leaves = [] if manifest["space"] is None else list(Space.from_json(manifest["space"]).leaves)
        log = EpisodeLog(Folder(access), manifest["episodes"])
        metadata = from_plain(manifest["metadata"]) | {"fps": manifest["fps"], "version": manifest["version"]}
    paths = request.choose_keys(leaves)
    with described_in(root / MANIFEST):
        columns = restore_columns(manifest, access, paths) if leaves else None
    check_whole(manifest, root / MANIFEST)
    log.check_files()
    storage = _NoColumns() if columns is None else storage_over(columns)
    contents = DatasetParts(storage, log.lengths(), log.metadata, metadata, paths=paths)
    with described_in(root / MANIFEST):
        splits = splits_of(manifest, len(log))
    if splits:
        metadata["splits"] = list(splits)
    if request.episodes is not None or request.split is not None or any(splits.values()):
        chosen = request.choose_episodes(len(log), splits)
        contents.chosen = None if chosen == list(range(len(log))) else chosen
    if columns is not None:
        if {part.stored_rows() for part in columns.parts.values()} != {int(np.sum(contents.episode_lengths))}:
            raise CorruptDataError("its keys and its episodes do not have the same number of rows", root / MANIFEST)
        for path, part in columns.parts.items() if request.will_read else ():
            with naming_key(path_text(path)):
                for column in part.leaf_columns():
                    column.check_allowed()
        broken = _check_files(columns)
        if broken:
            _choose_what_is_there(request, log, contents, columns, broken)
            partial = dataclasses.replace(access, partial=True)
            contents.storage = storage_over(restore_columns(manifest, partial, contents.paths or []))
    conversion = manifest.get("conversion", {})
    if conversion.get("last_values"):
        _add_last_values(contents, log, conversion)
    planned = conversion.get("episodes", 0)
    if len(log) < planned:
        request.note(f"its conversion stopped after {len(log)} of {planned} episodes; run it again to finish")
    return contents


def _detect(path: Path) -> bool:
    return path.name == MANIFEST or (path / MANIFEST).exists() or (path / "episodes" / "log.jsonl").exists()


FORMAT = Format("uniframe", _detect, _open)
