"""Hindsight relabelling: a step is given a goal that its episode really reached."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from uniframe_interface.arrays import Array, Host, KeyPath, Leaves, path_text
from uniframe_interface.backends import to_host

from ..common import Rows
from ._base import Sampler, State
from ._draw import Draw
from ._settings import Checked, probability
from ._timeline import WHOLE_EPISODE, Timeline
from ._wrapper import PrioritySettingsOfBase, WrapperSampler


def _strategy(name: str, value: str) -> str:
    if value not in ("future", "final", "episode"):
        raise ValueError(f"the {name} is 'future', 'final' or 'episode', got {value!r}")
    return value


class HindsightSampler(PrioritySettingsOfBase, WrapperSampler):
    """Hindsight experience replay: it replaces the goal of a step by one that the episode really reached.

    It changes `obs[desired]` and `next_obs[desired]` to a `next_obs[achieved]` of the same episode, and the reward to
    match.

    Args:
        reward: A function `reward(achieved, desired)` that gets numpy rows, and gives their new rewards.
        strategy: Where the new goal comes from: this step or a later one ("future"), the last step ("final"), or any
            step ("episode").
        probability: The share of the steps that get a new goal.
        achieved: The key of the goal that was reached, within the observation.
        desired: The key of the goal that was asked for, within the observation.
        base: The sampler that draws the steps. If it draws slices or episodes, each gets one goal, which is chosen as
            for its last step.
        flags: A function like `reward` for each key that depends on the goal, such as `terminated`. An n-step sum stops
            where the new `terminated` is true. A step that was terminated only under its old goal becomes truncated.

    Raises:
        ValueError: If the strategy is unknown, or the probability is not from 0 to 1.

    Examples:
        >>> sampler = ud.HindsightSampler(lambda achieved, desired: 1.0 * (achieved == desired), "final", 1)
        >>> buffer = ud.ReplayBuffer(100, sampler=sampler)
        >>> obs = [{"achieved_goal": place, "desired_goal": 9} for place in range(4)]
        >>> for step in range(3):
        ...     buffer.add(obs=obs[step], next_obs=obs[step + 1], reward=0.0, truncated=step == 2)
        >>> buffer.sample(2)["obs"]["desired_goal"].tolist()
        [3, 3]
    """

    draws_single_steps = False

    strategy = Checked(_strategy)
    probability = Checked(probability)
    flags: Mapping[str, Callable[[Host, Host], Host]] | None = None

    def __init__(
        self,
        reward: Callable[[Host, Host], Host],
        strategy: str = "future",
        probability: float = 0.8,
        *,
        achieved: str = "achieved_goal",
        desired: str = "desired_goal",
        base: Sampler | None = None,
        flags: Mapping[str, Callable[[Host, Host], Host]] | None = None,
    ) -> None:
        self.reward = reward
        self.strategy = strategy
        self.probability = probability
        self.achieved = achieved
        self.desired = desired
        self.flags = flags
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
        if timeline.names.terminated in (self.flags or ()) and len(chosen):
            draw.ends = partial(self._ends, timeline, chosen, goal_ids)
        return draw

    def _goal_paths(self, timeline: Timeline) -> list[KeyPath]:
        """The achieved goal, and the two desired ones."""
        names = timeline.names
        paths: list[KeyPath] = [
            (names.next_obs, self.achieved),
            (names.obs, self.desired),
            (names.next_obs, self.desired),
        ]
        leaves = timeline.space.leaves
        needed = [*paths, *((name,) for name in (names.reward, *(self.flags or ())))]
        lacking = [path_text(path) for path in needed if path not in leaves]
        if lacking:
            raise KeyError(f"hindsight needs the keys {lacking}; there are {list(map(path_text, leaves))}")
        return paths

    def _draw_goals(self, timeline: Timeline, ids: Rows, rng: np.random.Generator) -> Rows:
        """For each step, the one whose achieved goal it is given."""
        latest = timeline.ahead(ids, WHOLE_EPISODE)[0]
        if self.strategy == "final":
            offsets = latest
        elif self.strategy == "future":
            offsets = rng.integers(0, latest + 1)
        else:
            offsets = rng.integers(-timeline.behind(ids), latest + 1)
        return timeline.shift(ids, offsets[:, None]).reshape(-1)

    def _reached(self, timeline: Timeline, ids: Rows) -> Host:
        achieved = self._goal_paths(timeline)[0]
        values = to_host(timeline.read_leaves({achieved: ids})[achieved])
        return values[:, -1] if timeline.frame_stack > 1 else values

    def _ends(self, timeline: Timeline, chosen: Rows, goal_ids: Rows, summed: Rows) -> Host:
        is_terminated = (self.flags or {})[timeline.names.terminated]
        goals = self._reached(timeline, goal_ids).repeat(summed.shape[1], 0)
        found = to_host(is_terminated(self._reached(timeline, summed[chosen].reshape(-1)), goals))
        is_end = np.zeros(summed.shape, bool)
        is_end[chosen] = found.reshape(*summed[chosen].shape, -1).any(2)
        return is_end

    def _relabel_flags(self, timeline: Timeline, chosen: Rows, goals: Host, leaves: Leaves, lasts: Rows) -> None:
        names = timeline.names
        for name, flag_of in (self.flags or {}).items():
            values = leaves[name,] = np.array(to_host(leaves[name,]))
            before = values[chosen]
            values[chosen] = to_host(flag_of(self._reached(timeline, lasts), goals)).reshape(before.shape)
            if name == names.terminated and (names.truncated,) in leaves:
                truncated = leaves[names.truncated,] = np.array(to_host(leaves[names.truncated,]))
                is_cut_off = np.logical_and(before, values[chosen] == 0).reshape(len(chosen), -1).any(1)
                truncated[chosen[is_cut_off]] = True

    def _relabel(self, timeline: Timeline, chosen: Rows, goal_ids: Rows, leaves: Leaves, summed: Rows) -> Array:
        _, *desired = self._goal_paths(timeline)
        is_stacked = timeline.frame_stack > 1
        reward = (timeline.names.reward,)
        reached = partial(self._reached, timeline)
        rewards = np.array(to_host(timeline.read_leaves({reward: summed.reshape(-1)})[reward]))
        rewards = rewards.reshape(*summed.shape, *rewards.shape[1:])
        if len(chosen):
            goals = reached(goal_ids)
            for path in desired:
                leaves[path] = np.array(to_host(leaves[path]))
                leaves[path][chosen] = goals[:, None] if is_stacked else goals
            self._relabel_flags(timeline, chosen, goals, leaves, summed[chosen, -1])
            new = to_host(self.reward(reached(summed[chosen].reshape(-1)), goals.repeat(summed.shape[1], 0)))
            if new.size != rewards[chosen].size:
                raise ValueError(f"the reward function gave the shape {new.shape} for {summed[chosen].size} rows")
            space = timeline.space.leaves[reward]
            try:
                new = space.check_rows(new.reshape(-1, *space.shape), (summed[chosen].size,))
            except ValueError as error:
                raise ValueError(f"the new reward {error}") from None
            rewards[chosen] = new.reshape(rewards[chosen].shape)
        return rewards.reshape(summed.size, *rewards.shape[2:])
