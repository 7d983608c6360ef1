"""`Batch.map`, as far as it is about the maps before it: next_obs follows obs, until a map names it alone."""

import warnings
from collections.abc import Callable, Iterable

from uniframe_interface import Transform
from uniframe_interface.arrays import Pattern, Tree, match_leaves
from uniframe_interface.transforms import On, names_a_follower_alone

from ._node import Node
from ._transformed import mapped
from ._view import ComputedNode, ViewNode


class _FollowedNode(ViewNode):
    """Marks the result of mapping `step` over `base`, once next_obs has been transformed without being named."""

    def __init__(self, parent: Node, base: Node, step: Transform) -> None:
        super().__init__(parent)
        self.base = base
        self.step = step


def _has_followers(node: Node) -> bool:
    return isinstance(node, _FollowedNode) or any(map(_has_followers, node.parents()))


def _without_followers(node: Node) -> Node:
    """The views made again with transforms of just the keys that they name, as far down as that can be done."""
    if isinstance(node, _FollowedNode):
        view = mapped(_without_followers(node.base), node.step.without_followers(), None)
    elif isinstance(node, ViewNode) and not isinstance(node, ComputedNode) and _has_followers(node):
        view = node.over(_without_followers(node.parent))
        view.space = view.parent.space.with_only(node.space.leaves)
    else:
        return node
    view.metadata = node.metadata
    return view


def map_node(node: Node, fn: Transform | Callable[[Tree], Tree], keys: Pattern | Iterable[Pattern] | None) -> Node:
    keys = keys if keys is None or isinstance(keys, str | tuple) else list(keys)
    sets_apart = names_a_follower_alone(keys) or (isinstance(fn, Transform) and fn.sets_followers_apart())
    if sets_apart:
        node = _without_followers(node)
    if sets_apart and _has_followers(node):
        warnings.warn(
            "this map names a key such as next_obs alone, but an earlier one has already transformed it along with "
            "obs; to treat the two apart, give the earlier one as transform.on('obs', with_next=False)",
            stacklevel=3,
        )
    if not isinstance(fn, Transform):
        return mapped(node, fn, keys)

    step = fn if keys is None else On(fn, keys, with_next=True)
    if sets_apart:
        step = step.without_followers()
    result = mapped(node, step, None)
    fn.note_use_in_view()
    fn.note_mapped_space(node.space.with_only(match_leaves(node.space.leaves, keys)))
    return _FollowedNode(result, node, step) if _has_followers(node) or step.has_followers_in(node.space) else result
