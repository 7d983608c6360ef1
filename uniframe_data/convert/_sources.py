"""From the arguments of a conversion to the Batch that it writes."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface import Resize
from uniframe_interface.arrays import Pattern

from ..batches import Batch, Descent, check_index, descents, node_of, pictures
from ..common import as_index
from ..files import PathLike, SourceFile, absolute, is_url, locate
from ..formats import open_dataset
from ._merge import is_merged, merge, numbered_anew
from ._numbering import Note
from ._side_files import side_files

Source = PathLike | Batch
# Options of open_dataset that say how to reach the data, and so cannot make a Batch's copy differ from what was meant.
_OF_ACCESS = ("allow_pickle", "missing", "hwaccel", "format", "storage_options", "backend", "device")


def check_apart(sources: Sequence[Source], destination: PathLike) -> None:
    target = absolute(destination).resolve()
    for source in sources:
        if isinstance(source, Batch) or (is_url(source) and not str(source).startswith("file://")):
            continue
        if target.is_relative_to(locate(source).resolve()):
            raise ValueError(f"{destination} lies in the source {source}, which is never written to")


@dataclass
class Gathered:
    """What a conversion writes: the rows, the episodes of each split, and the side files by their paths."""

    batch: Batch
    splits: dict[str, list[int]]
    side_files: dict[str, SourceFile]


def _check_options(sources: Sequence[Source], options: dict[str, Any]) -> None:
    """Options are for opening a path. A Batch is open already."""
    given = [name for name, value in options.items() if value is not None]
    if not all(isinstance(source, Batch) for source in sources):
        if "split" in given and any(isinstance(source, Batch) for source in sources):
            raise TypeError("split= cannot choose from a source that is a Batch; pass it to open_dataset instead")
        return
    refused = [name for name in given if name not in _OF_ACCESS]
    if refused:
        raise TypeError(f"convert_dataset has no use for {refused}; options of open_dataset need a path as the source")
    if given:
        warnings.warn(f"{given} have no effect on a source that is a Batch", UserWarning, stacklevel=4)


def _with_keys(batch: Batch, keys: Any) -> Batch:
    """A tuple is several keys if the Batch has them all, and otherwise one path."""
    if isinstance(keys, tuple):
        with suppress(KeyError):
            return batch.select(*keys)
    return batch.select(*keys) if isinstance(keys, list) else batch.select(keys)


def _open(source: Source, keys: Any, resize: tuple[int, int] | None, options: dict[str, Any]) -> Batch:
    if isinstance(source, Batch):
        batch = source.to("numpy") if keys is None else _with_keys(source.to("numpy"), keys)
    else:
        batch = open_dataset(source, keys=keys, **options)
    if resize is None:
        return batch
    scaled = pictures(batch)
    if not scaled:
        raise ValueError(f"there is no picture to resize among {batch.keys()}")
    return batch.map(Resize(resize), scaled)


def _splits(found: list[Descent]) -> dict[str, list[int]]:
    """The episodes of each split, by their positions in the copy."""
    splits: dict[str, list[int]] = {}
    for dataset, episodes, positions in found:
        for name, members in dataset.splits.items():
            splits.setdefault(name, []).extend(episodes[np.isin(positions, members)].tolist())
    return {name: sorted(members) for name, members in splits.items() if members}


def _has_same_episodes(found: list[Descent], count: int) -> bool:
    """Whether each episode has the number that it had where the side files were written."""
    if len(found) != 1 or found[0].dataset.was_renumbered:
        return False
    return found[0].dataset.total == count and np.array_equal(found[0].positions, np.arange(count))


def gather(
    sources: Sequence[Source],
    keys: Pattern | Iterable[Pattern] | None,
    episodes: Any,
    drop: Any,
    resize: tuple[int, int] | None,
    options: dict[str, Any],
    note: Note,
) -> Gathered:
    """`episodes` and `drop` count the episodes of all the sources, end to end."""
    _check_options(sources, options)
    episodes = as_index(episodes)
    drop = as_index(drop)
    if episodes is not None and len(sources) == 1 and drop is None and not isinstance(sources[0], Batch):
        options = options | {"episodes": episodes}  # Then the others need not have their files.
        episodes = None
    opened = [_open(source, keys, resize, options) for source in sources]
    is_merge = len(sources) > 1 or (isinstance(sources[0], Batch) and is_merged(opened[0]))
    whole = merge(opened, note) if is_merge else opened[0]

    count = len(whole.episodes)
    chosen = check_index(slice(None) if episodes is None else episodes, count, "episodes").reshape(-1)
    if drop is not None:
        chosen = chosen[~np.isin(chosen, check_index(drop, count, "episodes"))]
    chosen = chosen[whole.episodes.lengths[chosen] > 0]
    if not len(chosen):
        raise ValueError("there is no episode with steps to convert")
    batch = whole.subset(episodes=chosen)
    found = descents(node_of(batch))
    return Gathered(
        numbered_anew(batch) if is_merge else batch,
        _splits(found),
        side_files([descent.dataset for descent in found], _has_same_episodes(found, len(chosen)), note),
    )
