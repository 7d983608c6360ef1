"""Robot logs, read in place: a Batch for each topic.

`_recordings` finds the files. `_scan` reads each once, through `containers` and `messages`, and keeps its small fields
as columns in the cache. `_channel` joins those of a topic, with storages that fetch its pictures or points from the log
itself. This folder uses `batches`, `storages`, `files` and `common`.
"""

from ._channel import in_time_order, open_logs
from ._joints import with_joints_held
from ._kinds import LAYOUT_FIELDS, is_constant, is_status
from ._recordings import has_logs

__all__ = [
    "LAYOUT_FIELDS",
    "has_logs",
    "in_time_order",
    "is_constant",
    "is_status",
    "open_logs",
    "with_joints_held",
]
