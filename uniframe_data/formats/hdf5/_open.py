"""Finds the layout of HDF5 files, and the episodes in them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._errors import CorruptDataError, UniframeError, UnknownFormatError, some_of
from ...files._source import SourceFile, walk
from ...storages.hdf5._file import opened
from .._base import Contents, OpenRequest
from .._flags import has_usual_flags, open_flagged
from .._groups import Group, open_groups
from . import SUFFIXES
from ._arrays import scan
from ._episode_files import Aloha, Rollouts
from ._layout import Layout
from ._maniskill import ManiSkill
from ._minari import Minari
from ._robomimic import Robomimic
from ._roboset import RoboSet


class Flagged(Layout):
    """D4RL, or any file whose end flags the caller names."""

    name = "d4rl"

    @staticmethod
    def fits(root: Any) -> bool:
        return has_usual_flags(list(root))


_LAYOUTS: tuple[type[Layout], ...] = (Robomimic, RoboSet, ManiSkill, Minari, Flagged, Rollouts, Aloha)
_REMEDY = "name the episodes with episode_groups='runs/*' ('/' for one in each file), or their ends with end_flags="


def _recognise(root: Any) -> type[Layout] | None:
    return next((layout for layout in _LAYOUTS if layout.fits(root)), None)


def _choose_layout(request: OpenRequest, paths: list[Path]) -> type[Layout]:
    if request.option("episode_groups") is not None:
        return Layout
    if request.options.get("end_flags") is not None:
        return Flagged
    if named := [layout for layout in _LAYOUTS if layout.name == request.format]:
        return named[0]
    faults: list[UniframeError] = []
    for path in paths:
        try:
            with opened(SourceFile.at(path)) as root:
                if layout := _recognise(root):
                    return layout
                faults.append(UnknownFormatError(f"unknown layout: it holds {some_of(list(root))}; {_REMEDY}", path))
        except UniframeError as error:
            faults.append(error)
    raise faults[0] if faults else UnknownFormatError("holds no HDF5 file", request.path)


class _MixedLayouts(UnknownFormatError):
    """Skipping files would not do: either kind may be the one that was meant."""


def _check_fits(layout: Layout, path: Path, root: Any) -> None:
    if not layout.fits(root) and layout.request.options.get("end_flags") is None:
        if other := _recognise(root):
            raise _MixedLayouts(f"has the {other.name} layout, not {layout.name}; open each kind by itself", path)
        raise UnknownFormatError(f"does not have the {layout.name} layout: it holds {some_of(list(root))}", path)


def _episodes(layout: Layout, paths: list[Path], splits: dict[str, list[int]]) -> Iterator[tuple[Path, str]]:
    """A file that cannot be read counts as one episode, whose fault shows when it is scanned."""
    count = 0
    for path in paths:
        names = ["/"]
        try:
            if not layout.is_one_episode_a_file:
                with opened(SourceFile.at(path)) as root:
                    _check_fits(layout, path, root)
                    names = layout.episodes(path, root)
                    for split, members in layout.splits(root, names).items():
                        splits.setdefault(split, []).extend(count + member for member in members)
        except UniframeError as error:
            if len(paths) == 1 or isinstance(error, _MixedLayouts):
                raise
            if isinstance(error, UnknownFormatError):
                layout.request.note(f"{error}, and is left out")
                continue
            names = [""]
        count += len(names)
        yield from ((path, name) for name in names)


def _scan(layout: Layout, wanted: dict[int, tuple[Path, str]], are_several: bool) -> dict[int, Group | UniframeError]:
    by_file: dict[Path, dict[int, str]] = {}
    for number, (path, name) in wanted.items():
        by_file.setdefault(path, {})[number] = name
    found: dict[int, Group | UniframeError] = {}
    for path, names in by_file.items():
        try:
            with opened(file := SourceFile.at(path)) as root:
                _check_fits(layout, path, root)
                for number, name in names.items():
                    if not name:
                        layout.episodes(path, root)
                        raise CorruptDataError("its episodes cannot be listed", path)
                    group = found[number] = scan(layout.request, file, root, name)
                    layout.complete(group, root)
                    if are_several:
                        group.metadata["file"] = "/".join(path.parts[len(layout.request.path.parts) :])
        except UniframeError as error:
            if not are_several or isinstance(error, _MixedLayouts):
                raise
            found |= dict.fromkeys(names, error)
    return found


def open_files(request: OpenRequest) -> Contents:
    paths = walk(request.path, *SUFFIXES) if request.path.is_dir() else [request.path]
    layout, splits = _choose_layout(request, paths)(request), dict[str, list[int]]()
    if isinstance(layout, Flagged):
        files = _scan(layout, {number: (path, "/") for number, path in enumerate(paths)}, len(paths) > 1)
        contents = open_flagged(request, list(files.values()), layout.medium)
        contents.format = "hdf5" if request.options.get("end_flags") else layout.name
        return contents
    episodes = list(_episodes(layout, paths, splits))
    chosen = request.choose_episodes(len(episodes), splits)
    found = _scan(layout, {number: episodes[number] for number in chosen}, len(paths) > 1)
    groups = [group for group in found.values() if isinstance(group, Group)]
    layout.finish(groups, len(paths) == 1 and len(groups) == len(episodes))
    contents = open_groups(request, chosen, found, layout.medium)
    contents.metadata, contents.format = layout.metadata | {"splits": list(splits)}, layout.name
    return contents
