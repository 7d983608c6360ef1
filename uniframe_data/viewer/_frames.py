"""The keys of a Batch, as the viewer reads them."""

from uniframe_interface.arrays import Host, KeyPath
from uniframe_interface.backends import to_host

from ..batches import Batch, camera_paths, node_of, read_leaves
from ..common import Rows


def cameras(batch: Batch) -> list[KeyPath]:
    return camera_paths(node_of(batch))


def read_key(batch: Batch, path: KeyPath, rows: Rows) -> Host:
    return to_host(read_leaves(batch.select(path), rows)[path])
