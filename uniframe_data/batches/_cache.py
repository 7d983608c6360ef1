"""`Batch.cache`: keys in memory, in the form in which they were stored."""

import functools
import itertools
from collections.abc import Collection

import numpy as np

from uniframe_interface.arrays import KeyPath
from uniframe_interface.backends import NUMPY, to_host
from uniframe_interface.spaces import LeafSpace

from ..common import ranges, spans
from ..storages import CompressedStorage, DictStorage, Storage, TensorStorage
from ..storages._joined import JoinedStorage
from ..storages._later import LaterStorage
from ..storages._spec import as_spec
from ._assembled import AssembledBatch, Source
from ._base import Batch
from ._pictures import first_origin
from ._stored import StorageBatch
from ._view import View


def _decoded(batch: Batch, path: KeyPath, leaf: LeafSpace, origin: Storage | None) -> Storage:
    chunks = ((rows, to_host(batch._read_leaves(rows)[path])) for rows in spans(0, len(batch), leaf))
    like = as_spec("tensor" if origin is None else origin._like)
    if (like.name == "compressed" or like.options.get("compression")) and not leaf.dtype.hasobject:
        storage = CompressedStorage.create(leaf)
        for _, values in chunks:
            storage.append(values)
        return storage
    array = np.empty((len(batch), *leaf.shape), leaf.dtype)
    for rows, values in chunks:
        array[rows] = values
    array.flags.writeable = False
    return TensorStorage(array, leaf)


def _in_memory(batch: Batch, path: KeyPath) -> Storage:
    leaf, origin = batch.space.leaves[path], first_origin(batch, path)
    if origin is None or origin._in_memory(np.zeros(1, np.int64)) is None:
        return _decoded(batch, path, leaf, origin)
    episodes, parts = batch.episodes, []
    numbers = np.flatnonzero(episodes.lengths)
    origins = ((n, batch._origin(path, np.arange(episodes.lengths[n]) + episodes.starts[n])) for n in numbers)
    for storage, run in itertools.groupby(origins, lambda pair: pair[1] and pair[1][0]):
        chosen, stored = zip(*((number, found and found[1]) for number, found in run), strict=True)
        kept = storage._in_memory(np.concatenate(stored)) if isinstance(storage, Storage) else None
        rows = ranges(episodes.starts[list(chosen)], episodes.lengths[list(chosen)])
        parts.append(kept or _decoded(batch.subset(rows=rows), path, leaf, None))
    return parts[0] if len(parts) == 1 else JoinedStorage(parts, leaf)


def cached(batch: Batch, paths: Collection[KeyPath]) -> Batch:
    if batch._live:
        raise TypeError("the rows of a replay buffer change, and are in memory already")
    if not paths:
        return View(batch)
    storage = DictStorage._of(
        batch.space.with_only(paths), {path: _in_memory(batch.select(path), path) for path in paths}
    )
    memory, parts, later = StorageBatch(storage, batch.episodes), batch.episodes._parts, {}
    for path in paths:
        if (following := batch._one_step_on([path])) is not None and parts.lengths.all():
            last = to_host(following.select(path)._read_leaves(parts.ends - 1)[path])
            later[path] = LaterStorage(storage, path, parts, functools.partial(NUMPY.take_rows, last))
    memory._later = later
    sources = {path: Source(memory if path in paths else batch, path) for path in batch.space.leaves}
    return AssembledBatch(batch, batch.space, sources)
