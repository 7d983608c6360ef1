"""Local paths that do not take a fault of the disk for an absence."""

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from ._faults import raise_if_fault, reading

if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # Python 3.11 cannot subclass Path itself.


def status_of(path: str | os.PathLike[str], follow_symlinks: bool = True) -> os.stat_result | None:
    """The status of what is at `path`, None if nothing is, and a ReadError if the disk cannot say."""
    try:
        return os.stat(path, follow_symlinks=follow_symlinks)
    except ValueError:  # No file can have such a name.
        return None
    except OSError as error:
        raise_if_fault(error, path)
        return None


class LocalPath(_SystemPath):
    """A Path whose questions raise a ReadError where pathlib's answer False or raise an OSError, by Python version."""

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        with reading(self):
            return os.stat(self, follow_symlinks=follow_symlinks)

    def _mode(self, follow_symlinks: bool) -> int:
        status = status_of(self, follow_symlinks)
        return 0 if status is None else status.st_mode

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return status_of(self, follow_symlinks) is not None

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(follow_symlinks=False))
