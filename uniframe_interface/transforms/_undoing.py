"""Undoes a transform for the keys that are given, such as a predicted chunk of actions without the pictures."""

from collections.abc import Collection
from typing import Protocol

from ..arrays import KeyPath, Leaves, Tree, describe_key, path_text
from ..spaces import Space
from ._axes import as_batch_of_one, leading_shape, on_one_axis, only_row


class Invertible(Protocol):
    """What this module asks of a Transform."""

    def output_space(self, space: Space) -> Space: ...
    def apply(self, rows: Tree, space: Space) -> Tree: ...
    def invert(self, rows: Tree, space: Space) -> Tree: ...
    def supports_inverse(self) -> bool: ...
    def sources_of_leaves(self, space: Space) -> dict[KeyPath, set[KeyPath]]: ...
    def restricted_to(self, space: Space, paths: Collection[KeyPath], adds_keys: bool) -> "Invertible | None": ...


class Undoing:
    """The part of a transform that made the keys of `given`, and the part of its input `space` that they came from."""

    def __init__(self, transform: Invertible, space: Space, given: Space, advice: str = "") -> None:
        self.part: Invertible | None = transform
        self.original = space
        self.made = transform.output_space(space)
        unknown = [path_text(path) for path in given.leaves if path not in self.made.leaves]
        if unknown:
            known = [path_text(path) for path in self.made.leaves]
            raise ValueError(f"the inverse takes rows with the keys {known}, not {unknown}{advice}")
        if len(given.leaves) < len(self.made.leaves):
            self._restrict(transform, space, given)
        if self.part is not None and not self.part.supports_inverse():
            keys = [path_text(path) for path in given.leaves]
            raise TypeError(f"{type(transform).__name__} has no inverse for all of {keys}; leave some of them out")
        self.output = self._with_window_axes(given, advice)

    def _restrict(self, transform: Invertible, space: Space, given: Space) -> None:
        sources = transform.sources_of_leaves(space)
        needed = [path for path in space.leaves if any(path in sources[made] for made in given.leaves)]
        self.part = transform.restricted_to(space, needed, False)
        self.original = space.with_only(needed)
        self.made = self.original if self.part is None else self.part.output_space(self.original)
        lacking = [path_text(path) for path in self.made.leaves if path not in given.leaves]
        if lacking or not needed:
            raise ValueError(f"the inverse needs the keys {lacking or list(map(path_text, sources))} too")

    def _with_window_axes(self, given: Space, advice: str) -> Space:
        """The original space, with the axes that `given` has before those of the output, as a chunk of actions does."""
        axes = {}
        for path, made in self.made.leaves.items():
            shape = given.leaves[path].shape
            extra = len(shape) - len(made.shape)
            if extra < 0 or shape[extra:] != made.shape:
                raise ValueError(
                    f"the inverse takes {describe_key(path)} with the shape {made.shape} after any leading axes, "
                    f"not {shape}{advice}"
                )
            axes[path] = shape[:extra]
        distinct = set(axes.values())
        if len(distinct) <= 1:
            return self.original.batched(*distinct.pop()) if any(distinct) else self.original
        if axes.keys() != self.original.leaves.keys():
            raise ValueError("the keys have different leading axes, which the inverse cannot follow to other keys")
        return self.original.with_leaves(
            {path: leaf.stacked(axes[path]) for path, leaf in self.original.leaves.items()}
        )

    def apply(self, leaves: Leaves) -> Tree:
        rows = self.made.assemble(leaves)
        part = self.part
        if part is None:
            return rows
        leading = {leading_shape(leaves[path], leaf) for path, leaf in self.made.leaves.items()}
        if leading == {()}:
            return only_row(part.invert(as_batch_of_one(rows, self.made), self.original))
        if len(leading) != 1:
            return part.invert(rows, self.original)
        return on_one_axis(lambda batch: part.invert(batch, self.original), rows, leading.pop())
