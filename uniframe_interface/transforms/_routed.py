"""Transforms whose every output leaf comes from at most one input leaf, so that a read needs no others."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._dtypes import Host
from .._trees import Array, KeyPath, Pattern, Tree, describe_key, is_under, match_leaves, pattern_list
from ..backends._lookup import backend_of
from ..spaces import BoxSpace, Space
from ..spaces._base import LeafSpace
from ..spaces._composite import nest
from ..spaces._numeric import NumericSpace
from ._base import Transform


class Route(NamedTuple):
    """`compute(draws, values)` gets a row of random numbers for each row; without it, the values pass as they are."""

    space: LeafSpace
    source: KeyPath | None
    compute: Callable[[Host, Array], Array] | None = None
    is_padding: bool = False


Routes = dict[KeyPath, Route]


def space_of(routes: Routes, before: Space) -> Space:
    leaves = {path: route.space for path, route in routes.items()}
    if leaves.keys() == before._leaves.keys():
        return before._replace(leaves)  # Any tuples stay as they were.
    if hidden := [path for path in leaves if any(other != path and is_under(other, path) for other in leaves)]:
        raise ValueError(f"{describe_key(hidden[0])} would be both an array and a dict")
    return nest(leaves)


class RoutedTransform(Transform):
    @abstractmethod
    def _change(self, space: Space) -> tuple[list[KeyPath], Routes]:
        """The leaves of `space` that are used up, and those that are made."""

    def _draws(self, count: int) -> Host:
        return np.empty((count, 0))

    def _change_of(self, space: Space, keys: Pattern | Iterable[Pattern] | None) -> tuple[list[KeyPath], Routes]:
        return self._change(space._keep(match_leaves(space._leaves, keys)))

    def _routes(self, space: Space, keys: Pattern | Iterable[Pattern] | None = None) -> Routes:
        used, made = self._change_of(space, keys)
        if hidden := [path for path in made if path in space._leaves and path not in used]:
            raise ValueError(f"{type(self).__name__} would hide {describe_key(hidden[0])}; choose another name")
        kept = {path: Route(leaf, path) for path, leaf in space._leaves.items() if path in made or path not in used}
        return kept | made

    def output_space(self, space: Space) -> Space:
        return space_of(self._routes(space), space)

    def apply(self, rows: Tree, space: Space) -> Tree:
        return self._follow(self._routes(space), rows, space)

    def _follow(self, routes: Routes, rows: Tree, space: Space) -> Tree:
        values, results = space._split(rows), {}
        first = next(iter(values.values()))
        draws = self._draws(len(first))
        for path, (_, source, compute, _) in routes.items():
            result = None if source is None else values[source]
            result = result if compute is None else compute(draws, result)
            results[path] = backend_of(first).convert(result) if source is None else result
        return space_of(routes, space)._assemble(results)


class LeafTransform(RoutedTransform):
    """Treats each leaf that it `_takes` by itself. If it takes none, it tries all. A ValueError follows the key."""

    @abstractmethod
    def _leaf_space(self, space: Any, path: KeyPath) -> LeafSpace: ...

    @abstractmethod
    def _forward(self, values: Array, space: Any, path: KeyPath, draws: Host) -> Array: ...

    def _backward(self, values: Array, space: Any, path: KeyPath) -> Array:
        raise TypeError(f"{type(self).__name__} has no inverse")

    def _takes(self, space: LeafSpace, path: KeyPath) -> bool:
        return isinstance(space, NumericSpace)

    def _chosen(self, space: Space, keys: Pattern | Iterable[Pattern] | None) -> list[KeyPath]:
        """Each pattern stands for itself, so one that names nothing suitable is an error."""
        chosen: list[KeyPath] = []
        for pattern in [()] if keys is None else pattern_list(space._leaves, keys):
            paths = match_leaves(space._leaves, [pattern])
            chosen += [path for path in paths if self._takes(space._leaves[path], path)] or paths
        return chosen

    def _named(self, method: Callable[..., Any], path: KeyPath, *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}: {describe_key(path)} {error}") from None

    def _compute(self, leaf: LeafSpace, path: KeyPath, draws: Host, values: Array) -> Array:
        if not len(draws):
            return backend_of(values).convert(self._leaf_space(leaf, path)._blank(0))
        result = self._named(self._forward, path, values, leaf, path, draws)
        return np.require(result, requirements="C") if isinstance(result, np.ndarray) else result

    def _change(self, space: Space) -> tuple[list[KeyPath], Routes]:
        return self._change_of(space, None)

    def _change_of(self, space: Space, keys: Pattern | Iterable[Pattern] | None) -> tuple[list[KeyPath], Routes]:
        leaves = {path: space._leaves[path] for path in self._chosen(space, keys)}
        spaces = {path: self._named(self._leaf_space, path, leaf, path) for path, leaf in leaves.items()}
        return list(leaves), {p: Route(spaces[p], p, partial(self._compute, leaf, p)) for p, leaf in leaves.items()}

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self._invert_of(rows, space, None)

    def _invert_of(self, rows: Tree, space: Space, keys: Pattern | Iterable[Pattern] | None) -> Tree:
        values = space._split(rows)
        for path in dict.fromkeys(self._chosen(space, keys)):
            values[path] = self._named(self._backward, path, values[path], space._leaves[path], path)
        return space._assemble(values)

    @property
    def _can_invert(self) -> bool:
        return type(self)._backward is not LeafTransform._backward


def numeric(space: LeafSpace) -> NumericSpace:
    if not isinstance(space, NumericSpace):
        raise ValueError(f"is {space}, not numbers; choose the keys with map(..., keys=)")
    return space


def box_like(space: LeafSpace, low: Any, high: Any, shape: Any = None, dtype: Any = None, **declared: Any) -> BoxSpace:
    """A box that keeps what `space` declares, but for what is given here."""
    kept = space._declared() if isinstance(space, BoxSpace) else {}
    shape = space.shape if shape is None else tuple(shape)
    if shape[-1:] != space.shape[-1:]:
        kept.pop("names", None)
    return BoxSpace(low, high, shape, space.dtype if dtype is None else dtype, **(kept | declared))


def reshaped_box(space: LeafSpace, shape: Any, **declared: Any) -> BoxSpace:
    return box_like(space, numeric(space)._low.min(), numeric(space)._high.max(), shape, **declared)
