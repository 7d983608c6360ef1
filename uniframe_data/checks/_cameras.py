"""Cameras that are black, frozen, or the same as another."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host

from ..batches import Screen
from ..common import spans
from ._finding import Finding, Thresholds, flagged, runs_of, steps_text
from ._frozen import frozen_frames

_PATCHES = 8
_BYTES_AT_ONCE = 64 << 20
SAME_PICTURE_LEVELS = 1.5  # The mean difference of the patches, within which two codings of one picture stay.
_MOST_LEVELS_APART = 6
_LEAST_CONTRAST = 8
_SHARE_OF_USUAL_SPEED = 0.5


class Footage(NamedTuple):
    """For each frame of one camera in one episode: the means of its patches, and its brightest value."""

    patches: Host
    brightest: Host
    is_not_finite: Host


def footage_of(screen: Screen, start: int, length: int) -> Footage:
    from ._picture_kernels import summarise_frames

    parts = []
    for rows in spans(start, length, BoxSpace(shape=(screen.height, screen.width, 3), dtype="uint8"), _BYTES_AT_ONCE):
        frames = screen.read(rows)
        # Depth marks what it could not measure in that way.
        may_be_wrong = frames.dtype.kind == "f" and not screen.is_depth
        is_not_finite = ~np.isfinite(frames).all((1, 2, 3)) if may_be_wrong else np.zeros(len(rows), bool)
        levels = np.require(screen.levels(frames)[..., :3], requirements=["C", "W"])
        grid = min(_PATCHES, screen.height), min(_PATCHES, screen.width), levels.shape[3]
        patches = np.empty((len(rows), *grid), np.float32)
        brightest = np.empty(len(rows), np.uint8)
        summarise_frames(levels.reshape(len(rows), screen.height, -1), grid[2], patches, brightest)
        parts.append((patches.reshape(len(rows), -1), brightest, is_not_finite))
    return Footage(*map(np.concatenate, zip(*parts, strict=True)))


def _freezes(episode: int, key: str, is_frozen: Host, speed: Host | None) -> Iterator[Finding]:
    """A simulated camera repeats its picture while the robot rests, so only a freeze during motion is certain."""
    for steps in runs_of(is_frozen):
        is_resting = speed is not None and not speed[steps.start + 1 : steps.stop].any()
        if is_resting and (steps.start == 0 or steps.stop == len(is_frozen)):  # That is found as an idle end.
            is_frozen[steps.start : steps.stop] = False
    for steps, text in flagged(is_frozen):
        is_moving = speed is not None and np.median(speed[steps.start : steps.stop]) >= _SHARE_OF_USUAL_SPEED
        message = f"frozen at {text}" + ", while the robot moves" * bool(is_moving)
        yield Finding("frozen_camera", episode, key, steps, message, "error" if is_moving else "warning")


def _show_the_same(first: Footage, second: Footage) -> Host:
    if first.patches.shape != second.patches.shape:
        return np.zeros(len(first.patches), bool)
    difference = np.abs(first.patches - second.patches)
    is_close = (difference.mean(1) < SAME_PICTURE_LEVELS) & (difference.max(1) < _MOST_LEVELS_APART)
    return is_close & (np.ptp(first.patches, axis=1) > _LEAST_CONTRAST)


def camera_findings(
    episode: int, cameras: dict[str, Footage], speed: Host | None, thresholds: Thresholds
) -> Iterator[Finding]:
    """`speed` is that of the robot at each step, over its usual one; None if no key tells."""
    for key, footage in cameras.items():
        is_black = (footage.brightest < thresholds.black) & ~footage.is_not_finite
        for steps, text in flagged(footage.is_not_finite):
            yield Finding("not_finite", episode, key, steps, f"NaN or infinite at {text}", "error")
        for steps, text in flagged(is_black):
            yield Finding("black_camera", episode, key, steps, f"black at {text}", "error")
        is_frozen = frozen_frames(footage.patches, int(thresholds.least_steps)) & ~is_black
        yield from _freezes(episode, key, is_frozen, speed)
    for (other, first), (key, second) in itertools.combinations(cameras.items(), 2):
        for steps in runs_of(_show_the_same(first, second)):
            if len(steps) >= min(thresholds.least_steps, len(first.patches)):
                message = f"shows the same as {other!r} at {steps_text(steps)}"
                yield Finding("duplicate_camera", episode, key, steps, message, "warning")
