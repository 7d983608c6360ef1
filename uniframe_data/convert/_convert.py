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
from ._resuming import check_rows_so_far, fingerprint
from ._sources import Source, check_apart, gather
from ._to_native import to_native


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
    **options: Any,
) -> list[KeyReport]:
    """Writes a dataset or a Batch, or several merged, to a new directory, and reports on each key.

    A key keeps its exact values unless `storage` names a lossy storage for it; video and pictures that need no change
    are copied. `resize` (height, width) scales all pictures, and `fps` states the rate. A conversion to "uniframe" that
    was stopped goes on when it is run again; one to "lerobot" (v3.0) starts afresh. `options` are for `open_dataset`.
    With `ray` (True, or a cluster's address), episodes are encoded in parallel tasks, and committed all at once.

    Splits, metadata and tasks are kept, and a DataWarning names what is not. A merge numbers tasks, episodes and rows
    anew.
    """
    is_rate = fps is None or (isinstance(fps, numbers.Real) and 0 < float(fps) < math.inf)
    if to not in ("uniframe", "lerobot") or not is_rate:
        raise ValueError(f"to is 'uniframe' or 'lerobot', and fps a positive rate; got {to!r}, {fps!r}")
    if ray and to != "uniframe":
        raise ValueError("only a conversion to 'uniframe' runs on Ray")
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
    if to == "lerobot":
        from .lerobot.export import to_lerobot

        return to_lerobot(gathered, absolute(destination), specs, progress, notes)
    notes.warn(stacklevel=2)
    job = fingerprint(batch, sources, plain_options({str(pattern): spec for pattern, spec in specs.items()}))
    named = chosen_nodes(batch.space.leaves, specs)
    exact = {path for path in batch.space.leaves if not any(is_under(path, node) for node in named)}
    check_rows_so_far(batch, absolute(destination), job, exact)
    return to_native(gathered, absolute(destination), specs, job, progress, ray)
