"""HDF5 files of no named format, whose episodes show in their arrays or in the names of their groups."""

import re
from pathlib import Path
from typing import Any

from ...common import step_names as names
from ...files import natural_order
from ...storages.hdf5 import attributes
from .._containers import has_usual_flags
from .._marks import MARK_FOLDERS, is_mark
from .._numbered import EPISODE_WORD
from ._layout import Layout


def _children(root: Any, name: str) -> list[str]:
    node = root.get(name) if name else root
    return [f"{name}/{child}".lstrip("/") for child in node] if hasattr(node, "keys") else []


class D4RL(Layout):
    """Episodes end to end, between `terminals` and `timeouts`."""

    name = "d4rl"
    is_one_episode_a_file = True

    @staticmethod
    def fits(root: Any) -> bool:
        return has_usual_flags(list(root))


class Marked(Layout):
    """Files with arrays that mark or number their episodes."""

    is_one_episode_a_file = True

    @staticmethod
    def fits(root: Any) -> bool:
        paths = [path for folder in ("", *MARK_FOLDERS) for path in _children(root, folder)]
        marks = [path for path in paths if is_mark(tuple(path.split("/"))) or path == "valid"]
        if any(hasattr(root.get(path), "shape") for path in marks):
            return True
        if any(name in (*names.LENGTHS, *names.OFFSETS) for name in root.attrs):
            return True
        numbered = rf"({'|'.join(names.ACTION)})[/_-]({EPISODE_WORD})?\d+|{EPISODE_WORD}\d+[_.].+"
        actions = [path for name in names.ACTION for path in _children(root, name)]
        return any(re.fullmatch(numbered, str(path)) for path in (*root, *actions))


class NumberedGroups(Layout):
    """Episodes are groups with names such as `episode_3`, at the top or in `data` or `episodes`."""

    @staticmethod
    def _groups(root: Any) -> list[str]:
        for folder in ("", "data", "episodes"):
            pattern = rf"(?i)(.*/)?{EPISODE_WORD}\d+"
            found = [path for path in _children(root, folder) if re.fullmatch(pattern, path)]
            if found:
                return sorted(found, key=natural_order)
        return []

    @staticmethod
    def fits(root: Any) -> bool:
        return any(hasattr(root.get(name), "keys") for name in NumberedGroups._groups(root))

    def episodes(self, path: Path, root: Any) -> list[str]:
        self.metadata = attributes(root)
        return self._groups(root)
