"""`Batch.cache`: keys in memory, in the form in which they were stored."""

import functools
import itertools
from collections.abc import Collection

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.backends import NUMPY, to_host
from uniframe_interface.spaces import LeafSpace

from ...common import ranges, spans
from ...storages import CompressedStorage, DictStorage, JoinedStorage, LaterStorage, Storage, TensorStorage, as_spec
from ._assembled import AssembledNode, Source
from ._node import Node
from ._pictures import first_storage
from ._stored import StorageNode
from ._subset import subset_of_rows
from ._view import ViewNode, selected
from ._whole_windows import WholeWindowsNode
from ._windows import WindowNode


def _decoded(node: Node, path: KeyPath, leaf: LeafSpace, origin: Storage | None) -> Storage:
    chunks = ((rows, to_host(node.read_leaves(rows)[path])) for rows in spans(0, len(node), leaf))
    like = as_spec("tensor" if origin is None else origin.equivalent_spec())
    if (like.name == "compressed" or like.options.get("compression")) and not leaf.dtype.hasobject:
        storage = CompressedStorage.create(leaf)
        for _, values in chunks:
            storage.append(values)
        return storage
    array = np.empty((len(node), *leaf.shape), leaf.dtype)
    for rows, values in chunks:
        array[rows] = values
    array.flags.writeable = False
    return TensorStorage(array, leaf)


def _in_memory(node: Node, path: KeyPath) -> Storage:
    leaf = node.space.leaves[path]
    origin = first_storage(node, path)
    if origin is None or origin.copy_to_memory(np.zeros(1, np.int64)) is None:
        return _decoded(node, path, leaf, origin)
    episodes = node.episodes
    parts = []
    numbers = np.flatnonzero(episodes.lengths).tolist()
    origins = ((n, node.origin(path, episodes.parts.rows(n))) for n in numbers)
    for storage, run in itertools.groupby(origins, lambda pair: pair[1] and pair[1][0]):
        chosen, stored = zip(*((number, found and found[1]) for number, found in run), strict=True)
        kept = storage.copy_to_memory(np.concatenate(stored)) if isinstance(storage, Storage) else None
        rows = ranges(episodes.starts[list(chosen)], episodes.lengths[list(chosen)])
        parts.append(kept or _decoded(subset_of_rows(node, rows), path, leaf, None))
    return parts[0] if len(parts) == 1 else JoinedStorage(parts, leaf)


def cached(node: Node, paths: Collection[KeyPath]) -> Node:
    """A node with these leaves in memory. They are loaded below windows, so that each frame is held once."""
    if isinstance(node, WindowNode):
        return node.over(cached(node.parent, [path for path in paths if path not in node.masks]))
    if isinstance(node, WholeWindowsNode) or type(node) is ViewNode:
        return node.over(cached(node.parent, paths))
    if node.live:
        raise TypeError("the rows of a replay buffer change, and are in memory already")
    if not paths:
        return ViewNode(node)
    storages = {path: _in_memory(selected(node, [path]), path) for path in paths}
    storage = DictStorage.from_parts(node.space.with_only(paths), storages)
    memory = StorageNode(storage, node.episodes)
    parts = node.episodes.parts
    later = {}
    for path in paths:
        following = node.next_values([path])
        if following is not None and parts.lengths.all():
            last = to_host(following.read({path: parts.ends - 1})[path])
            later[path] = LaterStorage(storage, path, parts, functools.partial(NUMPY.take_rows, last))
    memory.later = later
    sources = {path: Source(memory if path in paths else node, path) for path in node.space.leaves}
    return AssembledNode(node, node.space, sources)
