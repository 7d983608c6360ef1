"""The interface that every sampler implements, and the calls through which a sampler is used."""

import functools
import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from uniframe_interface.arrays import Host

from ..common import Rows
from ._draw import Draw, checked_draw, checked_ids, draw_until_allowed, first_ids, take_rows
from ._settings import SAMPLER_SETTINGS, check_assignment
from ._timeline import Timeline

State: TypeAlias = dict[str, Any]
"""What a sampler remembers about one buffer or dataset."""

BUILT_IN: set[type["Sampler"]] = set()
"""The classes of this package. Their draws need no check, and meet a timeline's condition."""

_KNOWN_SETTINGS = (*SAMPLER_SETTINGS, "n_step", "gamma", "seed")


class Sampler:
    """Chooses the steps of a sample. A sampler of your own overrides `draw_from`, or the shorter `draw`.

    A sampler holds only settings, so one can serve several buffers. What it remembers about each goes in `state`, a
    dict of numbers, strings, arrays, lists and dicts. That begins empty, and is saved with the buffer or the Loader.

    Raises:
        IndexError: When sampling, if a sampler of your own gives an id that is not there.

    Examples:
        >>> class Newest(ud.Sampler):
        ...     def draw(self, ids, count, rng):
        ...         return np.full(count, ids[-1])
        >>> ud.Sampling(ud.from_arrays({"n": np.arange(5)}), Newest()).sample(2)["n"].tolist()
        [4, 4]
    """

    extra_keys: tuple[str, ...] = ()
    """The names of its extras. If they are listed, a clash with a key of the data is found before the first draw."""

    keeps_state = False
    """Whether a draw depends on earlier ones, so that a Loader cannot draw ahead. Overriding `draw_from` sets it."""

    draws_single_steps = True
    """Whether it gives plain steps, as the base of a SliceSampler must."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(f"{__package__}."):
            BUILT_IN.add(cls)
            return
        # The nearest class that says either decides: a new `draw_from` is taken to keep state, unless it is denied.
        nearest = next(kind for kind in cls.__mro__ if {"draw_from", "keeps_state"} & vars(kind).keys())
        if "keeps_state" not in vars(nearest) and nearest not in BUILT_IN:
            cls.keeps_state = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _KNOWN_SETTINGS and type(self) in BUILT_IN:
            is_a_setting = name in setting_names(type(self)) or hasattr(self, name)
            check_assignment(self, name, value, (), {} if is_a_setting else {name: "it has no such setting"})
        super().__setattr__(name, value)

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        """`count` of the timeline's steps, or sequences of them, with any extras. There is at least one step.

        All chance must come from `rng`. It raises NothingToSample if nothing can be drawn yet.
        """
        return Draw(checked_ids(self.draw(timeline.ids, count, rng), timeline.ids, f"{type(self).__name__}.draw"))

    def draw(self, ids: range, count: int, rng: np.random.Generator) -> Any:
        """`count` of `ids`, which stand for the steps that are there, oldest first.

        In a subclass of a built-in sampler, it chooses the steps that the sampler goes on from, such as the first
        steps of slices. There `super().draw` gives the sampler's own choice, among all `ids` or some of them.
        """
        call = _DRAW_CALL.get()
        if call is None or call.sampler is not self:
            raise TypeError(
                f"this {type(self).__name__} has nothing to draw from; sample with Sampling(batch, sampler), a Loader "
                "or a ReplayBuffer, and override draw or draw_from in a sampler of your own"
            )
        return call.draw_among(ids, count, rng)

    def can_draw_from(self, timeline: Timeline, state: State, count: int) -> bool:
        """The answer to `can_sample(count)`. By default, whether there are `count` steps."""
        return len(timeline.ids) >= max(1, count)

    def apply_priorities(self, timeline: Timeline, state: State, ids: Rows, errors: Host) -> None:
        """Takes what `update_priorities` was given: a finite error for each id, without the steps that were evicted."""
        raise TypeError(f"a {type(self).__name__} has no priorities; use a PrioritizedSampler")

    def restore_state(self, timeline: Timeline, state: State, saved: State) -> None:
        """Fills the empty `state` from a saved one. Override it to check or convert what was saved."""
        state.update(saved)

    def __repr__(self) -> str:
        names = setting_names(type(self)) if type(self) in BUILT_IN else ()
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def setting_names(kind: type[Sampler]) -> tuple[str, ...]:
    """The arguments of a built-in sampler, each of which is also an attribute."""
    return () if kind.__init__ is object.__init__ else _parameter_names(kind.__init__)[1:]


@functools.cache
def _parameter_names(function: Callable[..., None]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def draw_with(sampler: Sampler, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
    """Calls `draw_from`. The draw of a user's sampler is checked, and repeated until it meets the condition."""
    if type(sampler) in BUILT_IN:
        return sampler.draw_from(timeline, state, count, rng)
    has_short_form = overrides_draw(sampler)
    source = f"{type(sampler).__name__}.{'draw' if has_short_form else 'draw_from'}"

    def draw_some(size: int) -> Draw:
        draw = checked_draw(sampler.draw_from(timeline, state, size, rng), timeline, source)
        if len(draw.ids) != size:
            complaint = f"{source} was asked for {size} rows, and gave {len(draw.ids)}"
            if not has_short_form:
                raise ValueError(complaint)
            if timeline.condition is None:  # `draw` may give fewer, as `ids[-count:]` does in a new buffer.
                warnings.warn(complaint, stacklevel=2)
        return draw

    return draw_until_allowed(draw_some, timeline, count, source)


def give_priorities(sampler: Sampler, timeline: Timeline, state: State, ids: Rows, errors: Host) -> None:
    """Calls `apply_priorities`. The built-in samplers check the values themselves, in their kernel."""
    if type(sampler) not in BUILT_IN:
        there = timeline.ids
        check_finite(errors)
        is_unknown = (ids < 0) | (ids >= there.stop)
        if is_unknown.any():
            raise IndexError(f"{ids[is_unknown][0]} is no index that a sample gave")
        is_there = ids >= there.start
        ids = ids[is_there]
        errors = errors[is_there]
    sampler.apply_priorities(timeline, state, ids, errors)


def check_finite(errors: Host) -> None:
    is_finite = np.isfinite(errors)
    if not is_finite.all():
        raise ValueError(f"a priority must be finite, got {errors[~is_finite][0]}")


def check_lasting(sampler: Sampler, timeline: Timeline) -> None:
    if not timeline.has_lasting_ids:
        raise TypeError(f"a {type(sampler).__name__} cannot follow a view that moves a buffer's rows; use the buffer")


def overrides_draw(sampler: Sampler) -> bool:
    """Whether the sampler's `draw` is a user's."""
    return type(sampler) not in BUILT_IN and not type(sampler).draw.__module__.startswith(f"{__package__}.")


# A built-in sampler's own way to choose steps, with its state bound.
Choose: TypeAlias = Callable[[Timeline, int, np.random.Generator], Draw]


@dataclass
class _DrawCall:
    """A running call of a user's `draw`. It holds what `super().draw` needs, and is not passed."""

    sampler: Sampler
    timeline: Timeline
    choose: Choose
    draws: list[Draw] = field(default_factory=list)

    def draw_among(self, ids: Any, count: int, rng: np.random.Generator) -> Rows:
        timeline = self.timeline
        if not isinstance(ids, range) or ids.step != 1:
            wanted = np.asarray(ids)
            timeline = timeline.where(lambda drawn: np.isin(drawn, wanted))
        elif ids != timeline.ids:
            timeline = timeline.where(lambda drawn: (drawn >= ids.start) & (drawn < ids.stop))
        self.draws.append(self.choose(timeline, count, rng))
        return self.draws[-1].ids.copy()

    def with_extras(self, ids: Rows, source: str) -> Draw:
        """Gives each of `ids` the extras with which `super().draw` drew it."""
        if not any(draw.extras or draw.padding is not None for draw in self.draws):
            return Draw(ids)
        if np.array_equal(ids, self.draws[-1].ids):
            return self.draws[-1]
        drawn = np.concatenate([first_ids(draw.ids) for draw in self.draws])
        order = np.argsort(drawn)
        positions = order.take(drawn.searchsorted(first_ids(ids), sorter=order), mode="clip")
        draw = take_rows(self.draws, positions, source)
        if not np.array_equal(draw.ids, ids):
            raise ValueError(f"{source} gave steps that super().draw did not, so they have no {list(draw.extras)}")
        return draw


_DRAW_CALL: ContextVar[_DrawCall | None] = ContextVar("draw_call", default=None)


def call_users_draw(sampler: Sampler, choose: Choose, timeline: Timeline, count: int, rng: np.random.Generator) -> Draw:
    """Calls the `draw` of a subclass of a built-in sampler, in which `super().draw` stands for `choose`."""
    call = _DrawCall(sampler, timeline, choose)
    source = f"{type(sampler).__name__}.draw"
    context = copy_context()  # The variable cannot outlast the call, however that ends.
    context.run(_DRAW_CALL.set, call)
    given = context.run(sampler.draw, timeline.ids, count, rng)
    return call.with_extras(checked_ids(given, timeline.ids, source), source)
