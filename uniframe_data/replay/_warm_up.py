"""Calls each kernel of the replay buffer once, so that numba's cache has them. `python -m` runs it."""

import numpy as np

from ..samplers import PrioritizedSampler, SliceSampler
from ._buffer import ReplayBuffer


def _use(reward: np.generic) -> None:
    buffer = ReplayBuffer(8, sampler=PrioritizedSampler())
    for number in range(4):
        buffer.add(action=number, reward=reward)
    index = buffer.sample(1)["index"]
    buffer.update_priorities(index, np.ones(1))
    buffer.update(index, action=np.ones(1, int))
    buffer.n_step = 2
    buffer.sample(1)
    for base in (None, PrioritizedSampler()):
        buffer.sampler = SliceSampler(2, base=base)
        buffer.sample(1)


if __name__ == "__main__":
    _use(np.float32(1))
    _use(np.float64(1))
