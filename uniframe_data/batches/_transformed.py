"""`Batch.map`: a transform that treats leaves apart is followed leaf by leaf, and anything else as a whole."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface import Chain, ComputeBackend, Resize, Transform
from uniframe_interface.arrays import Array, Host, KeyPath, Pattern, Tree, match_leaves
from uniframe_interface.transforms import (
    On,
    RandomTransform,
    Route,
    RoutedTransform,
    Stream,
    is_channels_first,
    space_of,
)

from ..common import Request
from ._assembled import AssembledBatch, Source
from ._base import Batch
from ._map import MapBatch
from ._plan import READ_KEY, ReadPlan
from ._view import View, check_batch


def _on_device(backend: ComputeBackend, compute: Any, draws: Host, values: Array) -> Array:
    return compute(draws, backend.adopt_array(values))


def _noise(transform: RandomTransform, turn: int, request: Request, plan: ReadPlan) -> dict[KeyPath, Host]:
    owners = {path: plan.owners(rows) for path, rows in request.items()}
    count = max((int(each.max(initial=0)) for each in owners.values()), default=0) + 1
    draws = transform._numbers(count, turn, READ_KEY.get())
    return {path: draws[each] for path, each in owners.items()}


def _streams_below(batch: Batch) -> set[Stream]:
    """The random numbers that the transforms in `batch` draw."""
    if not batch._is_random:
        return set()
    own = {batch._stream} if isinstance(batch, AssembledBatch) and batch._stream else set()
    return own.union(*(_streams_below(source.batch) for source in batch._rows_below(np.zeros(0, np.int64))))


def _source(batch: Batch, transform: RoutedTransform, route: Route, is_on_host: bool) -> Source:
    is_as_decoded = route.space.dtype == np.uint8 and not is_channels_first(route.space)
    if isinstance(transform, Resize) and route.compute and not transform.nearest and is_as_decoded:
        scaled = batch._scaled(route.source or (), transform.size)
        if scaled is not None:
            return Source(scaled, route.source)
    compute = route.compute if is_on_host or not route.compute else partial(_on_device, batch.backend, route.compute)
    return Source(batch, route.source, compute, route.is_padding)


def _routed(batch: Batch, transform: RoutedTransform, keys: Pattern | Iterable[Pattern] | None) -> Batch:
    routes = transform._routes(check_batch(batch).space, keys)
    is_on_host = batch.backend.is_on_host(batch.backend.zeros((0,), "uint8"))
    sources = {path: _source(batch, transform, route, is_on_host) for path, route in routes.items()}
    view = AssembledBatch(batch, space_of(routes, batch.space), sources)
    if isinstance(transform, RandomTransform):
        view._stream = transform._stream_after(_streams_below(batch))
        view._noise = partial(_noise, transform, view._stream.turn)
        view._reads_in_bulk = False
        view._is_random = True
    return view


def mapped(batch: Batch, fn: Transform | Callable[[Tree], Tree], keys: Pattern | Iterable[Pattern] | None) -> Batch:
    keys = keys if keys is None or isinstance(keys, str | tuple) else list(keys)
    if isinstance(fn, Transform) and type(fn).__module__.startswith("uniframe_interface."):
        fn._is_in_a_view = True
    if isinstance(fn, On):
        within = match_leaves(batch.space.leaves, keys)
        return mapped(batch, fn.transform, fn.keys if keys is None else match_leaves(within, fn.keys))
    if isinstance(fn, Chain):
        others = set(batch.space.leaves) - set(match_leaves(batch.space.leaves, keys))
        for step in fn.transforms:
            batch = mapped(batch, step, keys)
            if keys is not None and isinstance(batch, MapBatch | AssembledBatch):
                keys = _outermost(list(batch.space.leaves), others)
        return batch if fn.transforms else View(batch)
    return _routed(batch, fn, keys) if isinstance(fn, RoutedTransform) else MapBatch(batch, fn, keys)


def _outermost(leaves: list[KeyPath], others: set[KeyPath]) -> list[Pattern]:
    """The largest subtrees that hold no leaf of `others`, in which each later step finds the leaves that suit it."""
    taken = {path[:depth] for path in others for depth in range(len(path) + 1)}
    nodes = (next((leaf[:n] for n in range(len(leaf) + 1) if leaf[:n] not in taken), None) for leaf in leaves)
    return list(dict.fromkeys(node for node in nodes if node is not None))
