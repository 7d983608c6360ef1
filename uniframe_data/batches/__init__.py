"""Batch, its episodes, and the views over it."""

from ._base import Batch
from ._combined import CombinedBatch
from ._episodes import Episodes
from ._stacks import FrameStackBatch, SliceStackBatch
from ._stored import StorageBatch, from_arrays

__all__ = ["Batch", "CombinedBatch", "Episodes", "FrameStackBatch", "SliceStackBatch", "StorageBatch", "from_arrays"]
