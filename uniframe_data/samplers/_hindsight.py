"""Hindsight relabelling: a step is given a goal that its episode really reached."""

from collections.abc import Callable
from functools import partial

import numpy as np

from uniframe_interface.arrays import Array, Host, KeyPath, Leaves, path_text
from uniframe_interface.backends import to_host

from ..common import Rows
from ._base import Sampler, State
from ._draw import Draw
from ._settings import Checked
from ._timeline import WHOLE_EPISODE, Timeline
from ._wrapper import PrioritySettingsOfBase, WrapperSampler

_REWARD = ("reward",)


def _strategy(name: str, value: str) -> str:
    if value not in ("future", "final", "episode"):
        raise ValueError(f"the {name} is 'future', 'final' or 'episode', got {value!r}")
    return value


def _probability(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"the {name} is from 0 to 1, got {value}")
    return value


class HindsightSampler(PrioritySettingsOfBase, WrapperSampler):
    """With `probability`, replaces `obs[desired]` and `next_obs[desired]` by a `next_obs[achieved]` of the episode.

    `strategy` takes that from this step or a later one ("future"), from the last ("final"), or from any ("episode").
    `reward(achieved, desired)` gets numpy rows and gives their new rewards. `base` draws the steps. If it draws slices
    or episodes, each gets one goal, which is chosen as for its last step.
    """

    draws_single_steps = False

    strategy = Checked(_strategy)
    probability = Checked(_probability)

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
        self.reward = reward
        self.strategy = strategy
        self.probability = probability
        self.achieved = achieved
        self.desired = desired
        super().__init__(base)

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        self._goal_paths(timeline)
        draw = self.draw_from_base(timeline, state, count, rng)
        if draw.relabel is not None:
            raise TypeError(f"the base of a {type(self).__name__} must not relabel steps itself, as {self.base!r} does")
        if "is_first" in draw.extras:
            raise TypeError("slices that cross episodes cannot share one goal; use cross_episodes=False")
        sequences = draw.ids.reshape(len(draw.ids), -1)
        chosen = np.flatnonzero(rng.random(len(sequences)) < self.probability)
        goal_ids = self._draw_goals(timeline, sequences[chosen, -1], rng)
        length = sequences.shape[1]
        if length > 1:
            chosen = (chosen[:, None] * length + np.arange(length)).reshape(-1)
            goal_ids = goal_ids.repeat(length)
        draw.relabel = partial(self._relabel, timeline, chosen, goal_ids)
        return draw

    def _goal_paths(self, timeline: Timeline) -> list[KeyPath]:
        """The achieved goal, and the two desired ones."""
        paths: list[KeyPath] = [("next_obs", self.achieved), ("obs", self.desired), ("next_obs", self.desired)]
        leaves = timeline.space.leaves
        lacking = [path_text(path) for path in (*paths, _REWARD) if path not in leaves]
        if lacking:
            raise KeyError(f"hindsight needs the keys {lacking}; there are {list(map(path_text, leaves))}")
        return paths

    def _draw_goals(self, timeline: Timeline, ids: Rows, rng: np.random.Generator) -> Rows:
        """For each step, the one whose achieved goal it is given."""
        latest = timeline.ahead(ids, WHOLE_EPISODE)[0]
        if self.strategy == "final":
            offsets = rng.integers(latest, latest + 1)
        elif self.strategy == "future":
            offsets = rng.integers(0, latest + 1)
        else:
            offsets = rng.integers(-timeline.behind(ids), latest + 1)
        return timeline.shift(ids, offsets[:, None]).reshape(-1)

    def _relabel(self, timeline: Timeline, chosen: Rows, goal_ids: Rows, leaves: Leaves, summed: Rows) -> Array:
        achieved, *desired = self._goal_paths(timeline)
        is_stacked = timeline.frame_stack > 1

        def reached(ids: Rows) -> Host:
            values = to_host(timeline.read_leaves({achieved: ids})[achieved])
            return values[:, -1] if is_stacked else values

        rewards = np.array(to_host(timeline.read_leaves({_REWARD: summed.reshape(-1)})[_REWARD]))
        rewards = rewards.reshape(*summed.shape, *rewards.shape[1:])
        if len(chosen):
            goals = reached(goal_ids)
            for path in desired:
                leaves[path] = np.array(to_host(leaves[path]))
                leaves[path][chosen] = goals[:, None] if is_stacked else goals
            new = to_host(self.reward(reached(summed[chosen].reshape(-1)), goals.repeat(summed.shape[1], 0)))
            if new.size != rewards[chosen].size:
                raise ValueError(f"the reward function gave the shape {new.shape} for {summed[chosen].size} rows")
            space = timeline.space.leaves[_REWARD]
            try:
                new = space.check_rows(new.reshape(-1, *space.shape), (summed[chosen].size,))
            except ValueError as error:
                raise ValueError(f"the new reward {error}") from None
            rewards[chosen] = new.reshape(rewards[chosen].shape)
        return rewards.reshape(summed.size, *rewards.shape[2:])
