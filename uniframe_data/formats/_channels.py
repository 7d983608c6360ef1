"""Sources whose channels have their own times: robot logs, and recordings at several rates.

`logs` is imported only where it is used, since it brings pyarrow, which is slow to import.
"""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import get_backend

from ..batches import SECOND, Alignment, Batch, Channels, aligned, channels_to_align, node_of, pictures, times_of
from ..common import DataWarning, MissingFileError, UnknownFormatError
from ..datasets import MANIFEST, read_manifest
from ..files import PathLike, hiding_no_fault, is_there, locate
from ..storages import opening_pictures
from ._base import Format, OpenRequest
from ._recorded_channels import recorded_channels

_SELDOM_RATE = 0.5  # A topic with fewer messages a second, and far fewer than the clock, is sent seldom.
_STALE_PERIODS = 10


def is_recording(root: Path) -> bool:
    return root.is_dir() and (root / MANIFEST).exists() and "channels" in read_manifest(root)


def _channels_of(request: OpenRequest, topics: Iterable[str] | None) -> Channels:
    from ..logs import open_logs

    time = request.option("time") or "log"
    if time not in ("log", "header"):
        raise ValueError(f"time is 'log' or 'header', got {time!r}")
    if is_recording(request.path):
        if time == "header":
            raise ValueError("a recording has only the times that it was given")
        return recorded_channels(request, topics)
    definitions = request.option("definitions") or {}
    return open_logs(request.path, topics, time, definitions, request.missing == "skip", request.hwaccel, request.note)


def open_channels(
    path: PathLike,
    backend: Any = "numpy",
    device: Any = None,
    *,
    topics: str | Iterable[str] | None = None,
    time: str = "log",
    definitions: Mapping[str, str] | None = None,
    missing: str = "error",
    hwaccel: str | None = None,
    image_mode: str | None = None,
    allow_pickle: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Channels:
    """Opens an MCAP file, a ROS 1 or ROS 2 bag, a folder of them, or a recording with channels, in place.

    One DataWarning names the topics that cannot be read, and odd times. Logs need the extra `logs`.

    Args:
        path: A file, a folder or a URL.
        backend: The framework of the rows that are read: "numpy", "torch" or "jax".
        device: Their device.
        topics: The topics to open. By default, all are opened.
        time: "log" for the recorder's clock, or "header" for the stamps in the messages. Topics without a stamp are
            then left out.
        definitions: The text of each ROS type that the log does not define.
        missing: "skip" leaves out a damaged chunk or file, which is otherwise an error.
        hwaccel: The device that decodes video, as for `open_dataset`.
        image_mode: How to read encoded pictures, as for `open_dataset`.
        allow_pickle: Whether keys of Python objects may be loaded, which lets the data run code.
        storage_options: Options for the file system of a URL.

    Returns:
        A Batch for each topic, with the fields of its messages and `time_ns`, in the order of time. A picture is under
        the key `image`.

    Raises:
        UnknownFormatError: If the path holds no log.
        CorruptDataError: If the log is damaged.

    Examples:
        >>> with ud.DatasetWriter("run") as writer:
        ...     for tick in range(3):
        ...         writer.add({"newtons": 1.5}, channel="force", time_ns=1000 * tick)
        >>> ud.open_channels("run")["force"][:]["time_ns"].tolist()
        [0, 1000, 2000]
    """
    location = locate(path, None, storage_options)
    options = {"time": time, "definitions": definitions}
    request = OpenRequest(location, missing=missing, hwaccel=hwaccel, allow_pickle=allow_pickle, options=options)
    with hiding_no_fault(location), opening_pictures(lambda: image_mode):
        if not location.is_dir() and not is_there(location):
            raise MissingFileError("there is no such file or directory", location)
        if location.is_dir() and (location / MANIFEST).exists() and not is_recording(location):
            raise UnknownFormatError("was recorded without channels; use open_dataset", location)
        channels = _channels_of(request, [topics] if isinstance(topics, str) else topics)
    if request.notes:
        warnings.warn(f"{location}: {'; '.join(request.notes)}", DataWarning, stacklevel=2)
    compute = get_backend(backend, device)
    return Channels({name: batch.to(compute) for name, batch in channels.items()}, channels.unreadable)


def timing_of(channel: Batch) -> tuple[float | None, float | None]:
    """Its mean rate, and its largest gap in seconds; None if no episode has two times."""
    spans = 0
    count = 0
    gap = 0
    for episode in np.flatnonzero(channel.episodes.lengths > 1).tolist():
        _, times = times_of(node_of(channel), episode)
        spans += int(times[-1] - times[0])
        count += len(times) - 1
        gap = max(gap, int(np.diff(times).max()))
    return (count * SECOND / spans, gap / SECOND) if spans else (None, None)


def _default_clock(request: OpenRequest, channels: Mapping[str, Batch]) -> str:
    cameras = [name for name, channel in channels.items() if pictures(channel)]
    most = max((len(channels[name]) for name in cameras), default=0)
    steady = [name for name in cameras if not _is_seldom(channels[name], most, None)] or cameras
    if len(steady) == 1 or len(channels) == 1:
        return (steady or list(channels))[0]
    rates = {name: timing_of(channels[name])[0] or 0 for name in steady or channels}
    if steady:
        return min(rates, key=rates.__getitem__)
    listed = ", ".join(f"{name} ({rate:.3g} Hz)" if rate else f"{name} (once)" for name, rate in rates.items())
    raise ValueError(f"{request.path} has no camera to align its topics on; pass clock= or fps=. It has {listed}")


def _is_seldom(channel: Batch, most_rows: int, seconds: float | None) -> bool:
    """`most_rows` is the length of the clock, and `seconds` how long all recordings last, if that is known."""
    recordings = int((channel.episodes.lengths > 0).sum())
    if len(channel) == recordings or (len(channel) <= 3 * recordings and 5 * len(channel) <= most_rows):
        return True
    is_slow = seconds is not None and len(channel) < min(_SELDOM_RATE * seconds, most_rows / 5)
    return is_slow and not pictures(channel)


def _as_part(channel: Batch) -> Batch:
    from ..logs import LAYOUT_FIELDS, with_joints_held

    if channel.metadata.get("lacks_joints"):
        return with_joints_held(channel)
    is_message = "type" in channel.metadata and ("image",) in channel.space.leaves
    layout = [(name,) for name in LAYOUT_FIELDS if is_message and (name,) in channel.space.leaves]
    return channel.exclude(*layout) if layout else channel


def _mark_seldom_topics(alignment: Alignment, batches: Mapping[str, Batch], topics: Mapping[str, str]) -> None:
    from ..logs import is_constant, is_status

    leading = batches[alignment.clock or max(batches, key=lambda name: len(batches[name]))]
    rate, _ = timing_of(leading)
    channels = dict(alignment.channels)
    for name, batch in batches.items():
        is_seldom = is_status(topics[name]) or _is_seldom(batch, len(leading), rate and len(leading) / rate)
        holds_before = is_constant(topics[name], batch.metadata.get("type", ""))
        if batch is not leading and (is_seldom or holds_before):
            is_single = len(batch) == (batch.episodes.lengths > 0).sum() and not is_status(topics[name])
            channels[name] = channels[name]._replace(
                method="previous", tolerance=None, is_optional=True, is_constant=holds_before or is_single
            )
    alignment.channels = channels


def _note_stale_values(request: OpenRequest, alignment: Alignment, batches: Mapping[str, Batch]) -> None:
    for name, channel in alignment.channels.items():
        age = alignment.oldest[name] / SECOND
        if age > 1 and channel.tolerance is None and not channel.is_optional:
            rate, _ = timing_of(batches[name])
            if age * (rate or 0) > _STALE_PERIODS:
                request.note(f"a value of {name} is repeated for up to {age:.1f} s; tolerance= leaves such rows out")


def open_aligned(request: OpenRequest) -> Batch:
    """One row for each message of the clock, with every topic's value then."""
    asked = request.option("topics")
    markers = request.option("markers")
    clock = request.option("clock")
    fps = request.option("fps")
    names = [asked] if isinstance(asked, str) else asked
    topics = None if names is None else dict(names) if isinstance(names, Mapping) else {name: name for name in names}
    if topics is not None and clock is not None and clock not in topics:
        clock = next((name for name, topic in topics.items() if topic == clock), clock)
        topics.setdefault(clock, clock)
    channels = _channels_of(request, topics and [*topics.values(), *filter(None, [markers])])
    topics = topics or {name: name for name, channel in channels.items() if len(channel) and name != markers}
    if not topics:
        raise MissingFileError(
            f"has no message that can be read{''.join(f'; {n}' for n in request.notes)}", request.path
        )
    batches = {name: _as_part(channels[topic]) for name, topic in topics.items()}
    if clock is None and fps is None:
        clock = _default_clock(request, batches)
    settings = request.option("method") or "previous", request.option("tolerance"), request.option("offsets")
    marks = None if markers is None else node_of(channels[markers])
    alignment = Alignment(channels_to_align(batches, *settings), clock, fps, request.option("ranges"), marks)
    if clock is None or clock in batches:
        _mark_seldom_topics(alignment, batches, topics)
    batch = Batch(aligned(alignment))
    if loss := alignment.loss():
        request.note(loss)
    if not len(batch):
        raise MissingFileError(
            f"has no row in which every topic has a value: {loss}; choose with topics=", request.path
        )
    _note_stale_values(request, alignment, batches)
    if request.episodes is not None or request.split is not None:
        batch = batch.subset(episodes=request.choose_episodes(len(batch.episodes)))
    batch.metadata |= next(iter(batches.values())).metadata.get("of_recording", {})
    return batch if request.keys is None else batch.select(*request.choose_keys(batch.space.leaves))


def _has_logs(path: Path) -> bool:
    from ..logs import has_logs

    return has_logs(path)


FORMAT = Format("log", _has_logs, open_aligned)
