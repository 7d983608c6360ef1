"""A sampler that favours new steps."""

import math

import numpy as np

from ._base import Sampler, State, call_users_draw, overrides_draw
from ._draw import Draw, NothingToSample
from ._settings import Checked
from ._timeline import Timeline, allowed_ids

_TRIES = 4


def _positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} is a number of steps above 0, got {value}")
    return float(value)


class RecencySampler(Sampler):
    """Draws recent steps more often: each in proportion to `0.5 ** (age / half_life)`.

    Args:
        half_life: The age at which a step is half as likely as the newest. A step's age counts the later steps of all
            envs.

    Raises:
        ValueError: If `half_life` is not above 0.

    Examples:
        >>> sampling = ud.Sampling(ud.from_arrays({"n": np.arange(1000)}), ud.RecencySampler(5), seed=0)
        >>> bool(sampling.sample(32)["n"].min() > 900)
        True
    """

    half_life = Checked(_positive)

    def __init__(self, half_life: float = 10_000) -> None:
        self.half_life = half_life

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        if overrides_draw(self):
            return call_users_draw(self, self._choose, timeline, count, rng)
        return self._choose(timeline, count, rng)

    def _choose(self, timeline: Timeline, count: int, rng: np.random.Generator) -> Draw:
        there = timeline.ids
        decay = math.log(2) / self.half_life
        found = np.zeros(0, np.int64)
        for attempt in range(_TRIES):
            ages = -np.log1p(rng.random(count * 4**attempt) * math.expm1(-decay * len(there))) / decay
            ids = there.stop - 1 - np.minimum(ages.astype(np.int64), len(there) - 1)
            found = np.append(found, ids if timeline.condition is None else ids[timeline.condition(ids)[0]])
            if len(found) >= count:
                return Draw(found[:count])
        # Hardly any recent step is allowed, as when the newest are too near the end to begin a slice.
        allowed = allowed_ids(timeline)
        if not len(allowed):
            raise NothingToSample
        masses = np.exp(decay * (allowed - allowed[-1]))
        return Draw(rng.choice(allowed, count, p=masses / masses.sum()))
