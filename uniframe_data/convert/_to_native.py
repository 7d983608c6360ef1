"""Writes a Batch in the native format, an episode at a time, so that it can be resumed."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import ObjectSpace
from uniframe_interface.arrays import KeyPath, is_under, path_text

from ..batches import Batch, first_origin, next_values, origin_of
from ..common import PathTakenError
from ..datasets import MANIFEST, ConversionWriter, read_manifest, splits_as_runs
from ..files import writing
from ..formats import open_to_inspect
from ..storages import Choices, DictColumn, ImageStorage, StorageSpec, VideoStorage, as_spec, assign, chosen_nodes
from ._episode import SourceEpisodes
from ._numbering import annotation_keys, has_task_texts, task_list
from ._on_ray import Encoded, encode_on_ray
from ._progress import progress_bar
from ._report import KeyReport, psnr_between, stored_bytes
from ._side_files import NATIVE_FOLDER, write_side_files
from ._sources import Gathered

_OF_THE_SOURCE = ("format", "version", "fps", "splits")
_MOST_TASKS = 1000


def _choose(source: Batch, storage: Choices) -> tuple[dict[KeyPath, StorageSpec], set[KeyPath], set[KeyPath]]:
    """A spec for each key; the keys whose encoded data may be copied; and those that the caller named."""
    nodes = chosen_nodes(source.space.leaves, storage)
    specs = {}
    copyable = set()
    named = set()
    for path, spec in assign(source.space, storage).items():
        origin = first_origin(source, path) if path in source.space.leaves else None
        like = as_spec("tensor" if origin is None else origin.equivalent_spec())
        if any(is_under(path, node) for node in nodes):
            named.add(path)
        elif isinstance(source.space.leaves[path], ObjectSpace):
            spec = as_spec("object")
        else:
            spec = like
        # Options ask for a new encoding; a bare name is met by the one that is there.
        is_met = path not in named or not spec.options or (spec.storage is ImageStorage and spec == like)
        if is_met and spec.storage is like.storage and spec.storage in (VideoStorage, ImageStorage):
            copyable.add(path)
            spec = like
        specs[path] = spec
    return specs, copyable, named


def _keep_exact(source: Batch, specs: dict[KeyPath, StorageSpec], copyable: set[KeyPath], named: set[KeyPath]) -> None:
    """A key that was not asked to lose anything goes to a lossless storage, unless every episode can be copied."""
    for path in copyable - named:
        like = specs[path]
        origins = (origin_of(source, path, np.array([start])) for start in source.episodes.starts)
        for storage in {id(origin and origin[0]): origin and origin[0] for origin in origins}.values():
            other = as_spec(storage.equivalent_spec() if storage is not None else "tensor")
            same = other == like or (
                like.storage is other.storage is VideoStorage
                and like.options.get("depth_range") == other.options.get("depth_range")
            )
            if not same or (isinstance(storage, VideoStorage) and storage.video_frames().is_resized):
                specs[path] = as_spec("compressed")
                copyable.discard(path)


def _metadata_to_keep(source: Batch) -> dict[str, Any]:
    metadata = {name: value for name, value in source.metadata.items() if name not in _OF_THE_SOURCE}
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
    gathered: Gathered, root: Path, storage: Choices, job: str, progress: bool, ray: bool | str
) -> list[KeyReport]:
    source = gathered.batch
    specs, copyable, named = _choose(source, storage)
    _keep_exact(source, specs, copyable, named)
    manifest = read_manifest(root) if (root / MANIFEST).exists() else {}
    if manifest.get("steps") and manifest.get("conversion", {}).get("job") != job:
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
        encoded = _write(writer, SourceEpisodes(source, columns, copyable, longer), progress, ray)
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
