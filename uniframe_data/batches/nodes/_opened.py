"""Which dataset, and which of its episodes, the episodes of a view are from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import KeyPath

from ...common import Rows
from ...storages import Storage
from ._assembled import AssembledNode
from ._node import Node
from ._opened_from import OpenedFrom
from ._pictures import first_storage


class Descent(NamedTuple):
    """The episodes of a view at `episodes` are cut from those of a dataset at `positions`."""

    dataset: OpenedFrom
    episodes: Rows
    positions: Rows


def _descents(node: Node, episodes: Rows, rows: Rows) -> Iterator[Descent]:
    if node.opened is not None:
        yield Descent(node.opened, episodes, node.opened.positions[node.episodes.parts.find(rows)])
    elif not node.live:
        for below in node.rows_below(rows):
            yield from _descents(below.node, episodes[below.positions], below.rows)


def descents(node: Node) -> list[Descent]:
    """One for each opened dataset below. Episodes that are empty, or not from a dataset, are in none."""
    episodes = np.flatnonzero(node.episodes.lengths)
    return list(_descents(node, episodes, node.episodes.starts[episodes]))


def source_numbers(node: Node) -> Rows:
    """Each episode's position in its dataset, if they are distinct episodes of one. Otherwise their own numbers."""
    found = descents(node)
    count = len(node.episodes)
    if len(found) == 1 and len(np.unique(found[0].positions)) == count:
        return found[0].positions
    return np.arange(count)


def storages_below(node: Node, path: KeyPath) -> Iterator[Storage]:
    """The storages that a leaf is read or worked out from, as far as its name or its route tells."""
    storage = first_storage(node, path)
    if storage is not None:
        yield storage
    if isinstance(node, AssembledNode):
        source = node.sources[path]
        if source.path is not None:
            yield from storages_below(source.node, source.path)
        return
    for parent in node.parents():
        if path in parent.space.leaves:
            yield from storages_below(parent, path)
