"""Minari's `main_data.hdf5`: episodes are the groups `episode_N`."""

import re
from pathlib import Path
from typing import Any

from ...storages.hdf5 import attributes
from .._groups import Group
from ._layout import Layout, numbered


class Minari(Layout):
    """Groups with T+1 observations, and T actions, rewards, terminations and truncations."""

    name = "minari"

    @staticmethod
    def fits(root: Any) -> bool:
        return any(f"{name}/terminations" in root for name in numbered(root, "episode_")[:1])

    def episodes(self, path: Path, root: Any) -> list[str]:
        self.metadata = attributes(root)  # Before Minari 0.5 there was no metadata.json.
        return numbered(root, "episode_")

    def complete(self, group: Group, root: Any) -> None:
        super().complete(group, root)
        # The entries of a tuple are named "0", "1" and so on in paths.
        arrays = group.arrays.items()
        group.arrays = {tuple(re.sub(r"^_index_(?=\d+$)", "", name) for name in path): a for path, a in arrays}
