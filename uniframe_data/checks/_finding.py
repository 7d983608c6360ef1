"""What a check finds, and how far off something must be to be found."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

SEVERITIES = ("error", "warning", "note")
KINDS = (
    *("unreadable", "not_finite", "black_camera", "frozen_camera", "duplicate_camera", "time_gap", "time_reversal"),
    *("jump", "stuck_joint", "saturated_joint", "idle_start", "idle_end", "short_episode", "long_episode"),
    *("duplicate_episode", "missing_task", "stale_stats"),
)
_MOST_RUNS = 10


@dataclass(frozen=True)
class Finding:
    """Something that `check_dataset` has found.

    Args:
        kind: What was found, such as "not_finite" or "frozen_camera".
        episode: The number of the episode, or None if it concerns the whole dataset.
        key: The key, or None if it concerns all keys.
        steps: The steps of the episode in which it was found.
        message: A sentence for people.
        severity: "error" if the data is certainly wrong, "warning" if it is unlike the rest of the dataset and deserves
            a look, and "note" if it only wastes steps, or is a habit of the whole recording.

    Examples:
        >>> (finding,) = ud.check_dataset(ud.from_arrays({"reward": np.array([0, np.nan, 1])}))
        >>> finding.kind, finding.key, finding.steps
        ('not_finite', 'reward', range(1, 2))
    """

    kind: str
    episode: int | None
    key: str | None
    steps: range
    message: str
    severity: str

    def to_json(self) -> dict[str, Any]:
        """Plain data, in which `steps` is the start and the stop."""
        return vars(self) | {"steps": [self.steps.start, self.steps.stop]}


@dataclass(frozen=True)
class Thresholds:
    """How far off something must be for `check_dataset` to report it. Most are factors on what is usual in the dataset.

    Args:
        jump: A dimension jumps if it changes in one step by this many times its usual largest change.
        stuck: A dimension is stuck if it holds one value this many times longer than usual.
        idle: An episode's start or end is idle if the actions rest there this many times longer than usual.
        length: An episode is short or long if its length is this many robust deviations from the median.
        time_gap: Time has a gap if one step lasts more than this many periods.
        black: A picture is black if its brightest value is below this level.
        least_steps: The fewest steps for which a camera counts as frozen or duplicated, a joint as stuck, or an end
            as idle.
        stats: Stored statistics are stale if they are off by this many standard deviations.

    Raises:
        ValueError: If a threshold is not above 0.

    Examples:
        >>> findings = ud.check_dataset("demo", thresholds=ud.Thresholds(jump=5), episodes=range(3))
    """

    jump: float = 3.0
    """Times the largest change from one step to the next that is usual for that dimension."""
    stuck: float = 4.0
    """Times the longest standstill that is usual for that dimension."""
    idle: float = 3.0
    """Times the usual number of motionless steps at that end of an episode."""
    length: float = 3.5
    """Robust standard deviations of the logarithm of the episodes' lengths."""
    time_gap: float = 1.5
    """Times the usual period. A gap must also be well beyond the usual jitter."""
    black: float = 8.0
    """The level, of 255, below which a picture's brightest pixel makes it black."""
    least_steps: int = 10
    """The fewest steps that make a freeze, a standstill, or two cameras the same."""
    stats: float = 0.1
    """The standard deviations by which stored statistics may differ from the rows."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not value > 0:
                raise ValueError(f"the threshold {field.name} is a number above 0, got {value!r}")


def runs_of(flags: Host) -> list[range]:
    """Each run of set flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2]))


def steps_text(steps: range) -> str:
    return f"step {steps.start}" if len(steps) == 1 else f"steps {steps.start} to {steps[-1]}"


def flagged(flags: Host) -> Iterator[tuple[range, str]]:
    """Each run of set flags, and its steps in words. Where there are very many, the last stands for all the rest."""
    runs = runs_of(flags)
    listed = runs if len(runs) <= _MOST_RUNS else runs[: _MOST_RUNS - 1]
    yield from ((steps, steps_text(steps)) for steps in listed)
    if len(listed) < len(runs):
        rest = range(runs[len(listed)].start, runs[-1].stop)
        yield rest, f"{len(runs) - len(listed)} more places in {steps_text(rest)}"
