"""From the arguments of a conversion to the Batch that it writes."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from uniframe_interface import Resize
from uniframe_interface._trees import Pattern

from .._rows import spans
from ..batches import Batch, CombinedBatch
from ..batches._index import check_index
from ..batches._pictures import pictures
from ..files._folder import as_bytes
from ..files._source import PathLike, absolute, is_url
from ..formats import open_dataset
from ..storages._row_bytes import to_bytes

Source = PathLike | Batch


def check_apart(sources: Sequence[Source], destination: PathLike) -> None:
    target = absolute(destination).resolve()
    for source in sources:
        if not isinstance(source, Batch) and not is_url(source) and target.is_relative_to(absolute(source).resolve()):
            raise ValueError(f"{destination} lies in the source {source}, which is never written to")


def gather(
    sources: Sequence[Source],
    keys: Pattern | Iterable[Pattern] | None,
    episodes: Any,
    drop: Any,
    resize: tuple[int, int] | None,
    options: dict[str, Any],
) -> Batch:
    """`episodes` and `drop` count the episodes of all the sources, end to end."""
    if episodes is not None and len(sources) == 1 and drop is None and not isinstance(sources[0], Batch):
        options, episodes = options | {"episodes": episodes}, None  # Then the others need not have their files.
    batches = []
    for source in sources:
        batch = source.to("numpy") if isinstance(source, Batch) else open_dataset(source, keys=keys, **options)
        if isinstance(source, Batch) and keys is not None:
            batch = batch.select(*([keys] if isinstance(keys, str) else keys))
        if resize is not None:
            if not (scaled := pictures(batch)):
                raise ValueError(f"there is no picture to resize among {batch.keys()}")
            batch = batch.map(Resize(resize), scaled)
        batches.append(batch)
    if len(rates := {batch.metadata["fps"] for batch in batches if batch.metadata.get("fps")}) > 1:
        raise ValueError(f"cannot merge sources of {sorted(rates)} fps")
    whole = batches[0] if len(batches) == 1 else CombinedBatch(batches)
    count = len(whole.episodes)
    chosen = check_index(slice(None) if episodes is None else episodes, count, "episodes").reshape(-1)
    if drop is not None:
        chosen = chosen[~np.isin(chosen, check_index(drop, count, "episodes"))]
    if not len(chosen := chosen[whole.episodes.lengths[chosen] > 0]):
        raise ValueError("there is no episode with steps to convert")
    return whole.subset(episodes=chosen)


def fingerprint(batch: Batch, sources: Sequence[Source], settings: object) -> str:
    """Tells whether a conversion is the one that was begun: the same files, settings, episodes and sampled rows."""
    paths = [str(source if is_url(source) else absolute(source)) for source in sources if not isinstance(source, Batch)]
    digest = hashlib.sha256(repr((paths, settings, batch.space.to_json())).encode())
    digest.update(as_bytes(batch.episodes.lengths))
    small = batch.exclude(*(p for p, leaf in batch.space._leaves.items() if leaf._row_bytes > 4096))
    for part, rows in ((batch, np.array([0, len(batch) - 1])), (small, batch.episodes.starts)):
        for at in spans(0, len(rows), part.space):
            for path, values in part._read_leaves(rows[at]).items():
                if not (leaf := part.space._leaves[path]).dtype.hasobject or leaf._tag != "object":
                    digest.update(b"".join(to_bytes(leaf, np.asarray(values))))
    return digest.hexdigest()[:32]
