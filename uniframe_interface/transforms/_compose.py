"""Transforms in sequence."""

import itertools
from collections.abc import Iterable
from functools import partial

from ..arrays import Tree
from ..spaces import Space
from ._axes import leading_shape
from ._base import Inverse, Keys, On, Transform, is_built_in
from ._chance import as_one_chain
from ._routed import RoutedTransform, space_of
from ._steps import finished

__all__ = ["Chain", "Inverse", "On"]  # Pickles of release 0.1 look for all three in this module.


def _routed_part(step: Transform) -> tuple[RoutedTransform, Keys] | None:
    """The built-in transform that a step follows leaf by leaf, and the keys that it is given."""
    inner, keys = (step.transform, step.keys) if type(step) is On else (step, None)
    return (inner, keys) if isinstance(inner, RoutedTransform) and is_built_in(inner) else None


def _has_one_leading_axis(rows: Tree, space: Space) -> bool:
    return all(len(leading_shape(values, space.leaves[path])) == 1 for path, values in space.split(rows).items())


def _apply_together(steps: Iterable[Transform], rows: Tree, space: Space) -> tuple[Tree, Space]:
    """Pictures are worked on only at the end, when neighbouring steps can share a pass."""
    leaves = space.split(rows)
    for transform, keys in filter(None, map(_routed_part, steps)):
        routes = transform.leaf_routes(space, keys)
        leaves = transform._follow_lazily(routes, leaves)  # noqa: SLF001 (It is not for users.)
        space = space_of(routes, space)
    return space.assemble({path: finished(values) for path, values in leaves.items()}), space


class Chain(Transform):
    """Transforms, one after another. Neighbouring built-in steps go over uint8 colour pictures in one pass."""

    def __init__(self, transforms: Iterable[Transform]) -> None:
        self.transforms = list(transforms)
        if not all(isinstance(step, Transform) for step in self.transforms):
            raise TypeError(f"a chain is a list of Transforms, got {self.transforms!r:.80}; map() takes a function")

    def _spaces(self, space: Space) -> list[Space]:
        spaces = [space]
        for step in self.transforms:
            spaces.append(step.output_space(spaces[-1]))
        return spaces

    def output_space(self, space: Space) -> Space:
        return self._spaces(space)[-1]

    def apply(self, rows: Tree, space: Space) -> Tree:
        return as_one_chain(partial(self._apply_steps, rows, space))

    def _apply_steps(self, rows: Tree, space: Space) -> Tree:
        for is_routed, steps in itertools.groupby(self.transforms, lambda step: _routed_part(step) is not None):
            if is_routed and _has_one_leading_axis(rows, space):
                rows, space = _apply_together(steps, rows, space)
                continue
            for step in steps:
                rows, space = step.apply(rows, space), step.output_space(space)
        return rows

    def invert(self, rows: Tree, space: Space) -> Tree:
        for step, before in reversed(list(zip(self.transforms, self._spaces(space), strict=False))):
            rows = step.invert(rows, before)
        return rows

    def supports_inverse(self) -> bool:
        return all(step.supports_inverse() for step in self.transforms)

    def check_inverse_without_space(self) -> None:
        for step in self.transforms:
            step.check_inverse_without_space()
