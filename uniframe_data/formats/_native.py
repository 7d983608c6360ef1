"""uniframe's own format."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import Host, KeyPath, is_under, path_text

from ..batches import Batch
from ..common import CorruptDataError, MissingFileError, Parts, Rows, UniframeError, naming_key
from ..datasets import (
    COLUMNS,
    MANIFEST,
    EditedMetadata,
    Edits,
    EpisodeLog,
    check_whole,
    data_root,
    edited_storage,
    expected_rows,
    from_plain,
    manifest_at,
    read_last,
    read_manifest,
    read_records,
    revision_of,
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
    origins = range(len(log)) if contents.pieces is None else contents.pieces[0].origins.tolist()
    faults = {number: faults[origin] for number, origin in enumerate(origins) if origin in faults}
    contents.chosen = request.drop_incomplete(contents.chosen or range(len(origins)), faults)


def _add_last_values(contents: DatasetParts, log: EpisodeLog, conversion: dict[str, Any]) -> None:
    episodes = Parts(contents.episode_lengths)
    leaves = contents.storage.space.leaves
    for position, path in enumerate(map(tuple, conversion["last_values"])):
        if path in leaves and len(log) <= conversion["episodes"]:  # Episodes that were appended later have none.
            last = functools.partial(read_last, log, position, leaves[path])
            contents.later[path] = LaterStorage(contents.storage, path, episodes, last)


def _manifest_for(request: OpenRequest) -> dict[str, Any]:
    root = request.path
    manifest = read_manifest(root)
    if request.revision is not None:
        check_whole(manifest, root / MANIFEST)
        manifest = manifest_at(root, manifest, request.revision)
    with described_in(root / MANIFEST):
        request.revision = revision_of(manifest)
        request.was_renumbered = bool(manifest.get("edits", {}).get("renumbered"))
    return manifest


def _choose_episodes(request: OpenRequest, manifest: dict[str, Any], contents: DatasetParts) -> None:
    count = len(contents.episode_lengths)
    with described_in(request.path / MANIFEST):
        splits = splits_of(manifest, count)
    if contents.pieces is not None:
        origins = contents.pieces[0].origins
        count = len(origins)
        splits = {name: np.flatnonzero(np.isin(origins, members)).tolist() for name, members in splits.items()}
    if splits:
        contents.metadata["splits"] = list(splits)
    if request.episodes is not None or request.split is not None or any(splits.values()):
        chosen = request.choose_episodes(count, splits)
        contents.chosen = None if chosen == list(range(count)) else chosen


def _storage_of(columns: DictColumn | None, edits: Edits) -> Storage:
    if columns is None:
        return _NoColumns()
    return edited_storage(columns, edits) if edits.coverage or edits.spans else storage_over(columns)


def _open(request: OpenRequest) -> DatasetParts | Batch:
    root = request.path = request.path.parent if request.path.name == MANIFEST else request.path
    manifest = _manifest_for(request)
    if "channels" in manifest:
        from ._channels import open_aligned

        return open_aligned(request)
    with described_in(root / MANIFEST):
        access = Access(data_root(root, manifest), read_only=True, in_dataset=True, is_edited="edits" in manifest)
        access.allow_pickle = request.allow_pickle
        access.hwaccel = request.hwaccel
        access.snapshot = snapshot_of_dataset(access.root, manifest["episodes"])
        leaves = [] if manifest["space"] is None else list(Space.from_json(manifest["space"]).leaves)
        log = EpisodeLog(Folder(access), manifest["episodes"])
        metadata = from_plain(manifest["metadata"]) | {"fps": manifest["fps"], "version": manifest["version"]}
    paths = request.choose_keys(leaves)
    with described_in(root / MANIFEST):
        columns = restore_columns(manifest, access, paths) if leaves else None
    check_whole(manifest, root / MANIFEST)
    log.check_files()
    with described_in(root / MANIFEST):
        lengths = log.lengths()
        edits = Edits(read_records(Folder(access), manifest), lengths)
    if columns is not None and any(part.stored_rows() != expected_rows(part, edits) for part in columns.parts.values()):
        raise CorruptDataError("its keys and its episodes do not have the same number of rows", root / MANIFEST)

    conversion = manifest.get("conversion", {})
    describe = functools.partial(without_last, log) if conversion.get("last_values") else log.metadata
    contents = DatasetParts(_storage_of(columns, edits), lengths, describe, metadata, paths=paths)
    if edits.pieces:
        layout = edits.layout()
        contents.pieces = layout, EditedMetadata(describe, edits, layout)
    _choose_episodes(request, manifest, contents)
    if columns is not None:
        for path, part in columns.parts.items() if request.will_read else ():
            with naming_key(path_text(path)):
                for column in part.leaf_columns():
                    column.check_allowed()
        broken = _check_files(columns)
        if broken:
            _choose_what_is_there(request, log, contents, columns, broken)
            partial = dataclasses.replace(access, partial=True)
            contents.storage = _storage_of(restore_columns(manifest, partial, contents.paths or []), edits)
    if conversion.get("last_values"):
        _add_last_values(contents, log, conversion)
    planned = conversion.get("episodes", 0)
    if len(log) < planned:
        request.note(f"its conversion stopped after {len(log)} of {planned} episodes; run it again to finish")
    return contents


def _detect(path: Path) -> bool:
    return path.name == MANIFEST or (path / MANIFEST).exists() or (path / "episodes" / "log.jsonl").exists()


FORMAT = Format("uniframe", _detect, _open)
