"""Batch, its episodes, and the views over it.

A Batch is the front that users hold. Its rows come from a Node, and `nodes/` has the tree of those, which knows nothing
of Batch; so Batch's methods can make views without an import cycle. Other folders reach the tree with `node_of`.
This folder may use `common`, `files`, `storages` and uniframe_interface.
"""

from ._batch import Batch, BufferNode, batch_of, check_batch, node_of
from ._combined import CombinedBatch
from ._functions import (
    first_origin,
    is_live,
    next_values,
    origin_of,
    pictures,
    read_leaves,
    split_by_source,
    with_episode_metadata,
)
from ._stacks import FrameStackBatch, SliceStackBatch
from ._stored import StorageBatch, from_arrays
from ._view_base import View
from .nodes import (
    ARRIVING,
    CONVENTIONS,
    PAIRINGS,
    QUANTILES,
    READ_KEY,
    REWARD_ARRIVING,
    SAMPLE_ROWS,
    UNDECIDED,
    AssembledNode,
    CombinedNode,
    Describe,
    Episodes,
    Finish,
    Moments,
    Node,
    Origin,
    ReadPlan,
    Source,
    Write,
    below_views,
    blank_out,
    check_index,
    common_space,
    interleave,
    measure,
    while_held,
)

__all__ = [
    "ARRIVING",
    "CONVENTIONS",
    "PAIRINGS",
    "QUANTILES",
    "READ_KEY",
    "REWARD_ARRIVING",
    "SAMPLE_ROWS",
    "UNDECIDED",
    "AssembledNode",
    "Batch",
    "BufferNode",
    "CombinedBatch",
    "CombinedNode",
    "Describe",
    "Episodes",
    "Finish",
    "FrameStackBatch",
    "Moments",
    "Node",
    "Origin",
    "ReadPlan",
    "SliceStackBatch",
    "Source",
    "StorageBatch",
    "View",
    "Write",
    "batch_of",
    "below_views",
    "blank_out",
    "check_batch",
    "check_index",
    "common_space",
    "first_origin",
    "from_arrays",
    "interleave",
    "is_live",
    "measure",
    "next_values",
    "node_of",
    "origin_of",
    "pictures",
    "read_leaves",
    "split_by_source",
    "while_held",
    "with_episode_metadata",
]
