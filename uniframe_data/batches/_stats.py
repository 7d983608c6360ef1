"""`Batch.stats`."""

import math
import operator
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Pattern, is_numeric, match_leaves, path_text
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace
from uniframe_interface.transforms import looks_like_pictures

from ..common import DataWarning, Permutation, Rows, some_of, spans
from ..files import cache_path, replacing
from ._base import Batch
from ._live import while_held
from ._moments import Histogram, Moments

Figures = dict[str, Any]
_CACHE_VERSION = 1
_MOST_QUANTILE_ROWS, _FEWEST_QUANTILE_ROWS, _QUANTILE_BYTES = 200_000, 256, 128 << 20
_CHUNK_BYTES = 4 << 20


def _sample(size: int, count: int) -> Rows:
    return np.arange(size) if size <= count else np.sort(Permutation(size, (0,))(np.arange(count)))


def _is_channels_first(leaf: LeafSpace) -> bool:
    return str(getattr(leaf, "kind", "")).endswith("-chw")


def _chunks(batch: Batch, paths: list[KeyPath], rows: Rows | None) -> Iterator[tuple[Rows, dict[KeyPath, Host]]]:
    chosen = batch.select(*paths)
    for span in spans(0, len(batch) if rows is None else len(rows), chosen.space, _CHUNK_BYTES):
        span = span if rows is None else rows[span]
        yield span, {path: to_host(values) for path, values in chosen._read_leaves(span).items()}


def _of_numbers(batch: Batch, paths: list[KeyPath]) -> dict[KeyPath, Figures]:
    leaves = {path: batch.space.leaves[path] for path in paths}
    moments = {path: Moments(leaf.shape) for path, leaf in leaves.items()}
    counts: dict[KeyPath, Any] = dict.fromkeys(paths, 0)
    room = {path: _QUANTILE_BYTES // max(8, 8 * math.prod(leaf.shape)) for path, leaf in leaves.items()}
    sizes = {path: min(max(rows, _FEWEST_QUANTILE_ROWS), _MOST_QUANTILE_ROWS) for path, rows in room.items()}
    samples = {size: _sample(len(batch), size) for size in set(sizes.values())}
    for rows, chunk in _chunks(batch, paths, None):
        for path, values in chunk.items():
            sample, padding = samples[sizes[path]], batch._padding(path, rows)
            counts[path] = counts[path] + (len(rows) if padding is None else (~padding).sum(0))
            padding = None if padding is None else padding.reshape(padding.shape + (1,) * (values.ndim - padding.ndim))
            moments[path].add(values, padding, sample[slice(*sample.searchsorted([rows[0], rows[-1] + 1]))] - rows[0])
    return {p: moments[p].result() | {"count": counts[p], "quantile_rows": len(samples[sizes[p]])} for p in paths}


def _of_pictures(batch: Batch, path: KeyPath, frames: int) -> Figures:
    leaf, rows, count = batch.space.leaves[path], _sample(len(batch), frames), 0
    channels = leaf.shape[-3 if _is_channels_first(leaf) else -1]
    is_whole = leaf.dtype in (np.uint8, np.uint16)
    gathered = Histogram(channels, 256**leaf.dtype.itemsize) if is_whole else Moments((channels,))
    step = len(rows) * math.prod(leaf.shape) // channels // _MOST_QUANTILE_ROWS + 1
    for span, chunk in _chunks(batch, [path], rows):
        values = np.moveaxis(chunk[path], -3, -1) if _is_channels_first(leaf) else chunk[path]
        if (padding := batch._padding(path, span)) is not None:
            values = values[~padding]
        count += math.prod(values.shape[:-3])
        pixels = values.reshape(-1, channels)
        gathered.add(
            pixels if len(pixels) or is_whole else np.full((1, channels), np.nan), None, slice(None, None, step | 1)
        )
    shape = (channels, 1, 1) if _is_channels_first(leaf) else (channels,)
    return {name: value.reshape(shape) for name, value in gathered.result().items()} | {
        "count": count,
        "quantile_rows": count,
    }


def _load(path: Path) -> Figures | None:
    with suppress(Exception), open(path, "rb") as file, np.load(file) as saved:  # What is damaged is worked out again.
        return dict(saved)
    return None


def _plain(figures: Figures) -> Figures:
    figures = {name: np.asarray(value) for name, value in figures.items()}
    return figures | {name: int(figures[name]) for name in ("count", "quantile_rows") if not figures[name].ndim}


def measure(batch: Batch, paths: list[KeyPath], frames: int) -> dict[KeyPath, Figures]:
    leaves = batch.space.leaves
    shown = [path for path in paths if looks_like_pictures(leaves[path]) or _is_channels_first(leaves[path])]
    numbers = [path for path in paths if path not in shown]
    found = (_of_numbers(batch, numbers) if numbers else {}) | {
        path: _of_pictures(batch, path, frames) for path in shown
    }
    return {path: _plain(found[path]) for path in paths}


def stats(batch: Batch, keys: Pattern | Iterable[Pattern] | None, frames: int) -> dict[str, Figures]:
    leaves = batch.space.leaves
    paths = [p for p in match_leaves(leaves, keys) if is_numeric(leaves[p].dtype) and leaves[p].dtype.kind != "c"]
    if not paths or not len(batch) or operator.index(frames) < 1:
        raise ValueError(f"statistics need rows, frames of 1 or more, and a key of real numbers; this is {batch!r}")
    provenance = batch._provenance()
    files = {p: cache_path("stats", (_CACHE_VERSION, provenance, p, frames), ".npz") for p in paths if provenance}
    found = {path: _plain(saved) for path, file in files.items() if (saved := _load(file))}
    new = while_held(batch._live, measure, batch, [path for path in paths if path not in found], frames)
    for path in new if files and batch._provenance() == provenance else ():
        with suppress(OSError), replacing(files[path]) as file:
            np.savez(file, **new[path])
    result = {path_text(path): (found | new)[path] for path in paths}
    lost = {key: int(np.sum(figures["nan_count"] + figures["inf_count"])) for key, figures in result.items()}
    if listed := [f"{count} in {key!r}" for key, count in lost.items() if count]:
        warnings.warn(f"NaN and infinite values are left out of the statistics: {some_of(listed)}", DataWarning, 3)
    return result
