"""From the arguments of a conversion to the Batch that it writes."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface import Resize
from uniframe_interface.arrays import Pattern

from ..batches import Batch, check_index, pictures
from ..files import PathLike, SourceFile, absolute, is_url, locate
from ..formats import Opened, open_with_splits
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


def _as_index(episodes: Any) -> Any:
    if isinstance(episodes, set | frozenset):
        return sorted(episodes)
    return list(episodes) if isinstance(episodes, tuple) else episodes


def _open(source: Source, keys: Any, resize: tuple[int, int] | None, options: dict[str, Any]) -> Opened:
    if isinstance(source, Batch):
        batch = source.to("numpy")
        if keys is not None:
            batch = _with_keys(batch, keys)
        opened = Opened(batch, None, None)
    else:
        opened = open_with_splits(source, keys=keys, **options)
    if resize is None:
        return opened
    scaled = pictures(opened.batch)
    if not scaled:
        raise ValueError(f"there is no picture to resize among {opened.batch.keys()}")
    return opened._replace(batch=opened.batch.map(Resize(resize), scaled))


def _splits(sources: Sequence[Opened], chosen: list[int], note: Note) -> dict[str, list[int]]:
    """The episodes of each split, by their positions in the copy."""
    of_episodes: list[list[str]] = []
    for source in sources:
        of_episodes += source.splits or [[]] * len(source.batch.episodes)
        names = source.batch.metadata.get("splits")
        if source.splits is None and names and names != ["train"]:
            remedy = "; convert the dataset by its path to keep them" if source.root is None else ""
            note(f"the splits {names} are not kept{remedy}")
    splits: dict[str, list[int]] = {}
    for position, episode in enumerate(chosen):
        for name in of_episodes[episode]:
            splits.setdefault(name, []).append(position)
    return splits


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
    episodes = _as_index(episodes)
    drop = _as_index(drop)
    may_lack_some = episodes is not None or options.get("split") is not None or options.get("missing") == "skip"
    if episodes is not None and len(sources) == 1 and drop is None and not isinstance(sources[0], Batch):
        options = options | {"episodes": episodes}  # Then the others need not have their files.
        episodes = None
    opened = [_open(source, keys, resize, options) for source in sources]
    is_merge = len(sources) > 1 or (opened[0].root is None and is_merged(opened[0].batch))
    whole = merge([source.batch for source in opened], note) if is_merge else opened[0].batch

    count = len(whole.episodes)
    chosen = check_index(slice(None) if episodes is None else episodes, count, "episodes").reshape(-1)
    if drop is not None:
        chosen = chosen[~np.isin(chosen, check_index(drop, count, "episodes"))]
    chosen = chosen[whole.episodes.lengths[chosen] > 0]
    if not len(chosen):
        raise ValueError("there is no episode with steps to convert")
    batch = whole.subset(episodes=chosen)
    has_same_episodes = not is_merge and not may_lack_some and len(chosen) == count
    return Gathered(
        numbered_anew(batch) if is_merge else batch,
        _splits(opened, chosen.tolist(), note),
        side_files(opened, has_same_episodes, note),
    )
