"""Transforms made of other transforms."""

from collections.abc import Iterable

from .._trees import Pattern, Tree, match_leaves, pattern_list
from ..spaces import Space
from ..spaces._composite import beside
from ._base import Transform
from ._routed import LeafTransform, RoutedTransform, space_of


class Chain(Transform):
    """Transforms, one after another."""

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
        for step, before in zip(self.transforms, self._spaces(space), strict=False):
            rows = step.apply(rows, before)
        return rows

    def invert(self, rows: Tree, space: Space) -> Tree:
        for step, before in reversed(list(zip(self.transforms, self._spaces(space), strict=False))):
            rows = step.invert(rows, before)
        return rows

    @property
    def _can_invert(self) -> bool:
        return all(step._can_invert for step in self.transforms)


class On(Transform):
    """What `Transform.on` gives."""

    def __init__(self, transform: Transform, keys: Pattern | Iterable[Pattern]) -> None:
        self.transform, self.keys = transform, keys if isinstance(keys, str | tuple) else list(keys)

    def _parts(self, space: Space) -> tuple[Space, Space, Space]:
        """What the transform gets, what it gives, and the whole output."""
        given = space._keep(match_leaves(space._leaves, pattern_list(space._leaves, self.keys)))
        made = self.transform.output_space(given)
        return given, made, beside(space, given, made)

    def output_space(self, space: Space) -> Space:
        if isinstance(self.transform, RoutedTransform):
            return space_of(self.transform._routes(space, self.keys), space)
        return self._parts(space)[2]

    def apply(self, rows: Tree, space: Space) -> Tree:
        if isinstance(self.transform, RoutedTransform):
            return self.transform._follow(self.transform._routes(space, self.keys), rows, space)
        (given, made, whole), leaves = self._parts(space), space._split(rows)
        return whole._assemble(leaves | made._split(self.transform.apply(given._assemble(leaves), given)))

    def invert(self, rows: Tree, space: Space) -> Tree:
        if isinstance(self.transform, LeafTransform):
            return self.transform._invert_of(rows, space, self.keys)
        given, made, whole = self._parts(space)
        leaves = whole._split(rows)
        return space._assemble(leaves | given._split(self.transform.invert(made._assemble(leaves), given)))

    @property
    def _can_invert(self) -> bool:
        return self.transform._can_invert


class Inverse(Transform):
    """What `Transform.inverse` gives."""

    def __init__(self, transform: Transform, space: Space | None = None) -> None:
        if not transform._can_invert:
            raise TypeError(f"{type(transform).__name__} has no inverse")
        self.transform, self.space = transform, space

    def output_space(self, space: Space) -> Space:
        original = space if self.space is None else self.space
        made = self.transform.output_space(original)
        if {p: leaf.shape for p, leaf in made._leaves.items()} != {p: leaf.shape for p, leaf in space._leaves.items()}:
            raise ValueError(f"the inverse takes rows of {made}, not {space}; pass inverse() the original space")
        return original

    def apply(self, rows: Tree, space: Space) -> Tree:
        return self.transform.invert(rows, self.output_space(space))

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self.transform.apply(rows, self.output_space(space))
