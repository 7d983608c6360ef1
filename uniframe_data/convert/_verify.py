"""Checks every byte that has a checksum, and reads every row."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import ObjectSpace, Space

from ..batches import Batch, Channels, read_leaves
from ..common import CorruptDataError, UniframeError, run_starts, spans
from ..datasets import MANIFEST, Edits, EpisodeLog, channel_root, check_whole, data_root, read_manifest, read_records
from ..files import Access, Extent, Folder, PathLike, locate
from ..formats import has_channels, open_channels, open_to_inspect, restore_columns
from ..storages import Column
from ._progress import progress_bar


class _Faults:
    """Each fault once, with all the episodes that it affects."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[UniframeError, set[int]]] = {}
        self.episodes: set[int] = set()

    def add(self, error: UniframeError, episodes: Iterable[int]) -> None:
        affected = self._found.setdefault(str(error), (error, set()))[1]
        affected.update(episodes)
        self.episodes |= affected

    def errors(self) -> list[UniframeError]:
        return [type(e)(f"{e.cause}; this affects {_listed(at)}", e.path, e.key) for e, at in self._found.values()]


def _listed(episodes: set[int]) -> str:
    if not episodes:
        return "all episodes"
    numbers = np.array(sorted(episodes))
    runs = np.split(numbers, run_starts(numbers)[1:])
    text = ", ".join(", ".join(map(str, run)) if len(run) < 9 else f"{run[0]} to {run[-1]}" for run in runs)
    return f"episode{'s' * (len(episodes) > 1)} {text}"


def _check_extent(extent: Extent, owners: dict[str, tuple[str, Column]]) -> None:
    prefix = next((prefix for prefix in owners if extent.name.startswith(prefix)), None)
    if prefix is None:
        return  # The key was not chosen.
    key, column = owners[prefix]
    name = extent.name.removeprefix(prefix)
    try:
        column.folder.sub(name)  # Refuses a name that leaves the dataset.
        if column.checksum(name, extent.start, extent.stop) != extent.checksum:
            raise CorruptDataError("its content has changed since it was written", column.folder.path / name)
    except UniframeError as error:
        error.key = key
        raise


def _check_bytes(root: Path, faults: _Faults, progress: bool) -> None:
    manifest = read_manifest(root)
    check_whole(manifest, root / MANIFEST)
    for table in manifest.get("channels", {}).values():
        _check_table(channel_root(root, table), table, faults, progress, is_channel=True)
    _check_table(data_root(root, manifest), manifest, faults, progress, is_channel=False)


def _check_table(folder: Path, manifest: dict[str, Any], faults: _Faults, progress: bool, is_channel: bool) -> None:
    access = Access(folder, read_only=True, in_dataset=True, is_edited="edits" in manifest)
    log = EpisodeLog(Folder(access), manifest["episodes"])
    owners: dict[str, tuple[str, Column]] = {}
    edits = Edits(read_records(Folder(access), manifest), log.lengths())
    origins, _, lengths = edits.layout()
    if manifest["space"] is not None:
        columns = restore_columns(manifest, access, list(Space.from_json(manifest["space"]).leaves))
        for path, part in columns.parts.items():
            owners |= {column.folder.prefix: ("/".join(path), column) for column in part.leaf_columns()}
    for key, column in [("", None), *owners.values()]:
        try:
            for table in log.tables if column is None else column.tables():
                table.verify_header()
        except UniframeError as error:
            error.key = key
            faults.add(error, range(len(origins)))
    for extent in edits.extents:
        try:
            _check_extent(extent, owners)
        except UniframeError as error:
            faults.add(error, range(len(origins)))
    shared: dict[Extent, UniframeError | None] = {}  # Headers and copied files, which many episodes name.
    with progress_bar("checksums", int(lengths.sum()), progress) as bar:
        for number, (origin, length) in enumerate(zip(origins.tolist(), lengths.tolist(), strict=True)):
            try:
                extents = log.extents(origin)
                number = log.metadata(origin)["episode"] if is_channel else number
            except UniframeError as error:
                faults.add(error, [number])
                continue
            for extent in extents:
                fault = shared.get(extent)
                try:
                    if extent not in shared:
                        _check_extent(extent, owners)
                except UniframeError as error:
                    fault = error
                if extent.start == 0:
                    shared[extent] = fault
                if fault is not None:
                    faults.add(fault, [number])
            bar.update(length)


def _read_rows(dataset: Batch, faults: _Faults, progress: bool) -> None:
    known = set(faults.episodes)
    with progress_bar("reading", len(dataset), progress) as bar:
        for number, (start, length) in enumerate(zip(dataset.episodes.starts, dataset.episodes.lengths, strict=True)):
            try:
                if number not in known:
                    dataset.episodes.metadata(number)
                    for rows in spans(int(start), int(length), dataset.space):
                        read_leaves(dataset, rows)
            except UniframeError as error:
                faults.add(error, [number])
            bar.update(int(length))


def _read_channels(channels: Channels, faults: _Faults, progress: bool) -> list[UniframeError]:
    for channel in channels.values():
        _read_rows(channel, faults, progress)
    return faults.errors() + list(map(_for_all, channels.unreadable.values()))


def verify_dataset(path: PathLike, *, progress: bool = False, **options: Any) -> list[UniframeError]:
    """Reads every row of a dataset in any format, and checks a native dataset's checksums.

    Pickled objects are checked but not loaded, unless `allow_pickle=True`.

    Args:
        path: A file, a folder or a URL.
        progress: Whether to show a progress bar on a terminal.
        **options: Options of `open_dataset`.

    Returns:
        The faults, each of which names the episodes that it affects. The list is empty if the dataset is sound.

    Examples:
        >>> ud.verify_dataset("demo")
        []
    """
    faults = _Faults()
    try:
        on_hub = options.pop("revision", None) if str(path).startswith("hf://") else None
        path = locate(path, on_hub, options.pop("storage_options", None))
        if (path / MANIFEST).exists():
            _check_bytes(path, faults, progress)
        if faults.episodes and options:
            return faults.errors()  # A choice of episodes numbers them in another way.
        if options.keys() <= {"allow_pickle"} and has_channels(path):
            return _read_channels(open_channels(path, **options), faults, progress)
        dataset = open_to_inspect(path, is_thorough=True, **options)
    except UniframeError as error:
        return faults.errors() or [error if "episodes" in error.cause else _for_all(error)]
    if not options.get("allow_pickle"):
        dataset = dataset.exclude(*(p for p, leaf in dataset.space.leaves.items() if isinstance(leaf, ObjectSpace)))
    _read_rows(dataset, faults, progress)
    return faults.errors()


def _for_all(error: UniframeError) -> UniframeError:
    return type(error)(f"{error.cause}; this affects all episodes", error.path, error.key)
