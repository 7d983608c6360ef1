"""Transforms made of other transforms."""

from collections.abc import Iterable
from functools import partial

from ..arrays import KeyPath, Pattern, Tree, describe_key, match_leaves, path_text, pattern_list
from ..spaces import Space, beside
from ._axes import as_batch_of_one, leading_shape, on_one_axis, only_row
from ._base import Transform
from ._chance import as_one_chain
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
        return as_one_chain(partial(self._apply_steps, rows, space))

    def _apply_steps(self, rows: Tree, space: Space) -> Tree:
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

    def _check_inverse_without_space(self) -> None:
        for step in self.transforms:
            step._check_inverse_without_space()


class On(Transform):
    """What `Transform.on` gives."""

    def __init__(self, transform: Transform, keys: Pattern | Iterable[Pattern]) -> None:
        self.transform, self.keys = transform, keys if isinstance(keys, str | tuple) else list(keys)

    def _parts(self, space: Space) -> tuple[Space, Space, Space]:
        """What the transform gets, what it gives, and the whole output."""
        given = space.with_only(match_leaves(space.leaves, pattern_list(space.leaves, self.keys)))
        made = self.transform.output_space(given)
        return given, made, beside(space, given, made)

    def output_space(self, space: Space) -> Space:
        if isinstance(self.transform, RoutedTransform):
            return space_of(self.transform._routes(space, self.keys), space)
        return self._parts(space)[2]

    def apply(self, rows: Tree, space: Space) -> Tree:
        if isinstance(self.transform, RoutedTransform):
            return self.transform._follow(self.transform._routes(space, self.keys), rows, space)
        (given, made, whole), leaves = self._parts(space), space.split(rows)
        return whole.assemble(leaves | made.split(self.transform.apply(given.assemble(leaves), given)))

    def invert(self, rows: Tree, space: Space) -> Tree:
        if isinstance(self.transform, LeafTransform):
            return self.transform._invert_of(rows, space, self.keys)
        given, made, whole = self._parts(space)
        leaves = whole.split(rows)
        return space.assemble(leaves | given.split(self.transform.invert(made.assemble(leaves), given)))

    @property
    def _can_invert(self) -> bool:
        return self.transform._can_invert

    def _check_inverse_without_space(self) -> None:
        self.transform._check_inverse_without_space()


class Inverse(Transform):
    """What `Transform.inverse` gives."""

    def __init__(self, transform: Transform, space: Space | None = None) -> None:
        if not transform._can_invert:
            raise TypeError(f"{type(transform).__name__} has no inverse")
        self.transform, self.space = transform, space

    def _original(self, space: Space) -> Space:
        if self.space is not None:
            return self.space
        self.transform._check_inverse_without_space()
        return space

    def _window_axes(self, original: Space, space: Space) -> dict[KeyPath, tuple[int, ...]]:
        """The axes that each leaf of `space` has before those of the transform's output, as a chunk of actions does."""
        made = self.transform.output_space(original).leaves
        advice = "; pass inverse() the original space" if self.space is None else ""
        if made.keys() != space.leaves.keys():
            wanted, given = ([path_text(path) for path in leaves] for leaves in (made, space.leaves))
            raise ValueError(f"the inverse takes rows with the keys {wanted}, not {given}{advice}")
        axes = {}
        for path, leaf in space.leaves.items():
            extra = len(leaf.shape) - len(made[path].shape)
            if extra < 0 or leaf.shape[extra:] != made[path].shape:
                raise ValueError(
                    f"the inverse takes {describe_key(path)} with the shape {made[path].shape} after any leading axes, "
                    f"not {leaf.shape}{advice}"
                )
            axes[path] = leaf.shape[:extra]
        return axes

    def output_space(self, space: Space) -> Space:
        original = self._original(space)
        axes = self._window_axes(original, space)
        distinct = set(axes.values())
        if len(distinct) <= 1:
            return original.batched(*distinct.pop()) if any(distinct) else original
        if axes.keys() != original.leaves.keys():
            raise ValueError("the keys have different leading axes, which the inverse cannot follow to other keys")
        return original.with_leaves({path: leaf.stacked(axes[path]) for path, leaf in original.leaves.items()})

    def apply(self, rows: Tree, space: Space) -> Tree:
        self.output_space(space)
        original = self._original(space)
        made = self.transform.output_space(original).leaves
        leading = {leading_shape(values, made[path]) for path, values in space.split(rows).items()}
        if leading == {()}:
            return only_row(self.transform.invert(as_batch_of_one(rows, space), original))
        if len(leading) != 1:
            return self.transform.invert(rows, original)
        return on_one_axis(lambda batch: self.transform.invert(batch, original), rows, leading.pop())

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self.transform.apply(rows, self._original(space))
