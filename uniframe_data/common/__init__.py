"""What every folder uses: errors, row arithmetic, threads, and locks that are safe under Ctrl-C.

It uses only `uniframe_interface`.
"""

from uniframe_interface.interrupts import Latch, Lock, completely, locked, uninterrupted

from . import step_names
from ._arguments import as_index, at_least, positive
from ._cores import cores_of_rank
from ._errors import (
    ChangedFileError,
    CorruptDataError,
    DataWarning,
    HardwareError,
    MissingFileError,
    PathTakenError,
    ReadError,
    UniframeError,
    UnknownFormatError,
    WriteError,
    changed,
    naming_key,
    some_of,
)
from ._extras import need
from ._key_names import KeyNames
from ._permutation import Permutation
from ._rows import Parts, Request, Rows, groups, map_shared, paths_by_rows, ranges, rows_within, run_starts, spans
from ._threads import NO_COLLECTION, ThreadPool, map_waiting, retire_helpers, run_parallel, thread_count

__all__ = [
    "NO_COLLECTION",
    "ChangedFileError",
    "CorruptDataError",
    "DataWarning",
    "HardwareError",
    "KeyNames",
    "Latch",
    "Lock",
    "MissingFileError",
    "Parts",
    "PathTakenError",
    "Permutation",
    "ReadError",
    "Request",
    "Rows",
    "ThreadPool",
    "UniframeError",
    "UnknownFormatError",
    "WriteError",
    "as_index",
    "at_least",
    "changed",
    "completely",
    "cores_of_rank",
    "groups",
    "locked",
    "map_shared",
    "map_waiting",
    "naming_key",
    "need",
    "paths_by_rows",
    "positive",
    "ranges",
    "retire_helpers",
    "rows_within",
    "run_parallel",
    "run_starts",
    "some_of",
    "spans",
    "step_names",
    "thread_count",
    "uninterrupted",
]
