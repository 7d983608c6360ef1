"""Joint states, in which only its name ties a value to a joint."""

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, path_text

from ..batches import AssembledNode, Batch, Source, StorageBatch, node_of, read_leaves
from ..storages import DictStorage, TensorStorage
from .messages import Nested

NAME = ("name",)


def by_joint(columns: dict[KeyPath, Nested], notes: list[str]) -> tuple[dict[KeyPath, Nested], list[str], bool]:
    """The lists of values with the joints in the order of their names, and NaN for those that a message lacks.

    Also returns those names, and whether any message lacks one.
    """
    named = columns.get(NAME)
    if named is None or isinstance(named.values, np.ndarray) or len(named.levels) != 1 or not len(named.values):
        return {}, [], False
    coded = named.values.dictionary_encode()
    seen = coded.dictionary.to_pylist()
    names = sorted(seen)
    places = {name: place for place, name in enumerate(names)}
    joints = np.array([places[name] for name in seen])[coded.indices.to_numpy()]
    (counts,) = named.levels
    if len(counts) * len(names) > 64 * len(joints) + 1_000_000:
        raise ValueError(f"its messages name {len(names)} different joints")
    cells = np.arange(len(counts)).repeat(counts) * len(names) + joints
    if np.bincount(cells).max() > 1:
        raise ValueError("a message names one joint twice")
    tables = {}
    for path, (values, levels) in columns.items():
        if len(path) > 1 or len(levels) != 1 or not isinstance(values, np.ndarray) or not len(values):
            continue
        fits = levels[0] == counts
        if (levels[0][~fits] > 0).any():
            notes.append(f"{path_text(path)!r} is NaN where a message has not one value for each name")
        table = np.full(len(counts) * len(names), np.nan, np.result_type(values.dtype, np.float32))
        table[cells[fits.repeat(counts)]] = values[fits.repeat(levels[0])]
        tables[path] = Nested(table, (np.full(len(counts), len(names)),))
    return tables, names, bool((counts < len(names)).any())


def _held(values: Host, firsts: Host) -> Host:
    rows = np.arange(len(values))[:, None]
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, rows))
    return np.take_along_axis(values, np.maximum(latest, firsts[:, None]), 0)


def with_joints_held(channel: Batch) -> Batch:
    """Each joint keeps its last value while other publishers send theirs. The joints are read into memory."""
    leaves = channel.space.leaves
    paths = [path for path, leaf in leaves.items() if getattr(leaf, "names", None)]
    firsts = channel.episodes.starts.repeat(channel.episodes.lengths)
    values = read_leaves(channel.select(*paths), np.arange(len(channel)))
    parts = {path[0]: TensorStorage(_held(values[path], firsts), leaves[path]) for path in paths}
    held = node_of(StorageBatch(DictStorage(parts), channel.episodes))
    sources = {path: Source(held if path in paths else node_of(channel), path) for path in leaves}
    return Batch(AssembledNode(node_of(channel), channel.space, sources))
