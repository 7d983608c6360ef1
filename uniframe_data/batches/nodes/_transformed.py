"""`Batch.map`: a transform that treats leaves apart is followed leaf by leaf, and anything else as a whole."""

from collections.abc import Callable, Iterable
from functools import partial

from uniframe_interface import Chain, Transform
from uniframe_interface.arrays import Host, KeyPath, Pattern, Tree, match_leaves
from uniframe_interface.transforms import (
    On,
    RandomTransform,
    Route,
    RoutedTransform,
    Stream,
    is_built_in,
    space_of,
)

from ...common import Request
from ._assembled import AssembledNode, Source
from ._device import is_on_device
from ._map import MapNode
from ._node import Node
from ._plan import READ_KEY, ReadPlan
from ._recipe import Recipe
from ._view import ViewNode


def _noise(transform: RandomTransform, turn: int, request: Request, plan: ReadPlan) -> dict[KeyPath, Host]:
    owners = {path: plan.owners(rows) for path, rows in request.items()}
    count = max((int(each.max(initial=0)) for each in owners.values()), default=0) + 1
    draws = transform.draw_numbers(count, turn, READ_KEY.get())
    return {path: draws[each] for path, each in owners.items()}


def _streams_below(node: Node) -> set[Stream]:
    """The random numbers that the transforms in `batch` draw."""
    if not node.is_random:
        return set()
    own = {node.stream} if isinstance(node, AssembledNode) and node.stream else set()
    return own.union(*(_streams_below(parent) for parent in node.parents()))


def _source(node: Node, route: Route) -> Source:
    scaled = None if route.resize_to is None else node.scaled(route.source or (), route.resize_to)
    if scaled is not None:
        return Source(scaled, route.source)
    return Source(node, route.source, route.compute, route.is_padding)


def _routed(node: Node, transform: RoutedTransform, keys: Pattern | Iterable[Pattern] | None) -> Node:
    routes = transform.leaf_routes(node.space, keys)
    sources = {path: _source(node, route) for path, route in routes.items()}
    view = AssembledNode(node, space_of(routes, node.space), sources)
    view.is_on_device = is_on_device(node.backend)
    view.computes_in_backend = view.is_on_device and not is_built_in(transform)
    view.made_by = Recipe(transform, keys, list(node.space.leaves))
    if isinstance(transform, RandomTransform) and transform.is_drawing():
        view.stream = transform.stream_after(_streams_below(node))
        view.noise = partial(_noise, transform, view.stream.turn)
        view.reads_in_bulk = False
        view.is_random = True
    return view


def mapped(node: Node, fn: Transform | Callable[[Tree], Tree], keys: Pattern | Iterable[Pattern] | None) -> Node:
    keys = keys if keys is None or isinstance(keys, str | tuple) else list(keys)
    if isinstance(fn, Transform):
        fn.note_use_in_view()
    if isinstance(fn, On):
        within = node.space.with_only(match_leaves(node.space.leaves, keys))
        named = fn.keys_in(within)
        treated = match_leaves(within.leaves, named)
        if isinstance(fn.transform, Chain) and treated != match_leaves(within.leaves, fn.keys):
            # Not each of its steps has a use for each follower.
            return mapped(node, fn.transform, _outermost(list(node.space.leaves), node.space.leaves.keys() - treated))
        return mapped(node, fn.transform, named if treated == match_leaves(node.space.leaves, named) else treated)
    if isinstance(fn, Chain):
        others = set(node.space.leaves) - set(match_leaves(node.space.leaves, keys))
        for step in fn.steps_to_apply():
            node = mapped(node, step, keys)
            if keys is not None and isinstance(node, MapNode | AssembledNode):
                keys = _outermost(list(node.space.leaves), others)
        return node if fn.transforms else ViewNode(node)
    return _routed(node, fn, keys) if isinstance(fn, RoutedTransform) else MapNode(node, fn, keys)


def _outermost(leaves: list[KeyPath], others: set[KeyPath]) -> list[Pattern]:
    """The largest subtrees that hold no leaf of `others`, in which each later step finds the leaves that suit it."""
    taken = {path[:depth] for path in others for depth in range(len(path) + 1)}
    nodes = (next((leaf[:n] for n in range(len(leaf) + 1) if leaf[:n] not in taken), None) for leaf in leaves)
    return list(dict.fromkeys(node for node in nodes if node is not None))
