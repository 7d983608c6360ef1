"""What stands for the content of a dataset's files, without reading them."""

import os
from pathlib import Path

from ..common import UniframeError
from ._listing import files_below
from ._source import SourceFile, StorePath

_SECOND = 10**9


def stamp(root: Path, opened_at: int, choices: object) -> object:
    """None if a file has changed since `opened_at`: what was read may then be of either version.

    The time of the last change of status counts too, which no program can set back.
    """
    found: list[object] = [str(root), choices]
    try:
        for path in files_below(root, hidden=(".zarray",)) if root.is_dir() else [root]:
            if isinstance(path, StorePath):
                found.append(SourceFile.at(path))
            elif path.exists():
                status = os.stat(path)
                coarseness = 0 if status.st_ctime_ns % _SECOND else 2 * _SECOND
                if max(status.st_ctime_ns, status.st_mtime_ns) + coarseness >= opened_at:
                    return None
                found.append((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
    except (OSError, UniframeError):
        return None
    return found
