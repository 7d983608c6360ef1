"""The tree of nodes behind every Batch: storages and buffers are its leaves, and views lie above them.

Start with `_node`, then `_plan`, `_view` and `_row_map`. Nothing here knows of Batch, which is a front for one node.
It may use `common`, `files`, `storages` and uniframe_interface.
"""

from ._advantages import with_advantages
from ._assembled import AssembledNode, Source
from ._by_source import nodes_by_source
from ._cache import cached
from ._chosen import ChosenNode
from ._combined import CombinedNode, common_space, interleave
from ._derived import with_indices, with_lookup, with_metadata, with_returns
from ._device import in_backend, is_on_device
from ._episodes import Describe, Episodes, cut_from
from ._idle import moving_steps, rest_tolerance, sampled_episodes, without_idle
from ._index import check_index
from ._live import BufferLock, while_held
from ._mapping import map_node
from ._moments import QUANTILES, Moments
from ._node import Node, Write, keys_of
from ._opened import Descent, descents, source_numbers, storages_below
from ._opened_from import OpenedFrom
from ._padded import padded_alike
from ._pictures import first_storage, picture_paths
from ._plan import READ_KEY, SAMPLE_ROWS, STORAGE_READER, Finish, Origin, ReadPlan
from ._row_times import RowTimes, in_steps
from ._stats import measure, stats
from ._stored import StorageNode
from ._subset import filter_episodes, in_pieces, split, subset_of_episodes, subset_of_rows
from ._timing import has_timestamps, rates_of, stated_rates, timestamps_of
from ._transitions import ARRIVING, CONVENTIONS, PAIRINGS, REWARD_ARRIVING, UNDECIDED, transitions
from ._view import RegroupedNode, ViewNode, below_views, selected
from ._whole_windows import WholeWindowsNode
from ._windows import Offsets, Pad, WindowNode, blank_out

__all__ = [
    "ARRIVING",
    "CONVENTIONS",
    "PAIRINGS",
    "QUANTILES",
    "READ_KEY",
    "REWARD_ARRIVING",
    "SAMPLE_ROWS",
    "STORAGE_READER",
    "UNDECIDED",
    "AssembledNode",
    "BufferLock",
    "ChosenNode",
    "CombinedNode",
    "Descent",
    "Describe",
    "Episodes",
    "Finish",
    "Moments",
    "Node",
    "Offsets",
    "OpenedFrom",
    "Origin",
    "Pad",
    "ReadPlan",
    "RegroupedNode",
    "RowTimes",
    "Source",
    "StorageNode",
    "ViewNode",
    "WholeWindowsNode",
    "WindowNode",
    "Write",
    "below_views",
    "blank_out",
    "cached",
    "check_index",
    "common_space",
    "cut_from",
    "descents",
    "filter_episodes",
    "first_storage",
    "has_timestamps",
    "in_backend",
    "in_pieces",
    "in_steps",
    "interleave",
    "is_on_device",
    "keys_of",
    "map_node",
    "measure",
    "moving_steps",
    "nodes_by_source",
    "padded_alike",
    "picture_paths",
    "rates_of",
    "rest_tolerance",
    "sampled_episodes",
    "selected",
    "source_numbers",
    "split",
    "stated_rates",
    "stats",
    "storages_below",
    "subset_of_episodes",
    "subset_of_rows",
    "timestamps_of",
    "transitions",
    "while_held",
    "with_advantages",
    "with_indices",
    "with_lookup",
    "with_metadata",
    "with_returns",
    "without_idle",
]
