"""Tells whether the files of an array in a local folder are still those that were opened."""

import hashlib
from pathlib import Path

from ...common import changed
from ...files import files_below, status_of


class Survey:
    """What a visit to every file found, in a form that pickles small. Unlike a Snapshot, it notices a removed file.

    A file whose status has not changed since the newest change before opening is as it was. Any other may only have
    got a new owner or link, so the names, sizes and times of all the files are then compared, as one digest.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digest, self._newest, self._inode = self._visit_all()

    def _visit_all(self) -> tuple[bytes, int, int]:
        files = list(files_below(self._folder, hidden=(".zarray",)))
        digest = hashlib.sha256()
        newest = 0
        for path in files:
            status = status_of(path)
            if status:
                digest.update(repr((str(path), status.st_size, status.st_mtime_ns)).encode())
                newest = max(newest, status.st_ctime_ns, status.st_mtime_ns)
        for folder in {self._folder, *(path.parent for path in files)}:
            status = status_of(folder)
            if status:
                newest = max(newest, status.st_ctime_ns, status.st_mtime_ns)
        status = status_of(self._folder)
        return digest.digest(), newest, status.st_ino if status else 0

    def _is_untouched(self, path: Path) -> bool:
        status = status_of(path)
        if status is None:  # Removing a file changes its folder.
            return path != self._folder and self._is_untouched(path.parent)
        return max(status.st_ctime_ns, status.st_mtime_ns) <= self._newest

    def check(self, name: str) -> None:
        """Raises unless what has just been read of this file, or its absence, is as it was on opening."""
        folder = status_of(self._folder)
        if folder and folder.st_ino == self._inode and self._is_untouched(self._folder / name):
            return
        digest, newest, inode = self._visit_all()
        if digest != self._digest:
            raise changed(str(self._folder / name))
        self._newest = newest
        self._inode = inode
