"""Stores each frame of a stacked observation once."""

from typing import Any

import numpy as np

import uniframe_interface as ui
from uniframe_interface.arrays import Host

_NONE = -1


class Stacks:
    """Parts stacks into their newest frames, for a ring with `frame_stack`, and puts samples together again.

    The ring repeats an episode's first frame, where VecFrameStack has zeros, so the key `blanks` counts those. A stack
    that cannot be rebuilt like this, as one from the middle of an episode, is kept whole, under the number in `whole`.
    """

    def __init__(self, size: int, axis: int, obs: ui.BoxSpace, envs: int, capacity: int) -> None:
        if obs.shape[axis] % size:
            raise ValueError(f"an observation of shape {obs.shape} is no stack of {size} frames")
        self._size = size
        self._axis = axis % len(obs.shape) + 1
        self._steps_kept = capacity // envs
        self._steps = 0
        shape = list(obs.shape)
        shape[axis] //= size
        frame = ui.BoxSpace(None, None, shape, obs.dtype)
        counts = {"blanks": ui.BoxSpace(None, None, (), np.int16), "whole": ui.BoxSpace(None, None, (), np.int64)}
        self.spaces = {"obs": frame, **counts}
        self.spaces |= {f"next_{name}": space for name, space in self.spaces.items()}
        self._wholes: dict[int, tuple[int, Host]] = {}
        self._next_number = 0
        self._in_ring = np.zeros((envs, size, *shape), obs.dtype)  # What the ring shows as each env's last next_obs.
        self._blanks = np.zeros(envs, np.int16)
        self._is_open = np.zeros(envs, bool)
        self.is_in_step = True  # Whether the last step that was parted has been noted.

    def _parted(self, stacks: Host) -> Host:
        return np.stack(np.split(stacks, self._size, self._axis), 1)

    def _blanked(self, frames: Host, blanks: Host) -> Host:
        """Changes `frames`."""
        frames[np.arange(self._size) < blanks[:, None]] = 0
        return frames

    def _keep_odd_ones(self, stacks: Host, frames: Host, in_ring: Host, blanks: Host) -> Host:
        numbers = np.full(len(stacks), _NONE)
        rebuilt = self._blanked(in_ring.copy(), blanks)
        for env in np.flatnonzero((rebuilt != frames).reshape(len(frames), -1).any(1)).tolist():
            numbers[env] = self._next_number
            self._wholes[self._next_number] = self._steps, stacks[env].copy()
            self._next_number += 1
        return numbers

    def parted(self, obs: Host, next_obs: Host) -> dict[str, Host]:
        """The keys of a step. Call `note_added` once the ring has taken it."""
        self.is_in_step = False
        frames, next_frames = self._parted(obs), self._parted(next_obs)
        pairs = zip(frames[:, -1], self._in_ring[:, -1], strict=True)
        goes_on = self._is_open & [new.tobytes() == last.tobytes() for new, last in pairs]
        in_ring = self._in_ring.copy()
        in_ring[~goes_on] = frames[~goes_on, -1:]
        begins_blank = ~frames[:, :-1].reshape(len(frames), -1).any(1)
        blanks = np.where(goes_on, self._blanks, begins_blank * (self._size - 1)).astype(np.int16)
        next_blanks = np.maximum(blanks - 1, 0)
        next_in_ring = np.concatenate([in_ring[:, 1:], next_frames[:, -1:]], 1)
        self._after = next_in_ring, next_blanks
        return {
            "obs": frames[:, -1],
            "blanks": blanks,
            "whole": self._keep_odd_ones(obs, frames, in_ring, blanks),
            "next_obs": next_frames[:, -1],
            "next_blanks": next_blanks,
            "next_whole": self._keep_odd_ones(next_obs, next_frames, next_in_ring, next_blanks),
        }

    def note_added(self, done: Host) -> None:
        self._in_ring, self._blanks = self._after
        self._is_open = ~done
        self._steps += 1
        self.is_in_step = True
        while self._wholes and next(iter(self._wholes.values()))[0] < self._steps - self._steps_kept:
            del self._wholes[next(iter(self._wholes))]

    def forget_episodes(self) -> None:
        self._is_open = np.zeros_like(self._is_open)

    def joined(self, rows: dict[str, Any], prefix: str) -> Host:
        """The stacks of a sample's `obs`, or with the prefix "next_" of its `next_obs`."""
        frames = self._blanked(rows[f"{prefix}obs"], rows[f"{prefix}blanks"])
        frames = np.moveaxis(frames, 1, self._axis)
        stacks = frames.reshape(*frames.shape[: self._axis], -1, *frames.shape[self._axis + 2 :])
        numbers = rows[f"{prefix}whole"]
        for row in np.flatnonzero(numbers != _NONE).tolist():
            stacks[row] = self._wholes[int(numbers[row])][1]
        return stacks
