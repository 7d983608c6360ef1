"""Replay buffers: a ring of steps over ordinary storages.

`ReplayBuffer` and `SharedReplayBuffer` are fronts for a `ReplayCore`. The core adds steps to a `StepStore`, which is a
`StepIndex` (ids, streams, episodes) and the storages of the values. Views and samplers read it through a Node and a
Timeline. Each shard of the Ray buffer is such a core too. A `SavedBuffer` reads a save where it lies.

It may use `samplers`, `batches`, `datasets`, `storages`, `files` and `common`.
"""

from ._arguments import flatten_leading, infer_step_space, is_empty_and_untyped
from ._base import BufferBase
from ._blocks import MANIFEST as SAVE_MANIFEST
from ._buffer import ReplayBuffer
from ._holder import Holder
from ._reading import core_of
from ._saved import SavedBuffer
from ._shared import SharedReplayBuffer

__all__ = [
    "SAVE_MANIFEST",
    "BufferBase",
    "Holder",
    "ReplayBuffer",
    "SavedBuffer",
    "SharedReplayBuffer",
    "core_of",
    "flatten_leading",
    "infer_step_space",
    "is_empty_and_untyped",
]
