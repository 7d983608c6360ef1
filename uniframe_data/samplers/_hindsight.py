"""Hindsight relabelling: a step is given a goal that its episode really reached."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from uniframe_interface.arrays import Array, Host, KeyPath, Leaves, path_text
from uniframe_interface.backends import to_host

from ..common import Rows
from ._base import Draw, Sampler, State, Wrapper
from ._sequences import WHOLE_EPISODE
from ._steps import Steps
from ._uniform import UniformSampler


class HindsightSampler(Wrapper):
    """With `probability`, replaces `obs[desired]` and `next_obs[desired]` by a `next_obs[achieved]` of the episode.

    `strategy` takes that from this step or a later one ("future"), from the last ("final"), or from any ("episode").
    `reward(achieved, desired)` gets numpy rows and gives their new rewards. `base` draws the steps.
    """

    _draws_single_steps = False

    def __init__(
        self,
        reward: Callable[[Host, Host], Host],
        strategy: str = "future",
        probability: float = 0.8,
        *,
        achieved: str = "achieved_goal",
        desired: str = "desired_goal",
        base: Sampler | None = None,
    ) -> None:
        self.reward, self.strategy, self.probability = reward, strategy, probability
        self.achieved, self.desired = achieved, desired
        self.base = base or UniformSampler()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "strategy" and value not in ("future", "final", "episode"):
            raise ValueError(f"the strategy is 'future', 'final' or 'episode', got {value!r}")
        if name == "probability" and not 0 <= value <= 1:
            raise ValueError(f"the probability is from 0 to 1, got {value}")
        super().__setattr__(name, value)

    def _paths(self, steps: Steps) -> list[KeyPath]:
        paths: list[KeyPath] = [("next_obs", self.achieved), ("obs", self.desired), ("next_obs", self.desired)]
        if lacking := [path_text(path) for path in (*paths, ("reward",)) if path not in steps.batch.space.leaves]:
            raise KeyError(f"hindsight needs the keys {lacking}; there are {steps.batch.keys()}")
        return paths

    def _draw(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        self._paths(steps)
        draw = self.base._draw(steps, state, count, rng)
        chosen = np.flatnonzero(rng.random(count) < self.probability)
        ids = draw.ids[chosen]
        last = steps.ahead(ids, WHOLE_EPISODE)[0]
        first = last if self.strategy == "final" else 0 if self.strategy == "future" else -steps.behind(ids)
        goals = steps.shift(ids, rng.integers(first, last + 1)[:, None]).reshape(-1)
        draw.relabel = partial(self._relabel, steps, chosen, goals)
        return draw

    def _relabel(self, steps: Steps, chosen: Rows, goal_ids: Rows, leaves: Leaves, summed: Rows) -> Array:
        achieved, *desired = self._paths(steps)

        def reached(ids: Rows) -> Host:
            values = to_host(steps.read({achieved: ids})[achieved])
            return values[:, -1] if steps.frame_stack > 1 else values

        rewards = np.array(to_host(steps.read({("reward",): summed.reshape(-1)})["reward",]))
        rewards = rewards.reshape(*summed.shape, *rewards.shape[1:])
        if len(chosen):
            goals = reached(goal_ids)
            for path in desired:
                leaves[path] = np.array(to_host(leaves[path]))
                leaves[path][chosen] = goals[:, None] if steps.frame_stack > 1 else goals
            new = to_host(self.reward(reached(summed[chosen].reshape(-1)), goals.repeat(summed.shape[1], 0)))
            if new.size != rewards[chosen].size:
                raise ValueError(f"the reward function gave the shape {new.shape} for {summed[chosen].size} rows")
            space = steps.batch.space.leaves["reward",]
            try:
                new = space.check_rows(new.reshape(-1, *space.shape), (summed[chosen].size,))
            except ValueError as error:
                raise ValueError(f"the new reward {error}") from None
            rewards[chosen] = new.reshape(rewards[chosen].shape)
        return rewards.reshape(summed.size, *rewards.shape[2:])
