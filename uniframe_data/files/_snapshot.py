"""Holds the files of a folder to what they were when a dataset was opened, without visiting them all then."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..common import changed
from ._local import status_of
from ._source import StorePath

_MOST_REMEMBERED = 4096
_MOST_PICKLED = 32
_CLOCK_TICK_NS = 10_000_000
_FRESH_NS = 60 * 10**9


def _last_change(status: os.stat_result) -> int:
    """No program can set back the time of a change of status. On Windows it is the time of creation instead."""
    return status.st_ctime_ns if os.name == "posix" else max(status.st_ctime_ns, status.st_mtime_ns)


def _newest_change(root: Path) -> int:
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(root) for name in names)
    return max((_last_change(status) for status in map(status_of, paths) if status is not None), default=0)


class Snapshot:
    """The moment at which a folder was opened, for files that are first looked at later, such as chunks and pictures.

    A file is suspect if it has been touched since that moment, if it differs from when it was last seen, or if another
    folder has taken this one's place. A suspect file is an error, unless `is_intact(path, size)` vouches for it.
    A remote store needs none of this, since it has a version for each file.
    """

    def __init__(self, root: Path, is_intact: Callable[[str, int], bool] | None = None) -> None:
        self._root = root
        self._is_intact = is_intact
        self._moment = time.time_ns()
        self._seen: dict[str, tuple[int, int, int]] = {}
        self._folder = None if isinstance(root, StorePath) else status_of(root)
        if is_intact is None and self._folder is not None and _last_change(self._folder) > self._moment - _FRESH_NS:
            self._allow_for_clocks()

    def _allow_for_clocks(self) -> None:
        """A file server's clock may be ahead of ours, and the times that files get lag by up to a tick."""
        newest = _newest_change(self._root)
        if 0 <= time.time_ns() - newest < _CLOCK_TICK_NS:
            time.sleep(_CLOCK_TICK_NS / 10**9)
        self._moment = max(newest, self._moment - _CLOCK_TICK_NS)

    def check(self, path: str, status: os.stat_result) -> None:
        """Raises unless a file with this status has the content that it had at the moment."""
        version = status.st_mtime_ns, status.st_size, status.st_ino
        seen = self._seen.get(path)
        if seen == version:
            return
        if seen is not None and (seen[:2] != version[:2] or self._is_intact is not None):
            is_suspect = True
        else:  # Some mounts number their files anew, so an inode alone condemns none.
            is_suspect = _last_change(status) > self._moment or self._folder_was_replaced()
        if is_suspect and not (self._is_intact is not None and self._is_intact(path, status.st_size)):
            raise changed(path)
        if is_suspect or len(self._seen) < _MOST_REMEMBERED:
            self._seen[path] = version

    def _folder_was_replaced(self) -> bool:
        before = self._folder
        now = status_of(self._root)
        if before is None or now is None:
            return False
        return now.st_ino != before.st_ino and now.st_mtime_ns != before.st_mtime_ns

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_seen": dict(list(self._seen.items())[:_MOST_PICKLED])}
