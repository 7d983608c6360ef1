"""`convert_dataset`: the one path for converting, merging and dropping episodes."""

import math
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any

from uniframe_interface import RaggedSpace
from uniframe_interface.arrays import Pattern, is_under, path_text

from ..batches import Batch
from ..common import some_of
from ..files import PathLike, absolute
from ..formats import has_channels
from ..storages import Choices, as_specs, chosen_nodes, plain_options
from ._report import KeyReport, Notes
from ._resuming import check_rows_so_far, fingerprint, fingerprint_of_export
from ._sources import Source, check_apart, gather
from ._to_native import to_native
from ._workshop import Job

TARGETS = ("uniframe", "lerobot", "lerobot-v2", "robomimic")


def _without_uneven_keys(batch: Batch, notes: Notes) -> Batch:
    """Nearly every log has some, in topics such as /tf, and no export has a place for them."""
    leaves = batch.space.leaves
    uneven = [
        path for path, leaf in leaves.items() if isinstance(leaf, RaggedSpace) or (leaf.dtype.hasobject and leaf.shape)
    ]
    if uneven:
        notes.add(f"ragged keys and lists of text are left out ({some_of(list(map(path_text, uneven)))})")
    return batch.exclude(*uneven)


def convert_dataset(
    source: Source | Sequence[Source],
    destination: PathLike,
    *,
    to: str = "uniframe",
    storage: Choices = None,
    keys: Pattern | Iterable[Pattern] | None = None,
    episodes: Any = None,
    drop_episodes: Any = None,
    resize: tuple[int, int] | None = None,
    fps: float | None = None,
    progress: bool = False,
    ray: bool | str = False,
    link: bool = False,
    **options: Any,
) -> list[KeyReport]:
    """Writes a dataset or a Batch, or several merged, to a new directory.

    A key keeps its exact values unless `storage` names a lossy storage for it. Video and pictures whose frames need no
    change are copied. Splits, metadata and tasks are kept, and a DataWarning names what is not. A merge numbers tasks,
    episodes and rows anew. A conversion that was stopped goes on when it is run again.

    Args:
        source: A path, a URL or a Batch, or a list of them to merge.
        destination: A new or empty directory.
        to: "uniframe", "lerobot" (v3.0), "lerobot-v2" (v2.1) or "robomimic" (one HDF5 file).
        storage: For any key or pattern, the name or spec of the storage to write it with.
        keys: The keys to write. By default, all are written.
        episodes: The episodes to write. By default, all are written.
        drop_episodes: The episodes to leave out.
        resize: A height and a width to scale all pictures to.
        fps: The rate of a source that states none, or the rate at which to align a log.
        progress: Whether to show a progress bar on a terminal.
        ray: True, or a cluster's address, to encode episodes in parallel tasks and commit them all at once.
        link: Whether a native dataset gets hard links to the source's video files, in place of copies.
        **options: Options of `open_dataset`.

    Returns:
        A report on each key, with its `key`, its `storage`, `bytes_before`, `bytes_after`, whether it was `copied`, and
        the `psnr` if it is lossy.

    Raises:
        FileExistsError: If the destination holds other files.
        WriteError: If it cannot be written.
        ValueError: If `to` is unknown, or the sources of a merge differ in their keys.

    Examples:
        >>> reports = ud.convert_dataset("demo", "small", episodes=[0, 1])
        >>> [report.key for report in reports if report.copied]
        ['camera']
    """
    is_rate = fps is None or (isinstance(fps, numbers.Real) and 0 < float(fps) < math.inf)
    if to not in TARGETS or not is_rate:
        raise ValueError(f"to is one of {TARGETS}, and fps a positive rate; got {to!r}, {fps!r}")
    if (ray or link) and to != "uniframe":
        raise ValueError("only a conversion to 'uniframe' runs on Ray, or links")
    sources = [source] if isinstance(source, Batch | str | os.PathLike) else list(source)
    if not sources:
        raise ValueError("name at least one source")
    check_apart(sources, destination)
    keys = keys if keys is None or isinstance(keys, str | tuple) else list(keys)
    specs = as_specs(storage)
    notes = Notes()
    paths = [each for each in sources if not isinstance(each, Batch)]
    if fps and paths and has_channels(paths[0], options.get("storage_options"), options.get("format")):
        options["fps"] = fps
    gathered = gather(sources, keys, episodes, drop_episodes, resize, options, notes.add)
    if to != "uniframe" and keys is None and gathered.batch.metadata.get("format") == "log":
        gathered.batch = _without_uneven_keys(gathered.batch, notes)
    batch = gathered.batch
    stated = batch.metadata.get("fps")
    if fps and stated and fps != stated and "timestamp" in batch.keys():
        notes.add(f"fps={fps} replaces the source's rate of {stated}, but no row is resampled")
    batch.metadata = batch.metadata | ({"fps": fps} if fps else {})
    settings = plain_options({str(pattern): spec for pattern, spec in specs.items()})
    if to != "uniframe":
        job = Job(
            absolute(destination), lambda: fingerprint_of_export(batch, sources, (to, fps, settings)), progress, notes
        )
        if to == "robomimic":
            from ._to_robomimic import to_robomimic

            return to_robomimic(gathered, specs, job)
        from .lerobot.export import to_lerobot

        return to_lerobot(gathered, specs, job, is_v3=to == "lerobot")
    notes.warn(stacklevel=2)
    identity = fingerprint(batch, sources, settings)
    named = chosen_nodes(batch.space.leaves, specs)
    exact = {path for path in batch.space.leaves if not any(is_under(path, node) for node in named)}
    check_rows_so_far(batch, absolute(destination), identity, exact)
    return to_native(gathered, absolute(destination), specs, identity, progress, ray, link)
