"""Puts off the transforms of pictures, so that neighbouring ones share a pass, or run after the move to a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, Host, as_dtype
from ..backends import backend_of
from ._picture_pass import ForEach, PicturePass


def _in_turn(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    for item in items:
        function(item)


@dataclass(frozen=True)
class PictureStep:
    """The `compute` of a Route that can be part of a PicturePass. `join(draws, a_pass)` says whether it now is."""

    alone: Callable[[Host, Array], Array]
    join: Callable[[Host, PicturePass], bool] | None

    def __call__(self, draws: Host, values: Array) -> Array:
        return PendingPictures(values).then(self, draws).finish()


def _reshaped(shape: tuple[int, ...], draws: Host, values: Array) -> Array:
    return values.reshape(shape)


def _suits_a_pass(values: Array) -> bool:
    is_rgb = as_dtype(values.dtype) == np.uint8 and values.ndim > 3 and values.shape[-1] == 3 and 0 not in values.shape
    return is_rgb and backend_of(values).is_on_host(values)


@dataclass(frozen=True)
class PendingPictures:
    """Pictures, and the steps that are still to be done to them, each with its draws."""

    values: Array
    steps: tuple[tuple[PictureStep, Host], ...] = ()

    def then(self, step: PictureStep, draws: Host) -> "PendingPictures":
        return replace(self, steps=(*self.steps, (step, draws)))

    def reshape(self, shape: tuple[int, ...]) -> "PendingPictures":
        return self.then(PictureStep(partial(_reshaped, shape), None), np.empty(0))

    def finish(self, for_each: ForEach = _in_turn) -> Array:
        values = self.values
        steps = self.steps
        while steps:
            values, done = _do_first(values, steps, for_each)
            steps = steps[done:]
        return values


def _do_first(values: Array, steps: Sequence[tuple[PictureStep, Host]], for_each: ForEach) -> tuple[Array, int]:
    """The result of as many of the first steps as fit in one pass, and their number."""
    if _suits_a_pass(values):
        backend = backend_of(values)
        one_pass = PicturePass(backend.to_numpy(values))
        joined = 0
        for step, draws in steps:
            if step.join is None or not step.join(draws, one_pass):
                break
            joined += 1
        if joined > 1 or one_pass.is_worth_it_alone:
            return backend.from_numpy(one_pass.run(for_each)), joined
    step, draws = steps[0]
    return step.alone(draws, values), 1


def pending(values: Array | PendingPictures) -> PendingPictures:
    return values if isinstance(values, PendingPictures) else PendingPictures(values)


def finished(values: Array | PendingPictures, for_each: ForEach = _in_turn) -> Array:
    return values.finish(for_each) if isinstance(values, PendingPictures) else values
