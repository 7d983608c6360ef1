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
from uniframe_interface.transforms import is_channels_first, is_picture

from ...common import DataWarning, Permutation, Rows, some_of, spans
from ...files import cache_path, replacing
from ._live import while_held
from ._moments import Histogram, Moments
from ._node import Node
from ._view import selected

Figures = dict[str, Any]
_CACHE_VERSION = 1
_MOST_QUANTILE_ROWS = 200_000
_FEWEST_QUANTILE_ROWS = 256
_QUANTILE_BYTES = 128 << 20
_CHUNK_BYTES = 4 << 20


def _sample(size: int, count: int) -> Rows:
    return np.arange(size) if size <= count else np.sort(Permutation(size, (0,))(np.arange(count)))


def _chunks(node: Node, paths: list[KeyPath], rows: Rows | None) -> Iterator[tuple[Rows, dict[KeyPath, Host]]]:
    chosen = selected(node, paths)
    for span in spans(0, len(node) if rows is None else len(rows), chosen.space, _CHUNK_BYTES):
        span = span if rows is None else rows[span]
        yield span, {path: to_host(values) for path, values in chosen.read_leaves(span).items()}


def _of_numbers(node: Node, paths: list[KeyPath]) -> dict[KeyPath, Figures]:
    leaves = {path: node.space.leaves[path] for path in paths}
    moments = {path: Moments(leaf.shape) for path, leaf in leaves.items()}
    counts: dict[KeyPath, Any] = dict.fromkeys(paths, 0)
    room = {path: _QUANTILE_BYTES // max(8, 8 * math.prod(leaf.shape)) for path, leaf in leaves.items()}
    sizes = {path: min(max(rows, _FEWEST_QUANTILE_ROWS), _MOST_QUANTILE_ROWS) for path, rows in room.items()}
    samples = {size: _sample(len(node), size) for size in set(sizes.values())}
    for rows, chunk in _chunks(node, paths, None):
        for path, values in chunk.items():
            sample = samples[sizes[path]]
            padding = node.padding(path, rows)
            counts[path] = counts[path] + (len(rows) if padding is None else (~padding).sum(0))
            padding = None if padding is None else padding.reshape(padding.shape + (1,) * (values.ndim - padding.ndim))
            moments[path].add(values, padding, sample[slice(*sample.searchsorted([rows[0], rows[-1] + 1]))] - rows[0])
    return {p: moments[p].result() | {"count": counts[p], "quantile_rows": len(samples[sizes[p]])} for p in paths}


def _of_pictures(node: Node, path: KeyPath, frames: int) -> Figures:
    leaf = node.space.leaves[path]
    rows = _sample(len(node), frames)
    count = 0
    channels = leaf.shape[-3 if is_channels_first(leaf) else -1]
    is_whole = leaf.dtype in (np.uint8, np.uint16)
    gathered = Histogram(channels, 256**leaf.dtype.itemsize) if is_whole else Moments((channels,))
    step = len(rows) * math.prod(leaf.shape) // channels // _MOST_QUANTILE_ROWS + 1
    for span, chunk in _chunks(node, [path], rows):
        values = np.moveaxis(chunk[path], -3, -1) if is_channels_first(leaf) else chunk[path]
        padding = node.padding(path, span)
        if padding is not None:
            values = values[~padding]
        count += math.prod(values.shape[:-3])
        pixels = values.reshape(-1, channels)
        gathered.add(
            pixels if len(pixels) or is_whole else np.full((1, channels), np.nan), None, slice(None, None, step | 1)
        )
    shape = (channels, 1, 1) if is_channels_first(leaf) else (channels,)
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


def measure(node: Node, paths: list[KeyPath], frames: int) -> dict[KeyPath, Figures]:
    leaves = node.space.leaves
    shown = [path for path in paths if is_picture(leaves[path])]
    numbers = [path for path in paths if path not in shown]
    found = (_of_numbers(node, numbers) if numbers else {}) | {path: _of_pictures(node, path, frames) for path in shown}
    return {path: _plain(found[path]) for path in paths}


def stats(node: Node, keys: Pattern | Iterable[Pattern] | None, frames: int) -> dict[str, Figures]:
    leaves = node.space.leaves
    paths = [p for p in match_leaves(leaves, keys) if is_numeric(leaves[p].dtype) and leaves[p].dtype.kind != "c"]
    if not paths or not len(node) or operator.index(frames) < 1:
        raise ValueError(
            f"statistics need rows, frames of 1 or more, and a key of real numbers; "
            f"there are {len(node)} rows of {node.space!r:.200}"
        )
    provenance = node.provenance()
    files = {p: cache_path("stats", (_CACHE_VERSION, provenance, p, frames), ".npz") for p in paths if provenance}
    loaded = {path: _load(file) for path, file in files.items()}
    found = {path: _plain(saved) for path, saved in loaded.items() if saved}
    new = while_held(node.live, measure, node, [path for path in paths if path not in found], frames)
    for path in new if files and node.provenance() == provenance else ():
        with suppress(OSError), replacing(files[path]) as file:
            np.savez(file, **new[path])
    result = {path_text(path): (found | new)[path] for path in paths}
    lost = {key: int(np.sum(figures["nan_count"] + figures["inf_count"])) for key, figures in result.items()}
    listed = [f"{count} in {key!r}" for key, count in lost.items() if count]
    if listed:
        warnings.warn(f"NaN and infinite values are left out of the statistics: {some_of(listed)}", DataWarning, 3)
    return result
