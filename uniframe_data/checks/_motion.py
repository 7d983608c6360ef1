"""Jumps, joints that stand still, and idle ends, each against what is usual in the dataset."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from uniframe_interface.arrays import Host

from ..batches import moving_steps, rest_tolerance
from ..common import some_of
from ._finding import Finding, Thresholds, flagged, steps_text

_STEPS_IN_A_BLOCK = 32
_FEWEST_BLOCKS = 3
_NEIGHBOURS = 4
_ISOLATION = 3  # A jump is this many times the changes around it. Otherwise it is quick motion.
_SHARE_OF_RANGE = 0.25
_SHARE_OF_OTHERS_RANGE = 0.03  # A joint that is held still has almost no range of its own.
_FEWEST_EPISODES = 3


def changes_of(values: Host) -> Host:
    """How far each dimension has moved since the step before. What is not finite has not moved."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(np.diff(values, axis=0, prepend=values[:1])), posinf=0)


def _longest_standstills(values: Host) -> tuple[Host, Host]:
    """For each dimension, the first step and the length of its longest run of one value."""
    steps = np.arange(len(values))[:, None]
    is_new = np.ones(values.shape, bool)
    is_new[1:] = values[1:] != values[:-1]
    lengths = steps + 1 - np.maximum.accumulate(np.where(is_new, steps, 0))
    longest = lengths.max(0)
    return lengths.argmax(0) + 1 - longest, longest


def _usual(values: Host, share: float) -> Host:
    """A quantile of each column that is one of its values, with NaN left out. 0 if there is none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nan_to_num(np.nanquantile(values, share, 0, method="lower"))


def _block_maxima(changes: Host) -> Host:
    return np.maximum.reduceat(changes, np.arange(0, len(changes), _STEPS_IN_A_BLOCK))


class Joints:
    """What is usual for each dimension of one key, from a sample of episodes, each as steps x dimensions."""

    def __init__(self, key: str, names: Sequence[object], sample: list[Host], thresholds: Thresholds) -> None:
        self._key = key
        self._names = names
        changes = list(map(changes_of, sample))
        maxima = np.concatenate(list(map(_block_maxima, changes)))
        usual = _usual(np.where(maxima > 0, maxima, np.nan), 0.85)
        # A dimension that hardly ever moves has no usual change of its own.
        has_own = (maxima > 0).sum(0) >= _FEWEST_BLOCKS
        usual = np.where(has_own, usual, usual[has_own].max() if has_own.any() else np.inf)
        finite = [np.where(np.isfinite(values), values, np.nan) for values in sample]
        lows = np.stack([np.fmin.reduce(values) for values in finite])
        highs = np.stack([np.fmax.reduce(values) for values in finite])
        ranges = _usual(highs - lows, 0.5)
        least = np.maximum(_SHARE_OF_RANGE * ranges, _SHARE_OF_OTHERS_RANGE * np.quantile(ranges, 0.75))
        self._largest_change = np.maximum(thresholds.jump * usual, least)
        counts = Counter(step for each in changes for step in np.flatnonzero(self._is_jump(each).any(1)).tolist())
        self._usual_jumps = {step for step, count in counts.items() if count >= max(_FEWEST_EPISODES, len(sample) / 2)}
        self._limits = np.fmin.reduce(lows), np.fmax.reduce(highs)
        self._speed_weights = 1 / np.where(has_own, usual, np.inf)
        self.usual_speed = float(np.median(np.concatenate(list(map(self.speed, sample)))))

        standstills = np.stack([_longest_standstills(values)[1] for values in sample])
        longest = thresholds.stuck * _usual(standstills, 0.75) if len(sample) >= _FEWEST_EPISODES else np.inf
        self._longest_standstill = np.maximum(longest, thresholds.least_steps)

    def speed(self, values: Host) -> Host:
        """One number for each step."""
        return changes_of(values) @ self._speed_weights

    def _listed(self, dimensions: Host) -> str:
        if len(dimensions) == len(self._names) > 1:
            return "all dimensions"
        return f"dimension{'s' * (len(dimensions) > 1)} {some_of([self._names[at] for at in dimensions], 5)}"

    def _is_jump(self, changes: Host) -> Host:
        is_jump = changes > self._largest_change
        for step in np.flatnonzero(is_jump.any(1)).tolist():
            around = np.median(changes[max(1, step - _NEIGHBOURS) : step + _NEIGHBOURS + 1], 0)
            is_jump[step] &= changes[step] > _ISOLATION * around
        return is_jump

    def jumps(self, episode: int, values: Host) -> Iterator[Finding]:
        changes = changes_of(values)
        is_jump = self._is_jump(changes)
        for steps, text in flagged(np.asarray(is_jump.any(1))):
            here = is_jump[steps.start : steps.stop]
            size = changes[steps.start : steps.stop][here].max()
            message = f"a jump of {size:.3g} in {self._listed(np.flatnonzero(here.any(0)))} at {text}"
            if self._usual_jumps.issuperset(steps):
                yield Finding("jump", episode, self._key, steps, f"{message}, as in most episodes", "note")
            else:
                yield Finding("jump", episode, self._key, steps, message, "warning")

    def standstills(self, episode: int, values: Host, moving: range) -> Iterator[Finding]:
        """`moving` is the episode without its idle ends, in which everything may stand still."""
        if not moving:
            return
        firsts, lengths = _longest_standstills(values[moving.start : moving.stop])
        held = values[firsts + moving.start, np.arange(len(firsts))]
        is_at_limit = (held <= self._limits[0]) | (held >= self._limits[1])
        alike: dict[tuple[int, int, bool], list[int]] = {}
        for at in np.flatnonzero(lengths >= self._longest_standstill).tolist():
            alike.setdefault((int(firsts[at]), int(lengths[at]), bool(is_at_limit[at])), []).append(at)
        for (first, length, is_saturated), dimensions in alike.items():
            steps = moving[first : first + length]
            kind, verb = ("saturated_joint", "at the limit") if is_saturated else ("stuck_joint", "stuck")
            message = f"{self._listed(np.array(dimensions))} {verb} at {steps_text(steps)}"
            yield Finding(kind, episode, self._key, steps, message, "warning")


class Idling:
    """How long the episodes of a sample are motionless at their ends."""

    def __init__(self, key: str | None, sample: list[Host], thresholds: Thresholds) -> None:
        self._key = key
        self._tolerance = rest_tolerance(sample)
        pairs = [(self.moving(values), len(values)) for values in sample]
        usual = np.median([(moving.start, length - moving.stop) for moving, length in pairs], 0)
        self._longest = np.maximum(thresholds.idle * usual, thresholds.least_steps)

    def moving(self, values: Host) -> range:
        return moving_steps(values, self._tolerance)

    def findings(self, episode: int, moving: range, length: int) -> Iterator[Finding]:
        ends = {"idle_start": range(moving.start), "idle_end": range(moving.stop, length)}
        for (kind, steps), longest in zip(ends.items(), self._longest, strict=True):
            if len(steps) >= longest:
                severity = "note" if moving else "warning"
                yield Finding(kind, episode, self._key, steps, f"nothing moves at {steps_text(steps)}", severity)
