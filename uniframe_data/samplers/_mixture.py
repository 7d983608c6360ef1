"""A fixed ratio of rows from each of several sources."""

import itertools
import math
import warnings
from collections.abc import Sequence

import numpy as np

from uniframe_interface.arrays import Host

from ..common import Rows
from ._base import Sampler, State, draw_with, give_priorities
from ._draw import Draw, take_rows
from ._timeline import Timeline
from ._wrapper import layers_of, takes_priorities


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


def share_out(weights: Sequence[float], count: int, rng: np.random.Generator) -> list[int]:
    """A share that is no whole number of rows is rounded up or down at random, so it is right on average."""
    shift = rng.random() * (1 - 1e-9)
    ends = list(itertools.accumulate(weights, initial=0.0))
    bounds = [math.floor(round(end / ends[-1] * count, 9) + shift) for end in ends]
    return [stop - start for start, stop in itertools.pairwise(bounds)]


class MixtureSampler(Sampler):
    """Takes a fixed share of each sample from each source of a CombinedBatch, or of any view of one.

    The sample's `source` has the number of each row's source. Where only some sources give `weight` or `discount`, the
    rows of the others get 1 and gamma. On one buffer or dataset, each of `samplers` draws its share from all the steps,
    and `source` is the number of that sampler.

    Args:
        weights: The share of each source. They may be set between samples. Without them, a source's share is in
            proportion to `len(source) ** (1 / temperature)`.
        samplers: A sampler for each source. Without one, a ReplayBuffer samples in its own way, and any other source
            uniformly. If the Sampling has an `n_step`, a buffer is drawn from uniformly too; to keep the buffer's own
            sampler, set `n_step` on the buffer instead.
        temperature: At 1, all rows are equally likely. A higher temperature moves towards equal shares.

    Raises:
        ValueError: If a weight is negative, all are 0, or both weights and a temperature are given.

    Examples:
        >>> small, large = ud.from_arrays({"n": np.arange(10)}), ud.from_arrays({"n": np.arange(1000)})
        >>> mixture = ud.Sampling(ud.CombinedBatch([small, large]), ud.MixtureSampler([0.75, 0.25]))
        >>> np.bincount(mixture.sample(8)["source"]).tolist()
        [6, 2]
    """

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

    @property
    def has_own_samplers(self) -> bool:
        """Whether it can draw from one Batch: it has a weight and a sampler for each share."""
        return self.weights is not None and len(self.samplers) == len(self.weights) == len(self.mixed_samplers)

    @property
    def mixed_samplers(self) -> list[Sampler]:
        return [sampler for sampler in self.samplers if sampler is not None]

    def _layers(self) -> list[Sampler]:
        return [layer for sampler in self.mixed_samplers for layer in layers_of(sampler)]

    @property
    def extra_keys(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(["source", *(name for layer in self._layers() for name in layer.extra_keys)]))

    @property
    def draws_single_steps(self) -> bool:  # type: ignore[override]
        return self.has_own_samplers and all(layer.draws_single_steps for layer in self._layers())

    @property
    def keeps_state(self) -> bool:  # type: ignore[override]
        return any(layer.keeps_state for layer in self._layers())

    def _parts(self, state: State) -> list[tuple[Sampler, State, float]]:
        if self.weights is None or not self.has_own_samplers:
            advice = "put the sampler that wraps it in its samplers= instead, or give it weights and samplers"
            raise TypeError(f"a MixtureSampler of sources cannot be a base; {advice}")
        states = state.setdefault("parts", [{} for _ in self.samplers])
        return list(zip(self.mixed_samplers, states, checked_weights(self.weights), strict=True))

    def can_draw_from(self, timeline: Timeline, state: State, count: int) -> bool:
        return all(sampler.can_draw_from(timeline, own, count) for sampler, own, weight in self._parts(state) if weight)

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        parts = self._parts(state)
        shares = share_out([weight for _, _, weight in parts], count, rng)
        draws = []
        for number, ((sampler, own, _), share) in enumerate(zip(parts, shares, strict=True)):
            if share:
                draw = draw_with(sampler, timeline, own, share, rng)
                ones = {"weight": np.ones(share, np.float32)} if "weight" in self.extra_keys else {}
                draw.extras = ones | draw.extras | {"source": np.full(share, number)}
                draws.append(draw)
        return take_rows(draws, rng.permutation(count), "each sampler of a MixtureSampler")

    def apply_priorities(self, timeline: Timeline, state: State, ids: Rows, errors: Host) -> None:
        """Each prioritized sampler learns the errors of all the rows, whichever drew them."""
        parts = [part for part in self._parts(state) if takes_priorities(part[0])]
        if not parts:
            super().apply_priorities(timeline, state, ids, errors)
        for sampler, own, _ in parts:
            give_priorities(sampler, timeline, own, ids, errors)

    def restore_state(self, timeline: Timeline, state: State, saved: State) -> None:
        for (sampler, own, _), saved_part in zip(self._parts(state), saved.get("parts", ()), strict=False):
            sampler.restore_state(timeline, own, saved_part)
