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
    """Puts channels that have their own rates on one clock, episode by episode. All times here are in seconds.

    A row exists only where every channel has a value within `tolerance`. A gap begins a new episode, and one
    DataWarning counts the rows that are left out.

    Args:
        channels: A Batch for each name, each with a key `time_ns`, as `open_channels` gives them.
        clock: The channel that has a row for each of its messages.
        fps: The number of rows in a second, in place of a `clock`.
        method: "previous", which never looks ahead, "nearest" or "linear". "linear" applies to floats, on the sphere
            for a space of the kind "quaternion", and other keys take the previous value.
        tolerance: How far from a row's time a channel's message may be.
        offsets: For any channel, a window in time, which becomes a new axis.
        ranges: Episodes to cut from one recording, each with a start and a stop after its first message.
        markers: A channel each of whose messages ends an episode, and begins one unless its value is False, empty,
            "stop" or "end".

    Returns:
        A view with each channel's keys under its name. Its key `timestamp` has the seconds since the episode's first
        row, whose own time is `start_ns` in the episode's metadata.

    Raises:
        ValueError: If neither or both of `clock` and `fps` are given, or `method` is unknown.

    Examples:
        >>> force = ud.from_arrays({"time_ns": np.array([0, 10**9]), "newtons": np.array([0.0, 4.0])})
        >>> ud.align({"force": force}, fps=2, method="linear")[:]["force"]["newtons"].tolist()
        [0.0, 2.0, 4.0]
    """
    marks = None if markers is None else parent_node(markers)
    alignment = Alignment(channels_to_align(channels, method, tolerance, offsets), clock, fps, ranges, marks)
    node = aligned(alignment)
    if loss := alignment.loss():
        warnings.warn(loss, DataWarning, stacklevel=2)
    return Batch(node)
