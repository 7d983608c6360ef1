"""Calls each kernel of the replay buffer once, the most needed first, so that numba's cache has them.

`python -m` runs it.
"""

import numpy as np

from uniframe_interface.backends import NUMPY

from ..samplers import PrioritizedSampler, SliceSampler
from ._buffer import ReplayBuffer
from ._device_index import DeviceIndex
from ._memory import Memory


def _use(reward: np.generic) -> None:
    buffer = ReplayBuffer(8)
    for number in range(4):
        buffer.add(action=number, reward=reward)
    buffer.sample(1)
    buffer.sampler = PrioritizedSampler()
    index = buffer.sample(1)["index"]
    buffer.update_priorities(index, np.ones(1))
    buffer.update(index, action=np.ones(1, int))
    buffer.n_step = 2
    buffer.sample(1)
    for base in (None, PrioritizedSampler()):
        buffer.sampler = SliceSampler(2, base=base)
        buffer.sample(1)


def _confirm() -> None:
    DeviceIndex(8, 1, 0, 1, Memory(), NUMPY).wait_for_report()


if __name__ == "__main__":
    _use(np.float32(1))
    _confirm()
    _use(np.float64(1))
