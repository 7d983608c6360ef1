"""Samplers that build on the steps which another sampler draws."""

from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..common import Rows
from ._base import Sampler, State, call_users_draw, draw_with, give_priorities, overrides_draw
from ._draw import Draw, draw_until_allowed
from ._timeline import Timeline
from ._uniform import UniformSampler

BASE = "base"
"""The entry of a wrapper's state that holds the state of its base."""


class WrapperSampler(Sampler):
    """A sampler that builds on what another one draws. Its `draw_from` calls `draw_from_base`.

    Priorities go to the base. The base has a state of its own, for which the name "base" in `state` is reserved.

    Args:
        base: The sampler to build on. By default it is uniform.

    Raises:
        TypeError: If `base` is no Sampler.

    Examples:
        >>> class FirstSteps(ud.WrapperSampler):
        ...     def draw_from(self, timeline, state, count, rng):
        ...         return self.draw_from_base(timeline.where(timeline.is_first), state, count, rng)
        >>> ud.Sampling(ud.from_arrays({"n": np.arange(5)}), FirstSteps()).sample(2)["n"].tolist()
        [0, 0]
    """

    base: Sampler

    def __init__(self, base: Sampler | None = None) -> None:
        self.base = UniformSampler() if base is None else base

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "base":
            self.check_base(value)
        super().__setattr__(name, value)

    def check_base(self, base: Sampler) -> None:
        """Raises a TypeError for a base that this sampler cannot build on."""
        if not isinstance(base, Sampler):
            raise TypeError(f"the base of a {type(self).__name__} is a Sampler, not {base!r:.60}")

    def draw_from_base(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        """The base's draw, with its extras. `state` is the wrapper's. Pass `timeline.where(...)` to limit the steps."""
        base_state = state.setdefault(BASE, {})
        if not overrides_draw(self):
            return draw_with(self.base, timeline, base_state, count, rng)

        def choose(among: Timeline, size: int, rng: np.random.Generator) -> Draw:
            return draw_with(self.base, among, base_state, size, rng)

        def draw_some(size: int) -> Draw:
            return call_users_draw(self, choose, timeline, size, rng)

        return draw_until_allowed(draw_some, timeline, count, f"{type(self).__name__}.draw")

    def draw_from(self, timeline: Timeline, state: State, count: int, rng: np.random.Generator) -> Draw:
        return self.draw_from_base(timeline, state, count, rng)

    def can_draw_from(self, timeline: Timeline, state: State, count: int) -> bool:
        return self.base.can_draw_from(timeline, state.setdefault(BASE, {}), count)

    def apply_priorities(self, timeline: Timeline, state: State, ids: Rows, errors: Host) -> None:
        give_priorities(self.base, timeline, state.setdefault(BASE, {}), ids, errors)


def layers_of(sampler: Sampler) -> list[Sampler]:
    """The sampler, its base, the base of that, and so on."""
    layers = [sampler]
    while isinstance(sampler, WrapperSampler):
        sampler = sampler.base
        layers.append(sampler)
    return layers


def takes_priorities(sampler: Sampler) -> bool:
    defaults = (Sampler.apply_priorities, WrapperSampler.apply_priorities)
    for layer in layers_of(sampler):
        mixed = getattr(layer, "mixed_samplers", None)
        if type(layer).apply_priorities not in defaults if mixed is None else any(map(takes_priorities, mixed)):
            return True
    return False


def _setting_of_base(name: str) -> Any:
    def get(wrapper: Any) -> Any:
        own = vars(wrapper)
        return own[name] if name in own else getattr(wrapper.base, name)

    def set_(wrapper: Any, value: Any) -> None:
        base = vars(wrapper).get("base")
        if hasattr(base, name):
            setattr(base, name, value)
        elif name == "beta":
            raise AttributeError(f"the base of this {type(wrapper).__name__} has no beta; use a PrioritizedSampler")
        else:  # A subclass may have an attribute of its own under this name.
            vars(wrapper)[name] = value

    return property(get, set_, doc=f"The `{name}` of a prioritized `base`.")


class PrioritySettingsOfBase:
    """Lets `buffer.sampler.beta = 1` reach the PrioritizedSampler below a built-in wrapper."""

    alpha = _setting_of_base("alpha")
    beta = _setting_of_base("beta")
    eps = _setting_of_base("eps")
