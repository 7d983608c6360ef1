"""Finds the frames in which a camera repeats one picture, also after lossy coding.

An encoder codes a repeated picture as no change at all, except where it quantises the picture anew, as at a keyframe.
There the picture flickers by a few levels. A live camera that looks at a still scene changes by as little, but it does
so in every frame. So a camera is frozen where most frames repeat the one before, and the others only flicker.
"""

from collections.abc import Iterator

import numpy as np

from uniframe_interface.arrays import Host

# Changes in the mean of a patch, in levels of 255. H.264, HEVC and AV1 flickered by up to 3.6 on real footage.
_REPEAT_LEVELS = 0.1
_FLICKER_LEVELS = 5.0
_LEAST_SHARE_OF_REPEATS = 0.6  # A camera at half the rate of the recording repeats every second frame.
_MOST_FLICKERS_IN_A_ROW = 2


def _runs_of_one_picture(patches: Host, is_repeat: Host) -> Iterator[slice]:
    """Each run begins with a frame that the next one repeats, and ends with a repeat."""
    first = last = None
    for frame in np.flatnonzero(is_repeat).tolist():
        if first is not None and last is not None:
            is_near = frame - last <= _MOST_FLICKERS_IN_A_ROW + 1
            if is_near and np.abs(patches[last : frame + 1] - patches[first]).max() < _FLICKER_LEVELS:
                last = frame
                continue
            yield slice(first, last + 1)
        first = frame - 1
        last = frame
    if first is not None and last is not None:
        yield slice(first, last + 1)


def frozen_frames(patches: Host, least_frames: int) -> Host:
    """Whether each frame of an episode, given as the means of its patches, is part of a freeze."""
    is_repeat = np.zeros(len(patches), bool)
    is_repeat[1:] = np.abs(np.diff(patches, axis=0)).max(axis=1) < _REPEAT_LEVELS
    least_frames = min(least_frames, len(patches))
    is_frozen = np.zeros(len(patches), bool)
    for run in _runs_of_one_picture(patches, is_repeat):
        repeats = is_repeat[run][1:]
        if len(repeats) + 1 >= least_frames and repeats.mean() >= _LEAST_SHARE_OF_REPEATS:
            is_frozen[run] = True
    return is_frozen
