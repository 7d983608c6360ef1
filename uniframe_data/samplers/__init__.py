"""Which rows to read."""

from ._base import Sampler
from ._hindsight import HindsightSampler
from ._mixture import MixtureSampler
from ._prioritized import PrioritizedSampler
from ._sampling import Sampling
from ._sequences import EpisodeSampler, SliceSampler
from ._uniform import UniformSampler, WithoutReplacementSampler

__all__ = [
    "EpisodeSampler",
    "HindsightSampler",
    "MixtureSampler",
    "PrioritizedSampler",
    "Sampler",
    "Sampling",
    "SliceSampler",
    "UniformSampler",
    "WithoutReplacementSampler",
]
