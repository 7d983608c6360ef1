"""RoboSet and other traces of RoboHive: episodes are the groups `TrialN`."""

from pathlib import Path
from typing import Any

import numpy as np

from .._groups import Group
from ._layout import Layout, numbered

_REAL_ACTION = ["data/ctrl_arm", "data/ctrl_ee"]
_REAL_OBSERVATIONS = ("qp_", "qv_", "rgb_", "d_")


class RoboSet(Layout):
    """Trials in simulation or on a real robot. A closing row with a NaN action holds the last observation."""

    name = "roboset"

    @staticmethod
    def fits(root: Any) -> bool:
        return bool(numbered(root, "Trial"))

    def episodes(self, path: Path, root: Any) -> list[str]:
        return numbered(root, "Trial")

    def complete(self, group: Group, root: Any) -> None:
        group.constants = {path for path in group.arrays if path[0] == "config"}
        super().complete(group, root)
        actions = group.arrays.get(("actions",)) or group.arrays.get(("data", "ctrl_arm"))
        if actions and actions.shape and actions.shape[0] and actions.dtype.kind == "f":
            group.closing = int(np.isnan(root[actions.name][-1]).all())
            group.length = actions.shape[0] - group.closing

    def finish(self, groups: list[Group], is_whole: bool) -> None:
        if any(group.closing for group in groups):
            self.metadata["arriving_keys"] = ["rewards", "done"]
        if groups and ("data", "ctrl_arm") in groups[0].arrays:
            self.metadata["transition_keys"] = {
                "obs": [f"data/{start}*" for start in _REAL_OBSERVATIONS],
                "action": _REAL_ACTION,
            }
