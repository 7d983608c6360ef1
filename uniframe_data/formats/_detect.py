"""Which format a path has, among the built-in ones and those that other packages add."""

import functools
import importlib
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..common import ReadError, UnknownFormatError, some_of
from ..files import SourceFile, children
from ._base import HDF5_SUFFIXES, Format

# In the order of detection: where each is defined. A module is imported only when its turn comes.
_MARKED = {  # A file of a known name marks their root.
    "uniframe": "_native.FORMAT",
    "replay": "_replay.FORMAT",
    "lerobot": "lerobot.FORMAT",
    "minari": "minari.FORMAT",
    "rlds": "rlds.FORMAT",
    "zarr": "zarr.FORMAT",
    "tensordict": "_tensordict.FORMAT",
}
_LOOSE = {"hdf5": "hdf5.FORMAT", "npz": "_npz.FORMAT", "video": "_media.VIDEO", "images": "_media.IMAGES"}
_LOOSE["log"] = "_channels.FORMAT"
_HDF5_LAYOUTS = ("robomimic", "aloha", "robotwin", "rollouts", "roboset", "maniskill", "d4rl")
_BUILT_IN = _MARKED | _LOOSE | dict.fromkeys(_HDF5_LAYOUTS, _LOOSE["hdf5"])
_MOST_LEVELS = 4
_MOST_FOLDERS = 200


def _built_in(name: str) -> Format:
    module, _, attribute = _BUILT_IN[name].rpartition(".")
    return getattr(importlib.import_module(f".{module}", __package__), attribute)


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="uniframe.formats") if point.name not in _BUILT_IN}


def _added(point: Any) -> Format:
    from ._added import open_added

    plugin = point.load()
    return Format(point.name, plugin.detect, functools.partial(open_added, plugin))


def format_named(name: str) -> Format:
    if name in _BUILT_IN:
        return _built_in(name)
    points = _entry_points()
    if name not in points:
        raise ValueError(f"unknown format {name!r}; the formats are {[*_BUILT_IN, *points]}")
    return _added(points[name])


def _first(names: Iterable[str], path: Path) -> Format | None:
    return next((found for found in map(_built_in, names) if found.detect(path)), None)


def _first_added(path: Path) -> Format | None:
    for point in _entry_points().values():
        try:
            found = _added(point)
            if found.detect(path):
                return found
        except ReadError:
            raise
        except Exception as error:  # One broken package must not keep other data from opening.
            warnings.warn(f"the format {point.name!r} of {point.value} failed: {error!r}", RuntimeWarning, stacklevel=2)
    return None


def _below(path: Path) -> tuple[Format, Path] | None:
    """A dataset often comes in a few folders, such as `name/1.0.0/`."""
    level = [path]
    for _ in range(_MOST_LEVELS):
        entries = [(folder / name, is_folder) for folder in level for name, is_folder in children(folder)]
        if any(entry.suffix.lower() in (*HDF5_SUFFIXES, ".npz") for entry, _ in entries):
            return None
        candidates = [entry for entry, is_folder in entries if is_folder or entry.name.lower().endswith(".zarr.zip")]
        layouts = {entry: _first(_MARKED, entry) for entry in candidates[:_MOST_FOLDERS]}
        found = [(layout, entry) for entry, layout in layouts.items() if layout]
        if len(found) > 1:
            names = some_of(["/".join(entry.parts[len(path.parts) :]) for _, entry in found])
            raise UnknownFormatError(f"holds several datasets ({names}); open each, and use CombinedBatch", path)
        if found:
            return found[0]
        level = candidates[:_MOST_FOLDERS]
    return None


def detect(path: Path) -> tuple[Format, Path]:
    """The format, and the root of the dataset."""
    found = _first(_MARKED, path) or _first_added(path)
    if found:
        return found, path
    below = _below(path) if path.is_dir() else None
    if below:
        return below
    found = _first(_LOOSE, path)
    if found:
        return found, path
    if path.is_dir():
        names = [name for name, _ in children(path)]
        seen = f"it holds {some_of(names)}" if names else "it is empty"
    else:
        head = SourceFile.at(path).read(0, 12)
        seen = f"it starts with {head!r}" if head else "it is empty"
    raise UnknownFormatError(f"unknown layout: {seen}. The known formats are {', '.join(_BUILT_IN)}", path)


def root_of(layout: Format, path: Path) -> Path:
    """The root of a dataset whose format is given."""
    is_elsewhere = layout.name in _MARKED and path.is_dir() and not layout.detect(path)
    below = _below(path) if is_elsewhere else None
    return below[1] if below else path
