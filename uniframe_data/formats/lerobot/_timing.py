"""How an MP4's header times its frames. Asking that of every file in a dataset is cheap, unlike indexing them."""

from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...files import SourceFile
from ...storages.video import track_tables

_TOLERANCE_FRAMES = 0.25


class Timing(NamedTuple):
    """A video's number of frames, and the time of some of them in seconds. Those between are evenly spaced."""

    length: int
    frames: Host
    times: Host

    @staticmethod
    def of(times: Host) -> "Timing":
        return Timing(len(times), np.arange(len(times)), times - times[0])

    def runs_at(self, fps: float) -> bool:
        return bool((np.abs(self.times * fps - self.frames) <= _TOLERANCE_FRAMES).all())


def declared_timing(file: SourceFile) -> Timing | None:
    """Of a whole MP4's first video track. An edit list may hide some frames. None if it cannot be told."""
    track = track_tables(file)
    if track is None:
        return None
    try:
        counts, durations = (column.astype(np.float64) for column in track.durations())
        ticks_per_second = track.ticks_per_second
    except ValueError:
        return None
    total = int(counts.sum())
    counts[-1] -= 1  # How long the last frame lasts does not matter.
    return Timing(total, counts.cumsum(), (counts * durations).cumsum() / ticks_per_second)
