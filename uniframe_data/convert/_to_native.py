"""Writes a Batch in the native format, an episode at a time, so that it can be resumed."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uniframe_interface.arrays import KeyPath, is_under, path_text

from ..batches import Batch, next_values
from ..common import PathTakenError
from ..datasets import BUILT_IN_METADATA, MANIFEST, ConversionWriter, read_manifest, splits_as_runs
from ..files import writing
from ..formats import open_to_inspect
from ..storages import Choices, DictColumn, StorageSpec, assign, chosen_nodes
from ._episode import SourceEpisodes
from ._numbering import annotation_keys, has_task_texts, task_list
from ._on_ray import Encoded, encode_on_ray
from ._progress import progress_bar
from ._report import KeyReport, psnr_between, stored_bytes
from ._side_files import NATIVE_FOLDER, write_side_files
from ._sources import Gathered
from ._storages import storage_for_copy

_MOST_TASKS = 1000


def _choose(source: Batch, storage: Choices) -> tuple[dict[KeyPath, StorageSpec], set[KeyPath]]:
    """A spec for each key, and the keys whose encoded data may be copied."""
    nodes = chosen_nodes(source.space.leaves, storage)
    specs = assign(source.space, storage)
    copyable = set()
    for path in specs.keys() & source.space.leaves.keys():
        is_named = any(is_under(path, node) for node in nodes)
        specs[path], may_copy = storage_for_copy(source, path, specs[path] if is_named else None)
        if may_copy:
            copyable.add(path)
    return specs, copyable


def _metadata_to_keep(source: Batch) -> dict[str, Any]:
    metadata = {name: value for name, value in source.metadata.items() if name not in BUILT_IN_METADATA}
    # Each commit writes the manifest whole. The key `task` has the texts, so only annotations need a long list.
    if len(task_list(source)) > _MOST_TASKS and has_task_texts(source) and not annotation_keys(source):
        del metadata["tasks"]
    return metadata


def _write(writer: ConversionWriter, episodes: SourceEpisodes, progress: bool, ray: bool | str) -> set[KeyPath]:
    """Adds the episodes that the dataset lacks. Returns the copyable keys that had to be encoded after all."""
    source = episodes.source
    numbers = range(writer.episode_count, len(source.episodes))
    done = int(source.episodes.lengths[: numbers.start].sum())
    encoded: set[KeyPath] = set()
    with progress_bar("converting", len(source), progress, done) as bar:

        def from_ray() -> Iterator[tuple[Encoded, Any]]:
            for episode in encode_on_ray(episodes, numbers, ray):
                encoded.update(episodes.copyable - episode.copied)
                bar.update(episode.length)
                yield episode, episode.metadata

        if ray:
            writer.commit_encoded(from_ray())
        for number in () if ray else numbers:
            pieces = episodes.copied(number)
            length = len(episodes.rows(number))
            encoded |= episodes.copyable - set(pieces)
            rows = episodes.chunks(number, pieces)
            writer.add_chunks(rows, pieces, episodes.metadata(number), length)
            bar.update(length)
    return encoded


def to_native(
    gathered: Gathered, root: Path, storage: Choices, job: str, progress: bool, ray: bool | str, link: bool
) -> list[KeyReport]:
    source = gathered.batch
    specs, copyable = _choose(source, storage)
    manifest = read_manifest(root) if (root / MANIFEST).exists() else {}
    if "edits" in manifest or (manifest.get("steps") and manifest.get("conversion", {}).get("job") != job):
        raise PathTakenError("holds a dataset that is not from this conversion; choose another path", root)
    mode: Any = "append" if manifest.get("steps") else "create"
    longer = [path for path in source.space.leaves if next_values(source, [path]) is not None]
    changes: dict[str, Any] = {"conversion": {"job": job, "episodes": len(source.episodes), "last_values": longer}}
    if gathered.splits:
        changes["splits"] = splits_as_runs(gathered.splits)
    fps = source.metadata.get("fps")
    metadata = _metadata_to_keep(source)

    # Not a `with` block, which an interrupt can leave on its first or last line without closing the writer.
    writers: list[ConversionWriter] = []
    try:
        writers.append(ConversionWriter(root, fps, source.space, specs, mode=mode, metadata=metadata))
        writer = writers[0]
        writer.begin(**changes)
        if mode == "create":
            with writing(root):
                shutil.rmtree(root / NATIVE_FOLDER, ignore_errors=True)
                write_side_files(gathered.side_files, root / NATIVE_FOLDER)
        columns = writer.columns
        encoded = _write(writer, SourceEpisodes(source, columns, copyable, longer, link), progress, ray)
        writer.close()
    except BaseException as error:
        for writer in writers:
            writer.__exit__(type(error))
        raise
    return _report(source, root, columns, specs, encoded | (set(specs) - copyable))


def _report(
    source: Batch, root: Path, columns: DictColumn, specs: dict[KeyPath, StorageSpec], encoded: set[KeyPath]
) -> list[KeyReport]:
    result = open_to_inspect(root)
    reports = []
    for path, part in columns.parts.items():
        leaves = [leaf for leaf in source.space.leaves if is_under(leaf, path)]
        before = sum(stored_bytes(source, leaf) for leaf in leaves)
        after = part.stored_size()
        measured = [
            psnr_between(source.select(leaf), result.select(leaf))
            for leaf in leaves
            if part.is_lossy and path in encoded
        ]
        psnr = min((value for value in measured if value is not None), default=None)
        reports.append(KeyReport(path_text(path), specs[path].name, before, after, path not in encoded, psnr))
    return reports
