"""Samplers of consecutive steps."""

import functools
import warnings
from typing import Any

import numpy as np

from uniframe_interface.arrays import Array, Host
from uniframe_interface.backends import backend_of

from ..common import Rows, at_least, positive
from ._base import Sampler, State, call_users_draw, overrides_draw
from ._draw import Draw, NothingToSample, draw_until_allowed, first_ids
from ._prioritized import PrioritizedSampler
from ._settings import Checked
from ._timeline import WHOLE_EPISODE, Timeline, allowed_ids
from ._uniform import UniformSampler, uniform
from ._wrapper import PrioritySettingsOfBase, WrapperSampler, layers_of


def _length_or_none(name: str, length: int | None) -> int | None:
    return None if length is None else positive(name, length)


class SliceSampler(PrioritySettingsOfBase, WrapperSampler):
    """Draws slices of consecutive steps of one episode, as a second axis.

    Args:
        length: The number of steps in a slice.
        cross_episodes: Whether a slice may run on into the same env's next episode. The sample's `is_first` then marks
            where an episode begins.
        base: The sampler that draws the first step of each slice. By default, it is drawn uniformly.
        pad: Whether an episode that is too short is drawn too, from its oldest step. Zeros fill the slice up, and
            `is_pad` marks them.
        stride: A slice takes every `stride`-th step.
        burn_in: How many more steps a slice has at its front, to warm up a recurrent state.

    Raises:
        ValueError: If `length` or `stride` is below 1.
        TypeError: If `base` does not draw single steps.
        NothingToSample: When sampling, if no episode is long enough.

    Examples:
        >>> ud.Sampling(ud.from_arrays({"n": np.arange(5)}), ud.SliceSampler(3, stride=2)).sample(1)["n"].tolist()
        [[0, 2, 4]]
    """

    draws_single_steps = False

    length = Checked(positive)
    stride = Checked(positive)
    burn_in = Checked(functools.partial(at_least, 0))

    def __init__(
        self,
        length: int,
        cross_episodes: bool = False,
        base: Sampler | None = None,
        *,
        pad: bool = False,
        stride: int = 1,
        burn_in: int = 0,
    ) -> None:
        self.length = length
        self.cross_episodes = bool(cross_episodes)
        self.pad = bool(pad)
        self.stride = stride
        self.burn_in = burn_in
        super().__init__(base)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"pad": False, "stride": 1, "burn_in": 0} | state)  # The first release had none of these.

    @property
    def extra_keys(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("is_first",) * self.cross_episodes + ("is_pad",) * self.pad

    @property
    def reach(self) -> int:
        """How many steps after its first a slice ends."""
        return (self.burn_in + self.length - 1) * self.stride

    def check_base(self, base: Sampler) -> None:
        super().check_base(base)
        if not all(layer.draws_single_steps for layer in layers_of(base)):
            raise TypeError(
                f"the base of a {type(self).__name__} is a sampler of single steps, not {base!r}; "
                "to relabel or mix slices, give the SliceSampler to the HindsightSampler or the MixtureSampler"
            )

    def can_draw_from(self, timeline: Timeline, state: State, count: int) -> bool:
        starts = self._possible_starts(timeline)
        return len(allowed_ids(starts, 1)) > 0 and super().can_draw_from(starts, state, 1)

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        return self.draw_slices(timeline, state, count, rng, may_use_device=False)

    def draw_slices(
        self, timeline: Timeline, state: State, count: int, rng: np.random.Generator, may_use_device: bool
    ) -> Draw:
        """If no other sampler will look at `is_first`, it may be left to a device, so that the host need not wait."""
        is_uniform = type(self.base) is UniformSampler and timeline.condition is None and not overrides_draw(self)
        has_shortcut = is_uniform and not self.pad
        ids = timeline.uniform_slices(count, self.reach + 1, self.cross_episodes, rng) if has_shortcut else None
        if ids is None:
            draw = self._slices_by_base(timeline, state, count, rng)
        else:
            draw = Draw(ids if self.stride == 1 else ids[:, :: self.stride].copy())
        if self.cross_episodes:
            ages = timeline.ages_on_device(draw.ids) if may_use_device else None
            draw.extras["is_first"] = self._is_first(timeline, draw) if ages is None else self._is_young(ages, draw)
        elif not self.pad and timeline.ids.stop >= state.get("next_look", 0):
            self._warn_of_short_episodes(timeline, state)
        return draw

    def _is_first(self, timeline: Timeline, draw: Draw) -> Host:
        """An episode may also have begun at a step that the stride passes over."""
        is_first = timeline.is_first(draw.ids.reshape(-1)).reshape(draw.ids.shape)
        if self.stride > 1:
            is_first[:, 1:] = timeline.behind(draw.ids.reshape(-1)).reshape(draw.ids.shape)[:, 1:] < self.stride
        return is_first if draw.padding is None else is_first & ~draw.padding

    def _is_young(self, ages: Array, draw: Draw) -> Array:
        """`_is_first`, from the ages of the drawn steps."""
        limits = np.full(draw.ids.shape, self.stride, np.int32)
        limits[:, 0] = 1
        if draw.padding is not None:
            limits[draw.padding] = 0
        return ages < backend_of(ages).from_numpy(limits)

    def _possible_starts(self, timeline: Timeline) -> Timeline:
        def has_room(ids: Rows) -> tuple[Host, Host]:
            ahead, may_grow = timeline.ahead(ids, self.reach, self.cross_episodes)
            fits = ahead == self.reach
            return fits | (timeline.behind(ids) == 0) if self.pad else fits, may_grow

        return timeline.where(has_room)

    def _slices_by_base(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        self._check_no_start_is_lost(state)
        starts = self._possible_starts(timeline)
        try:
            draw = self.draw_from_base(starts, state, count, rng)
        except NothingToSample as error:
            if error.args and len(allowed_ids(starts, 1)):  # The base has a reason of its own.
                raise
            holder = "stream" if self.cross_episodes else "episode"
            raise NothingToSample(f"no {holder} is long enough for a slice of {self.reach + 1} steps") from None
        if draw.ids.ndim != 1 or draw.padding is not None or draw.relabel is not None or draw.lookups:
            raise TypeError(f"the first steps of slices are single steps, neither padded nor relabelled, in {self!r}")
        offsets = np.arange(0, self.reach + 1, self.stride)[None]
        if self.pad:
            ahead = timeline.ahead(draw.ids, self.reach, self.cross_episodes)[0][:, None]
            draw.padding = draw.extras["is_pad"] = offsets > ahead
            offsets = np.minimum(offsets, ahead - ahead % self.stride)
        draw.ids = timeline.shift(draw.ids, offsets)
        return draw

    def _check_no_start_is_lost(self, state: State) -> None:
        """A prioritized base has dropped the priorities of the steps that could not begin the slices drawn so far."""
        innermost = layers_of(self)[-1]
        if not any(isinstance(each, PrioritizedSampler) for each in getattr(innermost, "mixed_samplers", [innermost])):
            return
        now = [self.reach + 1, self.cross_episodes, self.pad]
        length, cross_episodes, pad = [*state.get("slices", now), False][:3]
        if self.reach + 1 < length or self.cross_episodes > cross_episodes or self.pad > pad:
            raise ValueError(
                f"prioritized slices were drawn with length={length}, cross_episodes={cross_episodes} and pad={pad}, "
                "so steps that could not begin one have no priority; to change these, give the buffer a new sampler"
            )
        state["slices"] = now if self.pad else now[:2]

    def _warn_of_short_episodes(self, timeline: Timeline, state: State) -> None:
        """Warns once. It looks again only when an eighth of the steps are new, so that sampling stays quick."""
        there = timeline.ids
        state["next_look"] = there.stop + 1 + len(there) // 8
        if not timeline.is_live:
            lengths = timeline.episodes.lengths
            short = lengths[(lengths > 0) & (lengths <= self.reach)]
        elif timeline.has_lasting_ids:
            unseen = np.arange(max(state.get("looked_up_to", 0), there.start), there.stop)
            firsts = unseen[timeline.is_first(unseen)]
            ahead, is_open = timeline.ahead(firsts, self.reach)
            is_short = ahead < self.reach
            short = ahead[is_short & ~is_open] + 1
            state["looked_up_to"] = int(firsts[is_short & is_open].min(initial=there.stop))
        else:
            return  # A view that moves a buffer's rows does not tell an ended episode from an open one.
        if len(short):
            state["next_look"] = WHOLE_EPISODE
            warnings.warn(
                f"{len(short)} episodes, of {short.min()} to {short.max()} steps, are too short for a slice of "
                f"{self.reach + 1}, and are never drawn; use a shorter length, pad=True or cross_episodes=True",
                stacklevel=2,
            )


class EpisodeSampler(Sampler):
    """Draws whole episodes, each equally likely, as a second axis. An episode must have ended, and have lost no step.

    Episodes are padded with zeros, and the sample's `is_pad` marks the padding.

    Args:
        length: The length to pad to. By default it is that of the longest episode in the sample.

    Raises:
        NothingToSample: When sampling, if there is no whole episode yet.

    Examples:
        >>> episodes = ud.from_arrays({"n": np.arange(5)}, episode_lengths=[2, 3])
        >>> ud.Sampling(episodes, ud.EpisodeSampler(4)).sample(8)["is_pad"].shape
        (8, 4)
    """

    extra_keys = ("is_pad",)
    draws_single_steps = False

    length = Checked(_length_or_none)

    def __init__(self, length: int | None = None) -> None:
        self.length = length

    def can_draw_from(self, timeline: Timeline, state: State, count: int) -> bool:
        return len(_whole_episodes(timeline, state)) > 0

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        whole = _whole_episodes(timeline, state)
        if not len(whole):
            raise NothingToSample("there is no whole episode to sample: none has ended without losing a step")

        def choose(among: Timeline, size: int, rng: np.random.Generator) -> Draw:
            allowed = whole if among.condition is None else whole[among.condition(whole)[0]]
            if not len(allowed):
                raise NothingToSample("no whole episode begins at a step that may be drawn")
            return Draw(allowed[uniform(range(len(allowed)), size, rng)])

        if overrides_draw(self):  # It may give any step of an episode.
            inside = timeline.where(lambda ids: np.isin(_oldest_of_episodes(timeline, ids), whole))
            source = f"{type(self).__name__}.draw"
            draw = draw_until_allowed(
                lambda size: call_users_draw(self, choose, timeline, size, rng), inside, count, source
            )
            firsts = _oldest_of_episodes(timeline, first_ids(draw.ids))
        else:
            firsts = choose(timeline, count, rng).ids

        ahead = timeline.ahead(firsts, WHOLE_EPISODE)[0][:, None]
        if self.length is not None and ahead.max() >= self.length:
            raise ValueError(f"an episode of {ahead.max() + 1} steps does not fit length={self.length}")
        offsets = np.arange(self.length or ahead.max() + 1)
        is_pad = offsets > ahead
        return Draw(timeline.shift(firsts, np.minimum(offsets, ahead)), {"is_pad": is_pad}, padding=is_pad)


def _oldest_of_episodes(timeline: Timeline, ids: Rows) -> Rows:
    return timeline.shift(ids, -timeline.behind(ids)[:, None]).reshape(-1)


def _whole_episodes(timeline: Timeline, state: State) -> Rows:
    """The first step of each whole episode. In a buffer, only what was added since the last call is looked at.

    The state has the first steps of the `whole` and the `open` episodes among the ids before `stop`.
    """
    if not timeline.is_live or not timeline.has_lasting_ids:
        episodes = timeline.episodes
        return episodes.starts[episodes.lengths > 0]
    there = timeline.ids
    none = np.zeros(0, np.int64)
    if not there:
        return none
    added = np.arange(max(state.get("stop", 0), there.start), there.stop)
    begun = np.concatenate([state.get("open", none), added[timeline.is_first(added)]])
    begun = begun[begun >= there.start]
    is_open = timeline.ahead(begun, WHOLE_EPISODE)[1]
    whole = state.get("whole", none)
    if not is_open.all():
        whole = np.sort(np.concatenate([whole, begun[~is_open]]), kind="stable")
    state.update(stop=there.stop, open=begun[is_open], whole=whole[whole.searchsorted(there.start) :])
    return state["whole"]
