"""Samplers of consecutive steps."""

import operator
import warnings
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..common import Rows
from ._base import Draw, NothingToSample, Sampler, State, Wrapper, all_accepted
from ._steps import Steps
from ._uniform import UniformSampler, uniform

WHOLE_EPISODE = 1 << 60


def _check_length(length: int) -> int:
    if operator.index(length) < 1:
        raise ValueError(f"a length is 1 or more, got {length}")
    return int(length)


class SliceSampler(Wrapper):
    """Slices of `length` consecutive steps of one episode, as a second axis. `base` draws their first steps.

    With `cross_episodes`, a slice runs on through one env's stream, and `is_first` marks where an episode begins.
    """

    _draws_single_steps = False

    def __init__(self, length: int, cross_episodes: bool = False, base: Sampler | None = None) -> None:
        self.length, self.cross_episodes = _check_length(length), bool(cross_episodes)
        self.base = base or UniformSampler()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "length":
            value = _check_length(value)
        super().__setattr__(name, value)

    @property
    def _added_keys(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.base._added_keys, "is_first") if self.cross_episodes else self.base._added_keys

    def _fits(self, steps: Steps, ids: Rows) -> tuple[Host, Host]:
        ahead, may_grow = steps.ahead(ids, self.length - 1, self.cross_episodes)
        return ahead == self.length - 1, may_grow

    def _has_enough(self, steps: Steps, state: State, count: int) -> bool:
        return len(all_accepted(steps, lambda ids: self._fits(steps, ids), 1)) > 0

    def _draw(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        is_uniform = type(self.base) is UniformSampler
        ids = steps.uniform_slices(count, self.length, self.cross_episodes, rng) if is_uniform else None
        draw = self._draw_by_base(steps, state, count, rng) if ids is None else Draw(ids)
        if self.cross_episodes:
            draw.extras["is_first"] = steps.is_first(draw.ids.reshape(-1)).reshape(draw.ids.shape)
        elif steps.ids.stop >= state.get("next_look", 0):
            self._warn_of_short_episodes(steps, state)
        return draw

    def _warn_of_short_episodes(self, steps: Steps, state: State) -> None:
        """Warns once. It looks again only when an eighth of the steps are new, so that sampling stays quick."""
        there = steps.ids
        state["next_look"] = there.stop + 1 + len(there) // 8
        if not steps.batch._live:
            lengths = steps.batch.episodes.lengths
            short = lengths[(lengths > 0) & (lengths < self.length)]
        elif steps.has_lasting_ids:
            unseen = np.arange(max(state.get("looked_up_to", 0), there.start), there.stop)
            firsts = unseen[steps.is_first(unseen)]
            ahead, is_open = steps.ahead(firsts, self.length - 1)
            is_short = ahead < self.length - 1
            short = ahead[is_short & ~is_open] + 1
            state["looked_up_to"] = int(firsts[is_short & is_open].min(initial=there.stop))
        else:
            return  # A view that moves a buffer's rows does not tell an ended episode from an open one.
        if len(short):
            state["next_look"] = WHOLE_EPISODE
            warnings.warn(
                f"{len(short)} episodes, of {short.min()} to {short.max()} steps, are too short for a slice of "
                f"{self.length}, and are never drawn; use a shorter length, or cross_episodes=True",
                stacklevel=2,
            )

    def _check_no_start_is_lost(self, state: State) -> None:
        """A prioritized base has dropped the priorities of the steps that could not begin the slices drawn so far."""
        if "weight" not in self.base._added_keys:
            return
        length, crosses = state.get("slices", (self.length, self.cross_episodes))
        if self.length < length or self.cross_episodes > crosses:
            raise ValueError(
                f"prioritized slices were drawn with length={length} and cross_episodes={crosses}, so steps that could "
                "not begin one have no priority; to change these, give the buffer a new sampler"
            )
        state["slices"] = [self.length, self.cross_episodes]

    def _draw_by_base(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        self._check_no_start_is_lost(state)
        try:
            draw = self.base._draw_among(steps, state, count, rng, lambda ids: self._fits(steps, ids))
        except NothingToSample:
            holder = "stream" if self.cross_episodes else "episode"
            raise NothingToSample(f"no {holder} is long enough for a slice of {self.length} steps") from None
        draw.ids = steps.shift(draw.ids, np.arange(self.length)[None])
        return draw


class EpisodeSampler(Sampler):
    """Whole episodes, each equally likely, as a second axis: those that have ended, and have lost no step.

    They are padded with zeros to the longest in the sample, or to `length`, and `is_pad` marks the padding.
    """

    _added_keys = ("is_pad",)
    _draws_single_steps = False

    def __init__(self, length: int | None = None) -> None:
        self.length = length

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "length" and value is not None:
            value = _check_length(value)
        super().__setattr__(name, value)

    def _whole(self, steps: Steps, state: State) -> Rows:
        """The first step of each whole episode. Only what was added since the last call is looked at."""
        there = steps.ids
        if not steps.batch._live or not steps.has_lasting_ids:
            episodes = steps.batch.episodes
            return episodes.starts[episodes.lengths > 0]
        none = np.zeros(0, np.int64)
        added = np.arange(max(state.get("stop", 0), there.start), there.stop)
        begun = np.concatenate([state.get("open", none), added[steps.is_first(added)]])
        begun = begun[begun >= there.start]
        is_open, whole = steps.ahead(begun, WHOLE_EPISODE)[1], state.get("whole", none)
        if not is_open.all():
            whole = np.sort(np.concatenate([whole, begun[~is_open]]), kind="stable")
        state.update(stop=there.stop, open=begun[is_open], whole=whole[whole.searchsorted(there.start) :])
        return state["whole"]

    def _has_enough(self, steps: Steps, state: State, count: int) -> bool:
        return len(self._whole(steps, state)) > 0

    def _draw(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        if not len(whole := self._whole(steps, state)):
            raise NothingToSample("there is no whole episode to sample: none has ended without losing a step")
        firsts = whole[uniform(range(len(whole)), count, rng)]
        ahead = steps.ahead(firsts, WHOLE_EPISODE)[0][:, None]
        if self.length is not None and ahead.max() >= self.length:
            raise ValueError(f"an episode of {ahead.max() + 1} steps does not fit length={self.length}")
        offsets = np.arange(self.length or ahead.max() + 1)
        return Draw(steps.shift(firsts, np.minimum(offsets, ahead)), {"is_pad": offsets > ahead}, offsets > ahead)
