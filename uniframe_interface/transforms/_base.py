"""The interface that every transform implements."""

from abc import ABC, abstractmethod

from .._trees import Tree
from ..spaces import Space


class Transform(ABC):
    """A function of rows stacked on one leading axis, for `Batch.map`. `space` is always that of one input row."""

    @abstractmethod
    def output_space(self, space: Space) -> Space:
        """The space of one output row."""

    @abstractmethod
    def apply(self, rows: Tree, space: Space) -> Tree:
        """Transforms each row, in the framework that the rows come in."""

    def invert(self, rows: Tree, space: Space) -> Tree:
        """Turns output rows back into rows of `space`, if the transform has an inverse."""
        raise TypeError(f"{type(self).__name__} has no inverse")
