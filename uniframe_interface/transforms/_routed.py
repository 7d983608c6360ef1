"""Transforms whose every output leaf comes from at most one input leaf, so that a read needs no others."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Host, KeyPath, Leaves, Tree, describe_key, find_nodes, is_under, match_leaves, pattern_list
from ..backends import backend_of
from ..spaces import BoxSpace, LeafSpace, NumericSpace, Space, nest
from ._axes import as_batch_of_one, leading_shape, on_one_axis, only_row
from ._base import KeyedTransform, Keys, Sources, Transform, is_built_in, treats_keys_itself
from ._layout import is_channels_first, is_picture, still_a_picture
from ._picture_pass import PicturePass
from ._steps import PendingPictures, PictureStep, finished, pending


class Route(NamedTuple):
    """How a `RoutedTransform` makes one output leaf from one input leaf, or from none.

    Attributes:
        source: The path of the input leaf, or None.
        space: The space of the output leaf.
        compute: A function `compute(draws, values)`, which gets a row of random numbers for each row. Without it, the
            values pass as they are.
        is_padding: Whether the leaf stands in for a missing key.
        resize_to: It says that `compute` only scales uint8 pictures smoothly to this height and width, which a storage
            may then do while it decodes.

    Examples:
        >>> doubled = ui.Route(source=("n",), space=ui.BoxSpace(shape=()), compute=lambda draws, values: 2 * values)
    """

    space: LeafSpace
    source: KeyPath | None
    compute: Callable[[Host, Array], Array] | None = None
    is_padding: bool = False
    resize_to: tuple[int, int] | None = None


Routes = dict[KeyPath, Route]


def space_of(routes: Routes, before: Space) -> Space:
    """The space of the rows that `routes` make from rows of `before`."""
    leaves = {path: route.space for path, route in routes.items()}
    if leaves.keys() == before.leaves.keys():
        return before.with_leaves(leaves)  # Any tuples stay as they were.
    hidden = [path for path in leaves if any(other != path and is_under(other, path) for other in leaves)]
    if hidden:
        raise ValueError(f"{describe_key(hidden[0])} would be both an array and a dict")
    return nest(leaves)


class RoutedTransform(KeyedTransform):
    """A transform that makes each output leaf from at most one input leaf. A subclass writes `changed_leaves`.

    A view of it reads and computes only the leaves that are asked for.

    Examples:
        >>> class CopyAction(ui.RoutedTransform):
        ...     def changed_leaves(self, space):
        ...         return [], {("target",): ui.Route(source=("action",), space=space["action"])}
        >>> ud.open_dataset("demo").map(CopyAction())[0]["target"].shape
        (2,)
    """

    @abstractmethod
    def changed_leaves(self, space: Space) -> tuple[list[KeyPath], Routes]:
        """The leaves of `space` that are used up, and a Route for each that is made. Others pass as they are."""

    def _draws(self, count: int) -> Host:
        return np.empty((count, 0))

    def _change_of(self, space: Space, keys: Keys) -> tuple[list[KeyPath], Routes]:
        return self.changed_leaves(space.with_only(match_leaves(space.leaves, keys)))

    def leaf_routes(self, space: Space, keys: Keys = None) -> Routes:
        """A Route for every output leaf, when only `keys` are treated."""
        used, made = self._change_of(space, keys)
        hidden = [path for path in made if path in space.leaves and path not in used]
        if hidden:
            raise ValueError(f"{type(self).__name__} would hide {describe_key(hidden[0])}; choose another name")
        kept = {path: Route(leaf, path) for path, leaf in space.leaves.items() if path in made or path not in used}
        return kept | made

    def output_space_on(self, space: Space, keys: Keys) -> Space:
        return space_of(self.leaf_routes(space, keys), space)

    def apply_on(self, rows: Tree, space: Space, keys: Keys) -> Tree:
        return self._follow(self.leaf_routes(space, keys), rows, space)

    def sources_of_leaves(self, space: Space) -> Sources:
        if not self._is_its_routes():
            return super().sources_of_leaves(space)
        routes = self.leaf_routes(space)
        return {path: set() if route.source is None else {route.source} for path, route in routes.items()}

    def restricted_on(self, space: Space, keys: Keys, paths: Collection[KeyPath], adds_keys: bool) -> Transform | None:
        if not self._is_its_routes():
            return super().restricted_on(space, keys, paths, adds_keys)
        routes = {
            path: route
            for path, route in self.leaf_routes(space, keys).items()
            if route.source in paths or (route.source is None and adds_keys)
        }
        changes_some = any(route.compute or route.source != path for path, route in routes.items())
        return _SomeRoutes(self, routes) if changes_some or len(routes) != len(paths) else None

    def _is_its_routes(self) -> bool:
        """Whether no method of a subclass does anything that the routes do not show."""
        is_undone_by_leaf = type(self).invert in (Transform.invert, LeafTransform.invert)
        return treats_keys_itself(self) and (is_built_in(self) or is_undone_by_leaf)

    def _undo_route(self, values: Array, space: Any, path: KeyPath) -> Array:
        """Undoes the `compute` of the route that comes from the leaf at `path`."""
        raise TypeError(f"{type(self).__name__} has no inverse")

    def _undo_routes(self, routes: Routes, rows: Tree, space: Space) -> Tree:
        values = space_of(routes, space).split(rows)
        restored = {}
        for path, (_, source, compute, *_) in routes.items():
            if source is not None:
                leaf = space.leaves[source]
                restored[source] = values[path] if compute is None else self._undo_route(values[path], leaf, source)
        return space.assemble(restored)

    def _follow(self, routes: Routes, rows: Tree, space: Space) -> Tree:
        values = space.split(rows)
        leading = {path: leading_shape(values[path], leaf) for path, leaf in space.leaves.items()}
        if not all(leading.values()):  # One observation, which has no batch axis.
            batch = as_batch_of_one(rows, space)
            for path, leaf in space.leaves.items():
                if np.ndim(values[path]) < len(leaf.shape):
                    shape = tuple(np.shape(values[path]))
                    raise ValueError(f"{describe_key(path)} has the shape {shape}, with fewer axes than {leaf.shape}")
            return only_row(self._follow(routes, batch, space))
        first = next(iter(values.values()))
        draws = self._draws(len(first))
        results = {}
        for path, (_, source, compute, *_) in routes.items():
            if source is None:
                results[path] = backend_of(first).convert(compute and compute(draws, None))
            elif compute is None:
                results[path] = values[source]
            else:  # One draw serves all the entries of a row's window.
                repeated = draws.repeat(math.prod(leading[source][1:]), 0)
                results[path] = on_one_axis(partial(compute, repeated), values[source], leading[source])
        return space_of(routes, space).assemble(results)

    def _follow_lazily(self, routes: Routes, values: Leaves) -> Leaves:
        """Follows routes for leaves that have one leading axis. Pictures may come and go as PendingPictures."""
        first = next(iter(values.values()))
        first = first.values if isinstance(first, PendingPictures) else first
        draws = self._draws(len(first))
        results = {}
        for path, (_, source, compute, *_) in routes.items():
            if source is None:
                results[path] = backend_of(first).convert(compute and compute(draws, None))
            elif isinstance(compute, PictureStep):
                results[path] = pending(values[source]).then(compute, draws)
            else:
                results[path] = values[source] if compute is None else compute(draws, finished(values[source]))
        return results


class _SomeRoutes(RoutedTransform):
    """What a transform does to rows that lack some of its keys."""

    def __init__(self, transform: RoutedTransform, routes: Routes) -> None:
        self._transform = transform
        self._routes = routes

    def changed_leaves(self, space: Space) -> tuple[list[KeyPath], Routes]:
        return list(space.leaves), self._routes

    def _draws(self, count: int) -> Host:
        return self._transform._draws(count)  # noqa: SLF001

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self._transform._undo_routes(self._routes, rows, space)  # noqa: SLF001

    def supports_inverse(self) -> bool:
        return self._transform.supports_inverse()


class LeafTransform(RoutedTransform):
    """A transform that treats each leaf by itself. A subclass writes `leaf_output_space` and `apply_to_leaf`.

    In these, `space` is that of one row of the leaf at `path`. The text of a ValueError follows the key's name.

    Examples:
        >>> class Negate(ui.LeafTransform):
        ...     def leaf_output_space(self, space, path):
        ...         return ui.BoxSpace(shape=space.shape, dtype=space.dtype)
        ...     def apply_to_leaf(self, values, space, path, draws):
        ...         return -values
        >>> ud.from_arrays({"n": np.arange(3)}).map(Negate())[:]["n"].tolist()
        [0, -1, -2]
    """

    @abstractmethod
    def leaf_output_space(self, space: Any, path: KeyPath) -> LeafSpace:
        """The space of the leaf afterwards. Raises a ValueError if the leaf does not suit the transform."""

    @abstractmethod
    def apply_to_leaf(self, values: Array, space: Any, path: KeyPath, draws: Host) -> Array:
        """Transforms rows stacked on one axis. `draws` has a RandomTransform's numbers for each row."""

    def invert_leaf(self, values: Array, space: Any, path: KeyPath) -> Array:
        """Undoes `apply_to_leaf`, if the transform has an inverse."""
        raise TypeError(f"{type(self).__name__} has no inverse")

    def takes_leaf(self, space: LeafSpace, path: KeyPath) -> bool:
        """Whether the transform is meant for this leaf. Where it takes none of those given, it is tried on all."""
        return isinstance(space, NumericSpace)

    def _chosen(self, space: Space, keys: Keys) -> list[KeyPath]:
        """Each pattern stands for itself, so one that names nothing suitable is an error."""
        chosen: list[KeyPath] = []
        for pattern in [()] if keys is None else pattern_list(space.leaves, keys):
            paths = match_leaves(space.leaves, [pattern])
            suitable = [path for path in paths if self.takes_leaf(space.leaves[path], path)]
            if not suitable:
                is_named = keys is not None and find_nodes(space.leaves, pattern) == paths
                self._check_unsuitable({path: space.leaves[path] for path in paths}, is_named)
            chosen += suitable or paths
        if not chosen:
            warnings.warn(f"{type(self).__name__} is given no keys, so it has no effect", stacklevel=2)
        return chosen

    def _check_unsuitable(self, leaves: dict[KeyPath, LeafSpace], is_named: bool) -> None:
        """Warns or raises before the transform is tried on leaves that it would not take by itself."""

    def _output_leaf(self, space: Any, path: KeyPath) -> LeafSpace:
        """PictureTransform overrides this and the next two, to move the channels last around the public methods."""
        return self.leaf_output_space(space, path)

    def _transformed(self, values: Array, space: Any, path: KeyPath, draws: Host) -> Array:
        return self.apply_to_leaf(values, space, path, draws)

    def _restored(self, values: Array, space: Any, path: KeyPath) -> Array:
        return self.invert_leaf(values, space, path)

    def _named(self, method: Callable[..., Any], path: KeyPath, *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}: {describe_key(path)} {error}") from None

    def _compute(self, leaf: LeafSpace, made: LeafSpace, path: KeyPath, draws: Host, values: Array) -> Array:
        if not len(draws):
            return backend_of(values).convert(made.blank_rows(0))
        result = self._named(self._transformed, path, values, leaf, path, draws)
        if result.shape[1:] != made.shape and values.shape[1:] == leaf.shape:
            raise self._changed_since_mapped()
        return np.require(result, requirements="C") if isinstance(result, np.ndarray) else result

    def _changed_since_mapped(self) -> ValueError:
        return ValueError(f"{self!r} was changed after map() made a view of it; map a new one")

    def _add_to_pass(self, one_pass: PicturePass, space: Any, path: KeyPath, draws: Host) -> bool:
        """Makes this step part of a pass over colour pictures, if it can be."""
        return False

    def _join(self, leaf: LeafSpace, made: LeafSpace, path: KeyPath, draws: Host, one_pass: PicturePass) -> bool:
        is_as_declared = (one_pass.row_shape, one_pass.dtype) == (leaf.shape, leaf.dtype)
        if not is_as_declared or one_pass.is_channels_first != is_channels_first(leaf):
            return False
        has_joined = self._named(self._add_to_pass, path, one_pass, leaf, path, draws)
        if has_joined and one_pass.row_shape != made.shape:
            raise self._changed_since_mapped()
        return has_joined

    def _computation(self, leaf: LeafSpace, made: LeafSpace, path: KeyPath) -> Callable[[Host, Array], Array]:
        compute = partial(self._compute, leaf, made, path)
        # Not for a subclass, which may change any method that the pass would go round.
        if "_add_to_pass" in vars(type(self)) and is_picture(leaf):
            return PictureStep(compute, partial(self._join, leaf, made, path))
        return compute

    def changed_leaves(self, space: Space) -> tuple[list[KeyPath], Routes]:
        return self._change_of(space, None)

    def _change_of(self, space: Space, keys: Keys) -> tuple[list[KeyPath], Routes]:
        leaves = {path: space.leaves[path] for path in self._chosen(space, keys)}
        spaces = {path: self._named(self._output_leaf, path, leaf, path) for path, leaf in leaves.items()}
        computes = {path: self._computation(leaf, spaces[path], path) for path, leaf in leaves.items()}
        return list(leaves), {path: Route(spaces[path], path, computes[path]) for path in leaves}

    def leaves_treated_alone(self, space: Space, keys: Keys) -> list[KeyPath] | None:
        return self._chosen(space, keys) if treats_keys_itself(self) else None

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self.invert_on(rows, space, None)

    def invert_on(self, rows: Tree, space: Space, keys: Keys) -> Tree:
        values = space.split(rows)
        for path in dict.fromkeys(self._chosen(space, keys)):
            values[path] = self._undo_route(values[path], space.leaves[path], path)
        return space.assemble(values)

    def _undo_route(self, values: Array, space: Any, path: KeyPath) -> Array:
        return self._named(self._restored, path, values, space, path)

    def supports_inverse(self) -> bool:
        return type(self).invert_leaf is not LeafTransform.invert_leaf


def numeric(space: LeafSpace) -> NumericSpace:
    """`space`, if it holds numbers."""
    if not isinstance(space, NumericSpace):
        raise ValueError(f"is {space}, not numbers; choose the keys with map(..., keys=)")
    return space


def box_like(space: LeafSpace, low: Any, high: Any, shape: Any = None, dtype: Any = None, **declared: Any) -> LeafSpace:
    """A box that keeps what `space` declares, and is a picture if that is one, but for what is given here."""
    kept = space.declared_fields() if isinstance(space, BoxSpace) else {}
    shape = space.shape if shape is None else tuple(shape)
    if shape[-1:] != space.shape[-1:]:
        kept.pop("names", None)
        kept.pop("slices", None)
    box = BoxSpace(low, high, shape, space.dtype if dtype is None else dtype, **(kept | declared))
    return still_a_picture(space, box)


def reshaped_box(space: LeafSpace, shape: Any, **declared: Any) -> LeafSpace:
    """`box_like` in another shape, with the widest of the bounds."""
    low, high = numeric(space).compact_bounds
    return box_like(space, low.min(), high.max(), shape, **declared)
