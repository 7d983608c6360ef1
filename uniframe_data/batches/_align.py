"""`align`."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ..common import DataWarning
from ._batch import Batch, parent_node
from .timed import Alignment, Channel, aligned


def _by_name(setting: Any, names: Iterable[str], argument: str, default: Any = None) -> dict[str, Any]:
    if not isinstance(setting, Mapping):
        return dict.fromkeys(names, setting)
    unknown = [name for name in setting if name not in names]
    if unknown:
        raise KeyError(f"{argument} names {unknown}, but the channels are {list(names)}")
    return {name: setting.get(name, default) for name in names}


def channels_to_align(channels: Mapping[str, Batch], method: Any, tolerance: Any, offsets: Any) -> dict[str, Channel]:
    if not isinstance(channels, Mapping):
        raise TypeError(f"the channels are a mapping of names to Batches, got {type(channels).__name__}")
    methods = _by_name(method, channels, "method", "previous")
    tolerances = _by_name(tolerance, channels, "tolerance")
    windows = _by_name(offsets, channels, "offsets")
    return {
        name: Channel(parent_node(channels[name]), methods[name], tolerances[name], windows[name]) for name in channels
    }


def align(
    channels: Mapping[str, Batch],
    clock: str | None = None,
    *,
    fps: float | None = None,
    method: str | Mapping[str, str] = "previous",
    tolerance: float | Mapping[str, float] | None = None,
    offsets: Mapping[str, Iterable[float]] | None = None,
    ranges: Iterable[tuple[float, float]] | None = None,
    markers: Batch | None = None,
) -> Batch:
    """A view with a row for each message of the channel `clock`, or `fps` rows a second, and each channel's value then.

    A channel is any Batch with a key `time_ns`, and they are aligned episode by episode. The key `timestamp` has the
    seconds since the episode's first row, whose own time is `start_ns` in the episode's metadata.

    `method` is "previous", which never looks ahead, "nearest" or "linear". That applies to floats, on the sphere for a
    space of the kind "quaternion", and other keys take the previous value. `offsets` gives a channel a window in time,
    as a new axis. A row exists only where every channel has a value within `tolerance`; a gap begins a new episode,
    and one DataWarning counts the rows that are left out. All of these are in seconds.

    `ranges` cuts episodes from one recording, each from a start to a stop in seconds after its first message. Or each
    message of `markers` ends an episode, and begins one unless its value is False, empty, "stop" or "end".
    """
    marks = None if markers is None else parent_node(markers)
    alignment = Alignment(channels_to_align(channels, method, tolerance, offsets), clock, fps, ranges, marks)
    node = aligned(alignment)
    if loss := alignment.loss():
        warnings.warn(loss, DataWarning, stacklevel=2)
    return Batch(node)
