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


def checked_temperature(temperature: float) -> float:
    if not temperature > 0:
        raise ValueError(f"a temperature is above 0, got {temperature}")
    return float(temperature)


def weights_by_size(sizes: Sequence[int], temperature: float) -> list[float]:
    largest = max(sizes)
    if not largest:
        return [1.0] * len(sizes)  # Each source then says that it has nothing to sample.
    return [(size / largest) ** (1 / checked_temperature(temperature)) if size else 0.0 for size in sizes]


class MixtureSampler(Sampler):
    """Takes a fixed share of each sample from each source of a CombinedBatch, or of any view of one.

    `source` has the number of each row's source. A ReplayBuffer among the sources samples in its own way; the others
    uniformly, or by their entry in `samplers`. Where only some sources give `weight` or `discount`, the rows of the
    others get 1 and gamma. `weights` may be set between samples.

    Without `weights`, a source's share is in proportion to `len(source) ** (1 / temperature)`. So 1 makes all rows
    equally likely, and a higher temperature moves towards equal shares.
    """

    extra_keys = ("source",)
    draws_single_steps = False

    temperature = 1.0  # As in what release 0.1 pickled.

    def __init__(
        self,
        weights: Sequence[float] | None = None,
        samplers: Sequence[Sampler | None] | None = None,
        temperature: float = 1.0,
    ) -> None:
        if weights is not None and temperature != 1:
            raise ValueError("a temperature turns sizes into weights; pass either it or weights")
        self.weights = None if weights is None else checked_weights(weights)
        self.temperature = checked_temperature(temperature)
        self.samplers = [None] * len(self.weights or ()) if samplers is None else list(samplers)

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
