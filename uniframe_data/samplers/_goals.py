"""Goals for goal-conditioned learning, which are observations of other steps."""

import math

import numpy as np

from ._base import Sampler, State
from ._draw import Draw
from ._settings import Checked, probability
from ._timeline import WHOLE_EPISODE, Timeline
from ._uniform import uniform
from ._wrapper import PrioritySettingsOfBase, WrapperSampler


class GoalSampler(PrioritySettingsOfBase, WrapperSampler):
    """Adds a goal to each step, for offline goal-conditioned learning.

    The sample gets `goal`, which is the observation of some step, and `goal_steps`, which says how far ahead that step
    is, or is -1 if it was chosen at random.

    Args:
        gamma: A later goal is k >= 1 steps ahead in proportion to `gamma ** k`. If k reaches beyond the episode, the
            goal is the episode's last step.
        current: The probability that the goal is the step itself.
        future: The probability that it is a later step of the episode.
        random: The probability that it is any step at all.
        obs: The key that goals are taken from, if it is not the observation.
        base: The sampler that draws the steps. By default, they are drawn uniformly.

    Raises:
        ValueError: If the three probabilities do not add up to 1.

    Examples:
        >>> sampler = ud.GoalSampler(current=0, future=1, random=0)
        >>> rows = ud.Sampling(ud.from_arrays({"obs": np.arange(50)}), sampler).sample(8)
        >>> bool((rows["goal"] == rows["obs"] + rows["goal_steps"]).all())
        True
    """

    extra_keys = ("goal", "goal_steps")
    draws_single_steps = False

    gamma = Checked(probability)
    current = Checked(probability)
    future = Checked(probability)
    random = Checked(probability)

    def __init__(
        self,
        gamma: float = 0.99,
        current: float = 0.2,
        future: float = 0.5,
        random: float = 0.3,
        *,
        obs: str | None = None,
        base: Sampler | None = None,
    ) -> None:
        self.gamma = gamma
        self.current = current
        self.future = future
        self.random = random
        self.obs = obs
        self._check()
        super().__init__(base)

    def _check(self) -> None:
        if not math.isclose(self.current + self.future + self.random, 1, abs_tol=1e-6) or self.gamma == 1:
            shares = self.current, self.future, self.random
            raise ValueError(
                f"current, future and random add up to 1, and gamma is below 1; got {shares}, {self.gamma}"
            )

    def _key(self, timeline: Timeline) -> str:
        names = list(dict.fromkeys(path[0] for path in timeline.space.leaves))
        wanted = [self.obs] if self.obs else [timeline.names.obs, "observation", "observations"]
        key = next((name for name in wanted if name in names), None)
        if key is None:
            raise KeyError(f"a goal is taken from the key {wanted[0]!r}, but there are {names}; name one with obs=")
        return key

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        self._check()
        key = self._key(timeline)
        draw = self.draw_from_base(timeline, state, count, rng)
        ids = draw.ids.reshape(-1)
        kinds = rng.random(len(ids))
        ahead = np.minimum(rng.geometric(1 - self.gamma, len(ids)), timeline.ahead(ids, WHOLE_EPISODE)[0])
        steps = np.where(kinds < self.current, 0, ahead)
        is_random = kinds >= 1 - self.random
        goals = np.where(is_random, uniform(timeline.ids, len(ids), rng), timeline.shift(ids, steps[:, None])[:, 0])
        draw.extras["goal_steps"] = np.where(is_random, -1, steps).reshape(draw.ids.shape)
        draw.lookups = {**draw.lookups, "goal": (key, goals)}
        return draw
