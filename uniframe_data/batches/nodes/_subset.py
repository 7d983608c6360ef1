"""Views of some of the rows."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...common import Permutation, Rows
from ._episodes import Describe, Episodes
from ._index import check_index
from ._node import Node
from ._row_map import RowMap, RowMapNode, Runs, runs_of_rows


class SubsetNode(RowMapNode):
    """Runs of rows that are chosen once. Over a buffer it keeps their ids, and so stays with the same steps."""

    def __init__(self, parent: Node, runs: Runs) -> None:
        super().__init__(parent)
        self._runs = runs
        self._fixed_map = runs
        self._parent_ids = parent.ids_of(runs.to_parent(np.arange(len(self)))) if self.live else None

    def make_map(self) -> RowMap:
        return self._runs

    def to_parent(self, rows: Rows) -> Rows:
        if self._parent_ids is None:
            return self._runs.to_parent(rows)
        return self.parent.rows_of(self._parent_ids[rows])

    def ids_of(self, rows: Rows) -> Rows:
        return rows

    def rows_of(self, ids: Rows) -> Rows:
        return ids

    def recipe(self) -> object:
        return hashlib.sha256(np.concatenate([self._runs.shifts, self.episodes.lengths]).tobytes()).hexdigest()


def in_pieces(parent: Node, origins: Rows, starts: Rows, lengths: Rows, describe: Describe) -> Node:
    """Runs of rows as episodes, with metadata of their own."""
    runs = Runs(parent.episodes, origins, starts, lengths)
    runs.episodes = Episodes(lengths, describe)
    return SubsetNode(parent, runs)


def subset_of_episodes(parent: Node, index: Any) -> Node:
    source = parent.episodes
    chosen = check_index(list(index) if isinstance(index, tuple) else index, len(source), "episodes").reshape(-1)
    return SubsetNode(parent, Runs(source, chosen, source.starts[chosen], source.lengths[chosen]))


def subset_of_rows(parent: Node, index: Any) -> Node:
    source = parent.episodes
    parts = source.parts
    span = range(parts.total)[index] if isinstance(index, slice) else index
    if isinstance(span, range) and span.step == 1 and span.start >= 0 and span.stop <= parts.total:
        starts = np.maximum(parts.starts, span.start)
        ends = np.minimum(parts.ends, span.stop)
        origins = np.flatnonzero(ends > starts)
        return SubsetNode(parent, Runs(source, origins, starts[origins], (ends - starts)[origins]))
    rows = check_index(list(index) if isinstance(index, tuple) else index, parts.total)
    if rows.ndim > 1:
        raise ValueError(f"the rows of a subset lie along one axis, got shape {rows.shape}")
    return SubsetNode(parent, runs_of_rows(source, rows.reshape(-1)))


def filter_episodes(parent: Node, keep: Callable[[dict[str, Any]], Any] | None, equal: dict[str, Any]) -> Node:
    episodes = parent.episodes
    chosen = []
    seen: set[str] = set()
    for number in range(len(episodes)):
        metadata = episodes.metadata(number)
        seen.update(metadata)
        is_equal = all(name in metadata and np.array_equal(metadata[name], value) for name, value in equal.items())
        if is_equal and (keep is None or keep(metadata)):
            chosen.append(number)
    unknown = sorted(set(equal) - seen)
    if unknown:
        raise KeyError(f"no episode has the metadata {unknown}; they have {sorted(seen)}")
    return subset_of_episodes(parent, chosen)


def split(parent: Node, validation: float, seed: int) -> tuple[Node, Node]:
    count = len(parent.episodes)
    if not 0 < validation < 1 or count < 2:
        raise ValueError(f"a split needs two episodes and a share between 0 and 1; got {parent.episodes}, {validation}")
    order = Permutation(count, (seed,))(np.arange(count))
    held_out = min(max(1, round(validation * count)), count - 1)
    return subset_of_episodes(parent, np.sort(order[held_out:])), subset_of_episodes(parent, np.sort(order[:held_out]))
