"""Answers to assignments that could not have the effect that their author expects."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

SAMPLER_SETTINGS = ("alpha", "beta", "eps", "length", "cross_episodes", "base", "strategy", "probability", "weights")


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("uniframe_data.")


def check_assignment(owner: object, name: str, value: Any, fixed: Collection[str], unused: Mapping[str, str]) -> None:
    """Refuses another value for a `fixed` attribute, and warns of an `unused` one, with the advice that it maps to.

    A user's subclass may have attributes of its own under the unused names.
    """
    kind = type(owner)
    if name in fixed and getattr(owner, name, value) != value:
        raise AttributeError(f"the {name} of a {kind.__name__} cannot change; make a new one with {name}={value!r}")
    if name in unused and is_built_in(kind):
        warnings.warn(f"setting {name} on a {kind.__name__} has no effect; {unused[name]}", stacklevel=3)


def advice_for(*arguments: str) -> dict[str, str]:
    """The `unused` names of something that has a sampler, and reads these arguments only when it is made."""
    advice = {name: f"set it on the sampler, as in `buffer.sampler.{name} = ...`" for name in SAMPLER_SETTINGS}
    advice["n_steps"] = "the setting is called n_step"
    return advice | {name: f"pass {name}= when you make it" for name in arguments}
