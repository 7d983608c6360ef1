"""A fixed ratio of rows from each of several sources."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from ._base import Sampler, State
from ._draw import Draw
from ._timeline import Timeline


def checked_weights(weights: Sequence[float]) -> list[float]:
    checked = [float(weight) for weight in weights]
    if not all(0 <= weight < math.inf for weight in checked) or not any(checked):
        raise ValueError(f"weights are finite, not negative, and not all 0; got {checked}")
    return checked


class MixtureSampler(Sampler):
    """Takes a fixed share of each sample from each source of a CombinedBatch, or of any view of one.

    `source` has the number of each row's source. A ReplayBuffer among the sources samples in its own way; the others
    uniformly, or by their entry in `samplers`. Where only some sources give `weight` or `discount`, the rows of the
    others get 1 and gamma. `weights` may be set between samples.
    """

    extra_keys = ("source",)
    draws_single_steps = False

    def __init__(self, weights: Sequence[float], samplers: Sequence[Sampler | None] | None = None) -> None:
        self.weights = checked_weights(weights)
        self.samplers = [None] * len(self.weights) if samplers is None else list(samplers)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in {"draw", "draw_from"} & vars(cls).keys():
            warnings.warn(
                f"{cls.__name__}.{name} will not be called, since each source of a mixture has ids of its own; "
                "pass a sampler of yours in samplers=",
                stacklevel=2,
            )

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        """Each source has a timeline of its own, so the samplers of the sources do the drawing."""
        raise TypeError("a MixtureSampler cannot be a base; put the sampler that wraps it in its samplers= instead")
