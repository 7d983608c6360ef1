"""Shuffling in blocks: runs of neighbouring rows are decoded in one go, and mixed in a pool.

A `BlockOrder` says which rows come when, and a `BlockPool` holds the open runs of one source, in a process's own
memory or in memory that workers share. `Blocks` puts these together for an epoch, with or without a sampler.
"""

from ._blocks import BlockOptions, Blocks
from ._pool import BATCHES_UNDER_WAY

__all__ = ["BATCHES_UNDER_WAY", "BlockOptions", "Blocks"]
