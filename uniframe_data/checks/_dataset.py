"""What shows only beside the other episodes: odd lengths, duplicates, missing tasks and stale statistics."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host, path_text

from ..batches import Batch, measure, node_of
from ._cameras import SAME_PICTURE_LEVELS
from ._finding import Finding, Thresholds
from ._keys import Keys, is_counter

_FEWEST_EPISODES = 3
_LEAST_RATIO = 1.5
_GAP_FOR_EACH_DEVIATION = 0.25  # By default, that is a factor of 2.4.


class Summary(NamedTuple):
    """What is kept of an episode.

    `digest` stands for its numbers, and is None if they never change. `look` has the patches of a few frames.
    `has_task` is None if it does not even have a place for one.
    """

    number: int
    length: int
    digest: bytes | None
    look: Host
    has_task: bool | None
    is_task_unreadable: bool = False


def odd_lengths(episodes: list[Summary], thresholds: Thresholds) -> Iterator[Finding]:
    if len(episodes) < _FEWEST_EPISODES:
        return
    logarithms = np.log([max(episode.length, 0.5) for episode in episodes])
    middle = np.median(logarithms)
    deviation = 1.4826 * np.median(np.abs(logarithms - middle))
    limit = max(thresholds.length * deviation, np.log(_LEAST_RATIO))
    # A few episodes say little about their spread, so one that lies far from all the others counts too.
    ordered = np.sort(logarithms)
    apart = thresholds.length * _GAP_FOR_EACH_DEVIATION
    is_alone = (logarithms < ordered[1] - apart) | (logarithms > ordered[-2] + apart)
    for at in np.flatnonzero((np.abs(logarithms - middle) > limit) | is_alone).tolist():
        number, length = episodes[at][:2]
        kind = "short_episode" if logarithms[at] < middle else "long_episode"
        message = f"has {length} steps, where {np.exp(middle):.0f} are usual"
        yield Finding(kind, number, None, range(length), message, "warning")


def duplicates(episodes: list[Summary]) -> Iterator[Finding]:
    """With no numbers to go by, only the cameras tell, and those of a still scene may deceive."""
    earlier: dict[tuple[int, bytes | None], list[Summary]] = {}
    for episode in episodes:
        if episode.digest is None and not episode.look.size:
            continue
        candidates = earlier.setdefault((episode.length, episode.digest), [])
        limit = SAME_PICTURE_LEVELS if episode.digest else SAME_PICTURE_LEVELS / 5
        twin = next((other for other in candidates if _distance(episode.look, other.look) < limit), None)
        if twin is None:
            candidates.append(episode)
        else:
            severity = "warning" if episode.digest is None else "error"
            message = f"repeats episode {twin.number}"
            yield Finding("duplicate_episode", episode.number, None, range(episode.length), message, severity)


def _distance(first: Host, second: Host) -> float:
    if first.shape != second.shape:
        return np.inf
    return float(np.abs(first.astype(np.float32) - second).mean()) if first.size else 0.0


def missing_tasks(episodes: list[Summary]) -> Iterator[Finding]:
    if any(episode.has_task is not None for episode in episodes):
        for number, length, *_ in (
            episode for episode in episodes if not (episode.has_task or episode.is_task_unreadable)
        ):
            yield Finding("missing_task", number, "task", range(length), "has no task text", "warning")


def _disagreement(stored: dict[str, Host], measured: dict[str, Host], limit: float) -> str | None:
    shape = np.atleast_1d(measured["mean"]).shape
    margin = limit * measured["std"] + 1e-4 * np.abs(measured["mean"]) + 1e-6
    for name in ("mean", "std", "min", "max"):
        if name not in stored or stored[name].dtype.kind not in "fiub":
            continue
        if stored[name].shape != shape:
            return None if len(shape) > 1 else f"the stored {name} has the shape {stored[name].shape}, not {shape}"
        is_off = ~(np.abs(stored[name] - measured[name]) <= margin) & np.isfinite(measured[name])
        if is_off.any():
            at = int(is_off.argmax())
            values = float(stored[name].flat[at]), float(np.ravel(measured[name])[at])
            return f"the stored {name} of dimension {at} is {values[0]:.4g}, but that of the rows is {values[1]:.4g}"
    return None


def stale_stats(batch: Batch, root: Path, keys: Keys, thresholds: Thresholds) -> Iterator[Finding]:
    """Of a LeRobot dataset, all of whose rows are in `batch`."""
    from ..formats.lerobot.stated import stated_stats

    try:
        stored = stated_stats(root)
    except ValueError as error:
        yield Finding("stale_stats", None, None, range(0), str(error), "warning")
        return
    paths = [path for path in keys.numbers if path_text(path) in stored and not is_counter(path)]
    measured = measure(node_of(batch), paths, 1) if paths else {}
    for path in paths:
        message = _disagreement(stored[path_text(path)], measured[path], thresholds.stats)
        if message is not None:
            yield Finding("stale_stats", None, path_text(path), range(0), message, "warning")
