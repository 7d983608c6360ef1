"""A sampler's settings and state, in the form in which buffers and Loaders save them."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._base import BUILT_IN, Sampler, State, setting_names
from ._timeline import Timeline
from ._wrapper import BASE, WrapperSampler, layers_of

# A saved state has the entries of the innermost sampler, and under this name its kind and the wrappers' states.
_LAYERS = "__layers__"
# While these have their defaults they are left out, so that the first release can load the save.
_LATER_SETTINGS = {"pad": False, "stride": 1, "burn_in": 0}


def sampler_to_json(sampler: Sampler) -> dict[str, Any] | None:
    """The name and settings of a built-in sampler. None if code would have to be saved."""
    if type(sampler) not in BUILT_IN:
        return None
    settings = {}
    for name in setting_names(type(sampler)):
        value = getattr(sampler, name)
        if isinstance(value, Sampler):
            value = sampler_to_json(value)
            if value is None:
                return None
        elif name == "samplers":
            value = [sampler_to_json(each) for each in value]
            if None in value:
                return None
        elif callable(value):
            return None
        if name not in _LATER_SETTINGS or value != _LATER_SETTINGS[name]:
            settings[name] = value
    return {"type": type(sampler).__name__, "settings": settings}


def sampler_from_json(data: Mapping[str, Any]) -> Sampler:
    kinds = {kind.__name__: kind for kind in BUILT_IN}
    settings: dict[str, Any] = {
        name: sampler_from_json(value) if isinstance(value, dict) else value for name, value in data["settings"].items()
    }
    if "samplers" in settings:
        settings["samplers"] = list(map(sampler_from_json, settings["samplers"]))
    return kinds[data["type"]](**settings)


def _kind_of(sampler: Sampler) -> str:
    """Names the class that gives a state its meaning. A subclass takes over the state of its parent."""
    own = [
        kind for kind in type(sampler).__mro__ if issubclass(kind, Sampler) and kind not in (Sampler, WrapperSampler)
    ]
    return (own or [type(sampler)])[-1].__name__


def _plain(value: Any, where: str) -> Any:
    """`value` with Python's numbers in place of numpy's. Arrays are not copied."""
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {name: _plain(item, f"{where}[{name!r}]") for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, f"{where}[{number}]") for number, item in enumerate(value)]
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return value.item()
    if isinstance(value, int | float | str | None) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
        return value
    raise TypeError(
        f"{where} cannot be saved, since it is {value!r:.60}; "
        "a state holds numbers, strings, numpy arrays, lists, and dicts with strings as keys"
    )


def saved_state(sampler: Sampler, state: State) -> State:
    *wrappers, innermost = layers_of(sampler)
    saved_wrappers = []
    for wrapper in wrappers:
        own = {name: value for name, value in state.items() if name != BASE}
        saved_wrappers.append({"kind": _kind_of(wrapper), "state": _plain(own, f"{type(wrapper).__name__}'s state")})
        state = state.get(BASE, {})
    layers = {"kind": _kind_of(innermost), "wrappers": saved_wrappers}
    return _plain(state, f"{type(innermost).__name__}'s state") | {_LAYERS: layers}


def restored_state(sampler: Sampler, timeline: Timeline, saved: State) -> State:
    """The state for `sampler`, which may differ from the one that was saved. Each layer gets that of its own kind."""
    entries = {name: value for name, value in saved.items() if name != _LAYERS}
    layers = saved.get(_LAYERS) or {"kind": _kind_by_entries(entries), "wrappers": []}
    unclaimed = [*layers["wrappers"], {"kind": layers["kind"], "state": entries}]

    states: list[State] = []
    for layer in layers_of(sampler):
        state: State = {}
        kinds = [saved_layer["kind"] for saved_layer in unclaimed]
        if _kind_of(layer) in kinds:
            layer.restore_state(timeline, state, unclaimed.pop(kinds.index(_kind_of(layer)))["state"])
        if states:
            states[-1][BASE] = state
        states.append(state)

    built_in = {kind.__name__ for kind in BUILT_IN}
    for saved_layer in unclaimed:
        if saved_layer["state"] and saved_layer["kind"] not in built_in:
            warnings.warn(f"the saved state of a {saved_layer['kind']} is not used by {sampler!r}", stacklevel=2)
    return states[0]


def _kind_by_entries(entries: State) -> str:
    """Version 0.1 saved no kind, and only two samplers had a state to restore."""
    if "tree" in entries:
        return "PrioritizedSampler"
    return "WithoutReplacementSampler" if "position" in entries else "UniformSampler"
