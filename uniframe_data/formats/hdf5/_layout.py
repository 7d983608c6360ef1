"""What one layout of HDF5 files has to say. By itself: any file whose episode groups the caller names."""

import fnmatch
import functools
import re
from pathlib import Path
from typing import Any

import h5py

from ...files import natural_order
from ...storages.hdf5 import attributes, plain_value
from .._base import TASK_NAMES, OpenRequest
from .._groups import Group, Medium
from ._arrays import describe_group, open_column, unfold
from ._links import is_out_of_reach


def numbered(group: Any, prefix: str) -> list[str]:
    """The names that are `prefix` and a number, in numeric order."""
    names = group if hasattr(group, "keys") else ()
    return sorted((name for name in names if re.fullmatch(rf"{prefix}\d+", str(name))), key=natural_order)


def _may_be_group(root: Any, name: str) -> bool:
    """A link that cannot be followed counts, so that its episode is missed aloud."""
    return is_out_of_reach(root, name) or isinstance(root.get(name), h5py.Group | None)


def _groups_in(root: Any, name: str, pattern: str) -> list[str]:
    group = None if is_out_of_reach(root, name) else root.get(name or "/")
    if group is None:
        return [name]
    children = (f"{name}/{child}" for child in fnmatch.filter(group, pattern))
    return [child for child in children if _may_be_group(root, child)]


def stated_task(node: Any) -> str | None:
    values = (plain_value(node.attrs[name]) for name in TASK_NAMES if name in node.attrs)
    return next((value for value in values if isinstance(value, str)), None)


class Layout:
    """One is made for each opening, and gathers the dataset's `metadata`."""

    name = "hdf5"
    is_one_episode_a_file = False
    swaps_red_and_blue = False  # Whether the recorder gives RGB frames to OpenCV's encoder, which takes them for BGR.

    def __init__(self, request: OpenRequest) -> None:
        self.request = request
        self.medium = Medium(open_column, describe_group, unfold)
        self.metadata: dict[str, Any] = {}
        self.pairing: str | None = None
        if self.swaps_red_and_blue:
            self.undo_swap()

    def undo_swap(self) -> None:
        is_swapped = self.request.option("swap_red_blue") in (None, True)
        self.medium = self.medium._replace(column=functools.partial(open_column, is_swapped=is_swapped))

    @staticmethod
    def fits(root: Any) -> bool:
        return True

    def episodes(self, path: Path, root: Any) -> list[str]:
        """The names of a file's episode groups, in order."""
        if self.is_one_episode_a_file:
            return ["/"]
        patterns = self.request.option("episode_groups")
        found = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            # Names are those of the links that lead here, since a linked group has another in its own file.
            level = [""]
            for part in filter(None, pattern.split("/")):
                level = [child for name in level for child in _groups_in(root, name, part)]
            found += sorted((name or "/" for name in level), key=natural_order)
        self.metadata = attributes(root)
        return list(dict.fromkeys(found))

    def splits(self, root: Any, names: list[str]) -> dict[str, list[int]]:
        """For each split, positions in `names`."""
        return {}

    def complete(self, group: Group, root: Any) -> None:
        """Sets the length of an episode, and whatever else the layout knows of it."""
        group.length = group.count_steps()
        group.task = stated_task(root[group.name])
        for name in TASK_NAMES:
            array = group.arrays.get((name,))
            if array and array.shape in ((), (1,)) and h5py.check_string_dtype(array.dtype):
                text = plain_value(root[array.name][(0,) * len(array.shape)])
                group.task = group.task or (text if isinstance(text, str) else None)

    def finish(self, groups: list[Group], is_whole: bool) -> None:
        """Sees all the episodes that will be opened; `is_whole` if those are all of one file."""
