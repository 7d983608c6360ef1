"""`convert_dataset`: the one path for converting, merging and dropping episodes."""

import math
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any

from uniframe_interface.arrays import Pattern, is_under

from ..batches import Batch
from ..files import PathLike, absolute
from ..storages import Choices, as_specs, chosen_nodes, plain_options
from ._report import KeyReport, Notes
from ._resuming import check_rows_so_far, fingerprint, fingerprint_of_export
from ._sources import Source, check_apart, gather
from ._to_native import to_native
from ._workshop import Job

TARGETS = ("uniframe", "lerobot", "lerobot-v2", "robomimic")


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
    """Writes a dataset or a Batch, or several merged, to a new directory, and reports on each key.

    `to` is "uniframe", "lerobot" (v3.0), "lerobot-v2" (v2.1) or "robomimic" (one HDF5 file). A key keeps its exact
    values unless `storage` names a lossy storage for it. Video and pictures whose frames need no change are copied,
    and with `link` a native dataset gets hard links to the video files instead. `resize` (height, width) scales all
    pictures, and `fps` states the rate. A conversion that was stopped goes on when it is run again. `options` are for
    `open_dataset`.
    With `ray` (True, or a cluster's address), episodes are encoded in parallel tasks, and committed all at once.

    Splits, metadata and tasks are kept, and a DataWarning names what is not. A merge numbers tasks, episodes and rows
    anew.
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
    gathered = gather(sources, keys, episodes, drop_episodes, resize, options, notes.add)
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
