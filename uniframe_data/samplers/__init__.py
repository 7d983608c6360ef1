"""Samplers choose the steps of a sample from a Timeline, and a Reader reads them for a buffer, a Loader or a Sampling.

It may use `common` and `batches`. `_sum_tree` imports numba, and is loaded at the first prioritized draw.
"""

from ._base import Sampler
from ._draw import Draw, NothingToSample
from ._goals import GoalSampler
from ._hindsight import HindsightSampler
from ._holding import raise_hidden_interrupt
from ._mixture import MixtureSampler
from ._mixture_reader import reader_of
from ._n_step import discounted_sums
from ._prioritized import Priorities, PrioritizedSampler
from ._reader import BufferReader, HasSampleReader, Reader, SampleReader, check_ids, without_padding
from ._recency import RecencySampler
from ._roles import Roles, roles_of, warn_of_unused_boundaries
from ._sampling import Sampling
from ._saving import sampler_from_json, sampler_to_json
from ._sequences import EpisodeSampler, SliceSampler
from ._settings import advice_for, check_assignment
from ._timeline import WHOLE_EPISODE, Timeline
from ._tracing import check_change_is_not_traced, check_sampling_is_not_traced
from ._uniform import UniformSampler, WithoutReplacementSampler
from ._wrapper import BASE, WrapperSampler, layers_of, takes_priorities

__all__ = [
    "BASE",
    "WHOLE_EPISODE",
    "BufferReader",
    "Draw",
    "EpisodeSampler",
    "GoalSampler",
    "HasSampleReader",
    "HindsightSampler",
    "MixtureSampler",
    "NothingToSample",
    "Priorities",
    "PrioritizedSampler",
    "Reader",
    "RecencySampler",
    "Roles",
    "SampleReader",
    "Sampler",
    "Sampling",
    "SliceSampler",
    "Timeline",
    "UniformSampler",
    "WithoutReplacementSampler",
    "WrapperSampler",
    "advice_for",
    "check_assignment",
    "check_change_is_not_traced",
    "check_ids",
    "check_sampling_is_not_traced",
    "discounted_sums",
    "layers_of",
    "raise_hidden_interrupt",
    "reader_of",
    "roles_of",
    "sampler_from_json",
    "sampler_to_json",
    "takes_priorities",
    "warn_of_unused_boundaries",
    "without_padding",
]
