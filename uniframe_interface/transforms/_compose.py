"""Transforms in sequence."""

from collections.abc import Iterable
from functools import partial

from ..arrays import Tree
from ..spaces import Space
from ._base import Inverse, On, Transform
from ._chance import as_one_chain

__all__ = ["Chain", "Inverse", "On"]  # Pickles of release 0.1 look for all three in this module.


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
        return as_one_chain(partial(self._apply_steps, rows, space))

    def _apply_steps(self, rows: Tree, space: Space) -> Tree:
        for step, before in zip(self.transforms, self._spaces(space), strict=False):
            rows = step.apply(rows, before)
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
