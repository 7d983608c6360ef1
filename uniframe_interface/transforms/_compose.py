"""Transforms in sequence."""

import itertools
from collections.abc import Collection, Iterable
from functools import partial
from typing import Self, cast

from ..arrays import KeyPath, Tree, match_leaves
from ..spaces import Space
from ._axes import leading_shape
from ._base import Inverse, Keys, On, Sources, Transform, is_built_in
from ._chance import as_one_chain
from ._following import leader_of
from ._routed import RoutedTransform, space_of
from ._steps import finished

__all__ = ["Chain", "Inverse", "On"]  # Pickles of release 0.1 look for all three in this module.


def _routed_part(step: Transform) -> RoutedTransform | None:
    """The built-in transform that a step follows leaf by leaf."""
    inner = step.transform if type(step) is On else step
    return inner if isinstance(inner, RoutedTransform) and is_built_in(inner) else None


def _has_one_leading_axis(rows: Tree, space: Space) -> bool:
    return all(len(leading_shape(values, space.leaves[path])) == 1 for path, values in space.split(rows).items())


def _apply_together(steps: Iterable[Transform], rows: Tree, space: Space) -> tuple[Tree, Space]:
    """Pictures are worked on only at the end, when neighbouring steps can share a pass."""
    leaves = space.split(rows)
    for step in steps:
        transform = cast(RoutedTransform, _routed_part(step))
        routes = transform.leaf_routes(space, step.keys_in(space) if type(step) is On else None)
        leaves = transform._follow_lazily(routes, leaves)  # noqa: SLF001 (It is not for users.)
        space = space_of(routes, space)
    return space.assemble({path: finished(values) for path, values in leaves.items()}), space


class Chain(Transform):
    """Transforms, one after another. Neighbouring built-in steps go over uint8 colour pictures in one pass.

    Args:
        transforms: The steps, in order. `step.on(*keys)` limits a step to some keys.

    Raises:
        TypeError: If a step is no Transform.

    Examples:
        >>> chain = ui.Chain([ui.Resize(64), ui.Rescale().on("camera"), ui.ChannelsFirst()])
        >>> ud.open_dataset("demo").map(chain)[0]["camera"].shape
        (3, 64, 64)
    """

    def __init__(self, transforms: Iterable[Transform]) -> None:
        self.transforms = list(transforms)
        if not all(isinstance(step, Transform) for step in self.transforms):
            raise TypeError(f"a chain is a list of Transforms, got {self.transforms!r:.80}; map() takes a function")

    def steps_to_apply(self) -> list[Transform]:
        """Where one step names next_obs alone, no other step lets it follow obs."""
        if not self.sets_followers_apart():
            return self.transforms
        return [step.without_followers() for step in self.transforms]

    def _spaces(self, space: Space) -> list[Space]:
        spaces = [space]
        for step in self.steps_to_apply():
            spaces.append(step.output_space(spaces[-1]))
        return spaces

    def output_space(self, space: Space) -> Space:
        return self._spaces(space)[-1]

    def apply(self, rows: Tree, space: Space) -> Tree:
        return as_one_chain(partial(self._apply_steps, rows, space))

    def _apply_steps(self, rows: Tree, space: Space) -> Tree:
        for is_routed, steps in itertools.groupby(self.steps_to_apply(), lambda step: _routed_part(step) is not None):
            if is_routed and _has_one_leading_axis(rows, space):
                rows, space = _apply_together(steps, rows, space)
                continue
            for step in steps:
                rows, space = step.apply(rows, space), step.output_space(space)
        return rows

    def invert(self, rows: Tree, space: Space) -> Tree:
        for step, before in reversed(list(zip(self.steps_to_apply(), self._spaces(space), strict=False))):
            rows = step.invert(rows, before)
        return rows

    def supports_inverse(self) -> bool:
        return all(step.supports_inverse() for step in self.transforms)

    def check_inverse_without_space(self) -> None:
        for step in self.transforms:
            step.check_inverse_without_space()

    def train(self, mode: bool = True) -> Self:
        for step in self.transforms:
            step.train(mode)
        return self

    def leaves_treated_alone(self, space: Space, keys: Keys) -> list[KeyPath] | None:
        space = space.with_only(match_leaves(space.leaves, keys))
        treated = []
        for step in self.steps_to_apply():
            of_step = step.leaves_treated_alone(space, None)
            if of_step is None:
                return None
            treated += of_step
            space = step.output_space(space)
        return treated

    def has_followers_in(self, space: Space) -> bool:
        if not any(map(leader_of, space.leaves)):
            return False
        steps = zip(self.steps_to_apply(), self._spaces(space), strict=False)
        return any(step.has_followers_in(before) for step, before in steps)

    def sets_followers_apart(self) -> bool:
        return any(step.sets_followers_apart() for step in self.transforms)

    def without_followers(self) -> Transform:
        return Chain(step.without_followers() for step in self.transforms)

    def sources_of_leaves(self, space: Space) -> Sources:
        sources = {path: {path} for path in space.leaves}
        for step, before in zip(self.steps_to_apply(), self._spaces(space), strict=False):
            of_step = step.sources_of_leaves(before)
            sources = {path: set().union(*(sources[used] for used in of_step[path])) for path in of_step}
        return sources

    def restricted_to(self, space: Space, paths: Collection[KeyPath], adds_keys: bool) -> Transform | None:
        parts = []
        for step, before in zip(self.steps_to_apply(), self._spaces(space), strict=False):
            part = step.restricted_to(before, paths, adds_keys)
            if part is not None:
                parts.append(part)
                paths = part.output_space(before.with_only(paths)).leaves
        return Chain(parts) if parts else None
