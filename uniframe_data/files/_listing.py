"""Finds the files of a dataset, in a local directory or in a remote one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..common import CorruptDataError, UniframeError, run_parallel
from ._faults import raise_if_fault, reading
from ._local import LocalPath
from ._source import StorePath

_NOT_DATA = (".", "__MACOSX", "lost+found")


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts demo_2 before demo_10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", str(name)))]


def children(directory: Path, hidden: tuple[str, ...] = ()) -> list[tuple[str, bool]]:
    """The names in natural order, and whether each is a directory. Of hidden names, only those in `hidden`."""
    if isinstance(directory, StorePath):
        entries = [(entry.name, entry.is_dir()) for entry in directory.iterdir()]
    else:
        try:
            with os.scandir(directory) as scan:
                entries = [(entry.name, entry.is_dir()) for entry in scan]
        except OSError as error:
            raise_if_fault(error, directory)
            raise UniframeError(f"cannot be listed: {error.strerror}", directory) from None
    shown = (entry for entry in entries if entry[0] in hidden or not entry[0].startswith(_NOT_DATA))
    return sorted(shown, key=lambda entry: natural_order(entry[0]))


def names_in(directory: Path) -> list[str]:
    """As `children`, for a folder of very many files: only the names, in any order."""
    if isinstance(directory, StorePath):
        names = [entry.name for entry in directory.iterdir()]
    else:
        with reading(directory):
            names = os.listdir(directory)
    return [name for name in names if not name.startswith(_NOT_DATA)]


def files_below(directory: Path, *suffixes: str, hidden: tuple[str, ...] = ()) -> Iterator[Path]:
    """The files with one of these suffixes, in natural order and without hidden ones."""
    seen: set[object] = set()

    def visit(folder: Path) -> Iterator[Path]:
        real = folder if isinstance(folder, StorePath) else os.path.realpath(folder)
        if real in seen:  # A link leads back up.
            return
        seen.add(real)
        for name, is_directory in children(folder, hidden):
            if is_directory:
                yield from visit(folder / name)
            elif not suffixes or name.lower().endswith(suffixes):
                yield folder / name

    return visit(directory) if directory.is_dir() else iter(())


def walk(directory: Path, *suffixes: str) -> list[Path]:
    level = [directory] if isinstance(directory, StorePath) and directory.is_dir() else []
    while level:  # The store keeps its listings, so all the folders of a level are asked for at once.
        run_parallel(names_in, level, waits=True)
        level = [folder / name for folder in level for name, is_directory in children(folder) if is_directory]
    return list(files_below(directory, *suffixes))


def is_there(path: Path) -> bool:
    """A link whose target is missing counts: it is a file that has not been downloaded."""
    strict = path if isinstance(path, StorePath) else LocalPath(path)
    return strict.exists() or strict.is_symlink()


def inside(root: Path, relative: str, named_by: Path) -> Path:
    """`root / relative`, for a path from a dataset's own metadata, which must not leave the dataset."""
    parts = relative.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or ":" in parts[0][:2] or "\0" in relative:
        raise CorruptDataError(f"the path {relative!r} leaves the dataset's directory", named_by)
    return root.joinpath(*parts)
