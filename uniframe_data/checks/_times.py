"""Gaps and reversals in a key of times."""

from collections.abc import Iterator

import numpy as np

from uniframe_interface.arrays import Host

from ._finding import Finding, Thresholds, flagged

_JITTERS = 6  # A gap is at least this many usual deviations beyond the period.


def _periods(times: Host) -> Host:
    """Integers are subtracted first, since nanoseconds since 1970 are too many for a float."""
    times = times.reshape(-1)
    with np.errstate(invalid="ignore"):
        return np.diff(times.astype(np.int64) if times.dtype.kind in "iu" else times.astype(float)).astype(float)


class Clock:
    """The usual period of one key, from a sample of episodes."""

    def __init__(self, key: str, sample: list[Host], thresholds: Thresholds) -> None:
        periods = np.concatenate([np.zeros(0), *map(_periods, sample)])
        periods = periods[np.isfinite(periods) & (periods > 0)]
        self._key = key
        self._period = float(np.median(periods)) if len(periods) else np.inf
        jitter = 1.4826 * float(np.median(np.abs(periods - self._period))) if len(periods) else 0
        self._longest = max(thresholds.time_gap * self._period, self._period + _JITTERS * jitter)

    def findings(self, episode: int, times: Host) -> Iterator[Finding]:
        periods = np.append(self._period, _periods(times))
        for steps, text in flagged(periods > self._longest):
            size = np.nanmax(periods[steps.start : steps.stop]) / self._period
            yield Finding(
                "time_gap", episode, self._key, steps, f"a gap of {size:.1f} periods before {text}", "warning"
            )
        for steps, text in flagged(periods < 0):
            yield Finding("time_reversal", episode, self._key, steps, f"goes backwards at {text}", "error")
        # A channel that is slower than the clock of its dataset repeats its times.
        for steps, text in flagged((periods == 0) & ("/" not in self._key)):
            yield Finding("time_reversal", episode, self._key, steps, f"does not advance at {text}", "warning")
