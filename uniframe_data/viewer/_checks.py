"""What spoils training, in one episode."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, is_float, path_text
from uniframe_interface.spaces import LeafSpace

from ..batches import Batch, as_rgb
from ..common import run_starts, some_of, spans
from ._frames import cameras, read_key
from ._frozen import frozen_frames, patch_means

_BLACK_LEVEL = 8
_GAP_PERIODS = 1.5
TIME_KEYS = ("timestamp", "timestamps", "time")
COUNTERS = ("index", "frame_index", "episode_index", "task_index", "step_index", *TIME_KEYS)


class Finding(NamedTuple):
    """A fault of one key, in words, and the first step that has it."""

    key: str
    text: str
    step: int = 0


def _steps(flags: Host) -> str:
    """The flagged steps in words, such as `steps 3 to 9, 12`."""
    steps = np.flatnonzero(flags)
    runs = np.split(steps, run_starts(steps)[1:])
    texts = [f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    return f"{'steps' if len(steps) > 1 else 'step'} {some_of(texts, 3)}"


def _of_camera(episode: Batch, path: KeyPath) -> Iterator[Finding]:
    patches = []
    brightest = []
    for rows in spans(0, len(episode), episode.space.leaves[path]):
        for frame in map(as_rgb, read_key(episode, path, rows)):
            patches.append(patch_means(frame))
            brightest.append(frame[::2, ::2].max())
    is_black = np.array(brightest) < _BLACK_LEVEL
    if is_black.any():
        yield Finding(path_text(path), f"black at {_steps(is_black)}", int(is_black.argmax()))
    is_frozen = frozen_frames(np.array(patches)) & ~is_black
    if is_frozen.any():
        yield Finding(path_text(path), f"frozen at {_steps(is_frozen)}", int(is_frozen.argmax()))


def _of_times(key: str, times: Host, fps: float | None) -> Iterator[Finding]:
    steps = np.diff(times.astype(float))
    period = float(np.median(steps)) if len(steps) > 2 or not fps else 1 / fps
    is_gap = np.append(False, steps > _GAP_PERIODS * period)
    if is_gap.any() and period > 0:
        text = f"a gap of up to {steps.max() / period:.1f} periods before {_steps(is_gap)}"
        yield Finding(key, text, int(is_gap.argmax()))
    is_back = np.append(False, steps <= 0)
    if is_back.any():
        yield Finding(key, f"does not advance at {_steps(is_back)}", int(is_back.argmax()))


def _of_numbers(episode: Batch, path: KeyPath) -> Iterator[Finding]:
    leaf = episode.space.leaves[path]
    key = path_text(path)
    is_bad = []
    varies = np.zeros(math.prod(leaf.shape), bool)
    first = None
    for rows in spans(0, len(episode), leaf):
        values = read_key(episode, path, rows).reshape(len(rows), -1)
        first = values[0] if first is None else first
        is_bad.append(~np.isfinite(values).all(1))
        varies |= (values != first).any(0)
    bad = np.concatenate(is_bad)
    if bad.any():
        yield Finding(key, f"NaN or infinite at {_steps(bad)}", int(bad.argmax()))
    constant = np.flatnonzero(~varies)
    if len(leaf.shape) == 1 and len(episode) > 1 and len(constant):
        names = getattr(leaf, "names", None) or range(leaf.shape[0])
        which = "all dimensions" if len(constant) == len(names) else some_of([names[at] for at in constant], 5)
        yield Finding(key, f"constant in this episode: {which}")


def _is_time(path: KeyPath, leaf: LeafSpace) -> bool:
    return bool(path) and path[-1] in TIME_KEYS and leaf.shape in ((), (1,)) and not leaf.dtype.hasobject


def check_episode(episode: Batch) -> list[Finding]:
    """Black and frozen cameras, gaps in time, NaNs and constant dimensions."""
    findings: list[Finding] = []
    shown = cameras(episode)
    for path, leaf in episode.space.leaves.items() if len(episode) else ():
        if path in shown:
            findings += _of_camera(episode, path)
        elif _is_time(path, leaf) and len(episode) > 1:
            times = read_key(episode, path, np.arange(len(episode))).reshape(-1)
            findings += _of_times(path_text(path), times, episode.metadata.get("fps"))
        if path not in shown and is_float(leaf.dtype):
            findings += _of_numbers(episode, path)
    return findings
