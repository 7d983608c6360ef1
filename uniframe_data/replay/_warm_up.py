"""Calls each kernel of the replay buffer once, so that numba's cache has them. `python -m` runs it."""

import numpy as np

from ..samplers import PrioritizedSampler, SliceSampler
from ._buffer import ReplayBuffer

if __name__ == "__main__":
    buffer = ReplayBuffer(8, sampler=PrioritizedSampler())
    for number in range(4):
        buffer.add(reward=np.float32(number))
    index = buffer.sample(1)["index"]
    buffer.update_priorities(index, np.ones(1))
    buffer.update(index, reward=np.ones(1, np.float32))
    buffer.n_step = 2
    buffer.sample(1)
    for base in (None, PrioritizedSampler()):
        buffer.sampler = SliceSampler(2, base=base)
        buffer.sample(1)
