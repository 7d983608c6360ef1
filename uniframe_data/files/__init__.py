"""Bytes: source files, bounded pools, atomic writes and the cache directory. Nothing here is public."""

from ._atomic import remove_unfinished, replacing
from ._cache import cache_path, scratch_directory
from ._destination import claim_for_writing, is_clutter, prepare_destination
from ._faults import hiding_no_fault, raise_if_fault
from ._folder import Access, Extent, Folder, MemoryFolder, as_bytes, crc32, writing
from ._json import parse_json, read_json, read_json_lines
from ._locate import locate
from ._npy import GrowingArray
from ._pool import HANDLES, INDEXES, UNPACKED, Pool
from ._scratch import Scratch, remove_abandoned
from ._snapshot import Snapshot
from ._source import (
    PathLike,
    SourceFile,
    absolute,
    children,
    files_below,
    inside,
    is_there,
    is_url,
    natural_order,
    walk,
)
from ._spool import Spool
from ._stamp import stamp

__all__ = [
    "HANDLES",
    "INDEXES",
    "UNPACKED",
    "Access",
    "Extent",
    "Folder",
    "GrowingArray",
    "MemoryFolder",
    "PathLike",
    "Pool",
    "Scratch",
    "Snapshot",
    "SourceFile",
    "Spool",
    "absolute",
    "as_bytes",
    "cache_path",
    "children",
    "claim_for_writing",
    "crc32",
    "files_below",
    "hiding_no_fault",
    "inside",
    "is_clutter",
    "is_there",
    "is_url",
    "locate",
    "natural_order",
    "parse_json",
    "prepare_destination",
    "raise_if_fault",
    "read_json",
    "read_json_lines",
    "remove_abandoned",
    "remove_unfinished",
    "replacing",
    "scratch_directory",
    "stamp",
    "walk",
    "writing",
]
