"""Checks of assignments, so that no setting is wrong, or without effect, in silence."""

import warnings
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")

SAMPLER_SETTINGS = (
    *("alpha", "beta", "eps", "length", "cross_episodes", "base", "strategy", "probability", "weights"),
    *("pad", "stride", "burn_in", "half_life"),
)


class Checked(Generic[T]):
    """An attribute that stores `check(name, value)` whenever it is set. It is read like any other, at no cost."""

    def __init__(self, check: Callable[[str, Any], T]) -> None:
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: T) -> None:
        vars(instance)[self._name] = self._check(self._name, value)

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type | None = None) -> T: ...


def probability(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"the {name} is from 0 to 1, got {value}")
    return float(value)


def check_assignment(owner: object, name: str, value: Any, fixed: Collection[str], unused: Mapping[str, str]) -> None:
    """For `__setattr__`: refuses another value for a `fixed` attribute, and warns of setting an `unused` one.

    `unused` maps each name to advice. A user's subclass gets no warning, since it may use those names itself.
    """
    kind = type(owner)
    if name in fixed and getattr(owner, name, value) != value:
        raise AttributeError(f"the {name} of a {kind.__name__} cannot change; make a new one with {name}={value!r}")
    if name in unused and kind.__module__.startswith("uniframe_data."):
        warnings.warn(f"setting {name} on a {kind.__name__} has no effect; {unused[name]}", stacklevel=3)


def advice_for(*arguments: str) -> dict[str, str]:
    """The `unused` names of something that has a sampler, and reads these arguments only when it is made."""
    advice = {name: f"set it on the sampler, as in `buffer.sampler.{name} = ...`" for name in SAMPLER_SETTINGS}
    advice["n_steps"] = "the setting is called n_step"
    return advice | {name: f"pass {name}= when you make it" for name in arguments}
