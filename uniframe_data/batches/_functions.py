"""What the other folders ask of a Batch's node, for callers that hold the Batch."""

from collections.abc import Collection

from uniframe_interface.arrays import KeyPath, Leaves

from ..common import Rows
from ..storages import Storage
from ._batch import Batch, batch_of, node_of
from .nodes import Describe, Episodes, Origin, RegroupedNode, first_storage, nodes_by_source, picture_paths, selected


def read_leaves(batch: Batch, rows: Rows) -> Leaves:
    """Reads a vector of valid rows, as the storages and views give them, before the hand-over to the backend."""
    return node_of(batch).read_leaves(rows)


def origin_of(batch: Batch, path: KeyPath, rows: Rows) -> Origin:
    """The storage that holds these rows of one episode just as they are read, and its own numbers for them."""
    return node_of(batch).origin(path, rows)


def is_live(batch: Batch) -> bool:
    """Whether the rows come from a replay buffer, and so may change."""
    return bool(batch.read_node.live)


def next_values(batch: Batch, paths: Collection[KeyPath]) -> Batch | None:
    """Each row's next value of these leaves, if the source holds them once more than it has steps."""
    following = node_of(batch).next_values(paths)
    return None if following is None else Batch(selected(following, paths))


def with_episode_metadata(batch: Batch, describe: Describe) -> Batch:
    """The same rows and episodes, with the metadata that `describe` gives."""
    return Batch(RegroupedNode(node_of(batch), Episodes(batch.episodes.lengths, describe)))


def split_by_source(batch: Batch) -> list[Batch]:
    """For each source of the outermost CombinedBatch in `batch`, the rows of `batch` that come from it."""
    return [batch_of(node) for node in nodes_by_source(node_of(batch))]


def pictures(batch: Batch) -> list[KeyPath]:
    """The leaves that are pictures."""
    return picture_paths(node_of(batch))


def first_origin(batch: Batch, path: KeyPath) -> Storage | None:
    """The storage that holds a leaf's first row just as it is read, if any does."""
    return first_storage(node_of(batch), path)
