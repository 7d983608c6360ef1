"""Bytes, wherever they lie. It uses `common` and `uniframe_interface`, and nothing here is public.

- Finding files: `locate` turns a path or URL into a path, and `children` and `files_below` list it.
- Reading: a `SourceFile` is one version of a file, and a `Snapshot` holds a folder to the moment of its opening.
  `hiding_no_fault` and `raise_if_fault` keep a failing disk or server from being taken for missing data.
- Writing: a `Folder` holds a storage's growing files, and `replacing` writes a file whole or not at all.
  `prepare_destination` and `claim_for_writing` come before any work.
- Keeping: bounded `Pool`s in memory, `cache_path` on disk, and `Scratch`, which a later job removes if this one dies.
- Sharing between processes: a `SharedFile` of memory, and `shelved` tables.

The modules for remote stores, and their clients, are imported only when `locate` is given a URL.
"""

from ._atomic import remove_unfinished, replacing, sync, sync_directory
from ._cache import cache_path, scratch_directory
from ._claim import Claim
from ._destination import claim_for_writing, is_clutter, prepare_destination
from ._faults import hiding_no_fault, raise_if_fault, read_error
from ._folder import Access, Extent, Folder, MemoryFolder, as_bytes, crc32, file_checksum, writing
from ._json import parse_json, read_json, read_json_lines
from ._listing import children, files_below, inside, is_there, names_in, natural_order, walk
from ._local import status_of
from ._locate import locate
from ._npy import GrowingArray
from ._pool import HANDLES, INDEXES, UNPACKED, Pool
from ._remembering import recall, remember
from ._scratch import Scratch, remove_abandoned
from ._shared import CAN_SHARE_MEMORY, SharedFile, nameless_file
from ._shelf import open_shelf, shelved
from ._snapshot import Snapshot
from ._source import PathLike, SourceFile, absolute, is_remote, is_url, read_whole
from ._spool import Spool
from ._stamp import stamp
from ._trimming import make_room

__all__ = [
    "CAN_SHARE_MEMORY",
    "HANDLES",
    "INDEXES",
    "UNPACKED",
    "Access",
    "Claim",
    "Extent",
    "Folder",
    "GrowingArray",
    "MemoryFolder",
    "PathLike",
    "Pool",
    "Scratch",
    "SharedFile",
    "Snapshot",
    "SourceFile",
    "Spool",
    "absolute",
    "as_bytes",
    "cache_path",
    "children",
    "claim_for_writing",
    "crc32",
    "file_checksum",
    "files_below",
    "hiding_no_fault",
    "inside",
    "is_clutter",
    "is_remote",
    "is_there",
    "is_url",
    "locate",
    "make_room",
    "nameless_file",
    "names_in",
    "natural_order",
    "open_shelf",
    "parse_json",
    "prepare_destination",
    "raise_if_fault",
    "read_error",
    "read_json",
    "read_json_lines",
    "read_whole",
    "recall",
    "remember",
    "remove_abandoned",
    "remove_unfinished",
    "replacing",
    "scratch_directory",
    "shelved",
    "stamp",
    "status_of",
    "sync",
    "sync_directory",
    "walk",
    "writing",
]
