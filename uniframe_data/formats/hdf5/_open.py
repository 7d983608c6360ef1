"""Finds the layout of HDF5 files, and the episodes in them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...common import CorruptDataError, UniframeError, UnknownFormatError, some_of
from ...common import step_names as names
from ...files import SourceFile, walk
from ...storages.hdf5 import opened
from .._base import DATA_FAULTS, HDF5_SUFFIXES, DatasetParts, OpenRequest
from .._containers import Containers, says_how_to_cut
from .._groups import Group, open_groups
from .._marks import MARK_REMEDY, names_marks
from .._step_files import is_file_per_step, open_step_files
from ._arrays import load_array, scan
from ._episode_files import Aloha, RoboTwin, Rollouts
from ._layout import Layout
from ._links import is_out_of_reach, link_fault
from ._loose import D4RL, Marked, NumberedGroups
from ._maniskill import ManiSkill
from ._minari import Minari
from ._robomimic import Robomimic
from ._roboset import RoboSet

_GROUPED: tuple[type[Layout], ...] = (Robomimic, RoboSet, ManiSkill, Minari)  # By definition, a group is an episode.
_LAYOUTS: tuple[type[Layout], ...] = (*_GROUPED, D4RL, Rollouts, Aloha, RoboTwin, NumberedGroups, Marked)
_REMEDY = (
    "name the episodes with episode_groups='runs/*' ('/' for one in each file), or their ends with "
    f"{MARK_REMEDY}; or pass leading_axes='episodes,steps' or 'steps,envs', or file_per_step=True"
)


def _recognise(root: Any) -> type[Layout] | None:
    return next((layout for layout in _LAYOUTS if layout.fits(root)), None)


def _is_told(request: OpenRequest) -> bool:
    """Whether the caller's options make any file readable."""
    return says_how_to_cut(request) or request.options.get("file_per_step") is not None


def _first_layout(request: OpenRequest, paths: list[Path]) -> type[Layout] | UniframeError:
    faults: list[UniframeError] = []
    for path in paths:
        try:
            with opened(SourceFile.at(path)) as root:
                layout = _recognise(root)
                if layout:
                    return layout
                faults.append(UnknownFormatError(f"unknown layout: it holds {some_of(list(root))}; {_REMEDY}", path))
            if _is_told(request) or request.options.get("episode_groups") is not None:
                break
        except DATA_FAULTS as error:
            faults.append(error)
    return faults[0] if faults else UnknownFormatError("holds no HDF5 file", request.path)


def _choose_layout(request: OpenRequest, paths: list[Path]) -> Layout:
    has_groups = request.option("episode_groups") is not None
    named = [layout for layout in _LAYOUTS if layout.name == request.format != "hdf5"]
    found = named[0] if named else _first_layout(request, paths)
    if has_groups:
        layout = Layout(request)
        if not isinstance(found, UniframeError) and found.swaps_red_and_blue:
            layout.undo_swap()
        return layout
    if _is_told(request) and (isinstance(found, UniframeError) or (found is D4RL and names_marks(request))):
        return Marked(request)
    if isinstance(found, UniframeError):
        raise found
    return found(request)


class _MixedLayouts(UnknownFormatError):
    """Skipping files would not do: either kind may be the one that was meant."""


def _check_fits(layout: Layout, path: Path, root: Any) -> None:
    if not layout.fits(root) and not (layout.is_one_episode_a_file and _is_told(layout.request)):
        other = _recognise(root)
        if other:
            raise _MixedLayouts(f"has the {other.name} layout, not {layout.name}; open each kind by itself", path)
        raise UnknownFormatError(f"does not have the {layout.name} layout: it holds {some_of(list(root))}", path)


def _episodes(layout: Layout, paths: list[Path], splits: dict[str, list[int]]) -> Iterator[tuple[Path, str]]:
    """A file that cannot be read counts as one episode, whose fault shows when it is scanned."""
    count = 0
    for path in paths:
        groups = ["/"]
        try:
            if not layout.is_one_episode_a_file:
                with opened(SourceFile.at(path)) as root:
                    _check_fits(layout, path, root)
                    groups = layout.episodes(path, root)
                    for split, members in layout.splits(root, groups).items():
                        splits.setdefault(split, []).extend(count + member for member in members)
        except DATA_FAULTS as error:
            if len(paths) == 1 or isinstance(error, _MixedLayouts):
                raise
            if isinstance(error, UnknownFormatError):
                layout.request.note(f"{error}, and is left out")
                continue
            groups = [""]
        count += len(groups)
        yield from ((path, name) for name in groups)


def _scan(layout: Layout, wanted: dict[int, tuple[Path, str]], are_several: bool) -> dict[int, Group | UniframeError]:
    by_file: dict[Path, dict[int, str]] = {}
    for number, (path, name) in wanted.items():
        by_file.setdefault(path, {})[number] = name
    found: dict[int, Group | UniframeError] = {}
    for path, groups in by_file.items():
        try:
            file = SourceFile.at(path)
            with opened(file) as root:
                _check_fits(layout, path, root)
                for number, name in groups.items():
                    if not name:
                        layout.episodes(path, root)
                        raise CorruptDataError("its episodes cannot be listed", path)
                    found[number] = group = _scan_group(layout, file, root, name)
                    if are_several and isinstance(group, Group):
                        group.metadata["file"] = "/".join(path.parts[len(layout.request.path.parts) :])
        except DATA_FAULTS as error:
            if not are_several or isinstance(error, _MixedLayouts):
                raise
            found |= dict.fromkeys(groups, error)
    return found


def _scan_group(layout: Layout, file: SourceFile, root: Any, name: str) -> Group | UniframeError:
    node = None if is_out_of_reach(root, name) else root.get(name)
    if node is None:
        return link_fault(file, root, name)
    if not hasattr(node, "keys"):
        return UnknownFormatError(f"{name} is no group", file.path)
    group = scan(layout.request, file, root, name)
    layout.complete(group, root)
    if not isinstance(layout, _GROUPED):
        tables = (key for key in node.attrs if key in (*names.LENGTHS, *names.OFFSETS))
        group.attributes = {(key,): node.attrs[key] for key in tables}
    return group


def _open_loose(layout: Layout, paths: list[Path], episodes: list[tuple[Path, str]]) -> DatasetParts:
    request = layout.request

    def scan_some(numbers: Sequence[int]) -> dict[int, Group | UniframeError]:
        return _scan(layout, {number: episodes[number] for number in numbers}, len(paths) > 1)

    containers = Containers(request, len(episodes), scan_some, layout.medium, lambda found: layout.finish(found, False))
    first = containers.first() if layout.is_one_episode_a_file else None
    if first is not None and is_file_per_step(request, paths, first, containers.groups):
        return open_step_files(request, paths, first, load_array)
    contents = containers.open(isinstance(layout, D4RL), are_episodes=not layout.is_one_episode_a_file)
    if not containers.is_flat:
        contents.metadata = contents.metadata | layout.metadata | {"splits": []}
    return contents


def open_files(request: OpenRequest) -> DatasetParts:
    paths = walk(request.path, *HDF5_SUFFIXES) if request.path.is_dir() else [request.path]
    if not paths:
        raise UnknownFormatError("holds no HDF5 file", request.path)
    layout = _choose_layout(request, paths)
    splits: dict[str, list[int]] = {}
    episodes = list(_episodes(layout, paths, splits))
    if isinstance(layout, _GROUPED):
        chosen = request.choose_episodes(len(episodes), splits)
        found = _scan(layout, {number: episodes[number] for number in chosen}, len(paths) > 1)
        groups = [group for group in found.values() if isinstance(group, Group)]
        layout.finish(groups, len(paths) == 1 and len(groups) == len(episodes))
        contents = open_groups(request, chosen, found, layout.medium)
        contents.metadata = layout.metadata | {"splits": list(splits)}
        contents.pairing = layout.pairing
    else:
        contents = _open_loose(layout, paths, episodes)
    contents.format = layout.name
    return contents
