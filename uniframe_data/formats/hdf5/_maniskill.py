"""ManiSkill: episodes are the groups `traj_N`, and a JSON file of the same name describes them."""

from pathlib import Path
from typing import Any

import numpy as np

from ...common import Parts, some_of
from ...files import read_json
from .._base import DATA_FAULTS, OpenRequest
from .._groups import Group
from ._layout import Layout, numbered


def _written(root: Any, names: list[str]) -> list[str]:
    """TorchRL's HDF5 checkpointer has these groups too. Unless the buffer is full, each env's last are unwritten."""
    if root["is_full"][()]:
        return names
    room = int(np.atleast_1d(root["_storage_shape"][()])[0])
    starts = Parts([len(root[name]["done"]) for name in names]).starts
    return [name for name, start in zip(names, starts, strict=True) if start % room < root["shift"][()]]


class ManiSkill(Layout):
    """Trajectories with T+1 observations. Their entries in the JSON file are the episodes' metadata."""

    name = "maniskill"

    def __init__(self, request: OpenRequest) -> None:
        super().__init__(request)
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}

    @staticmethod
    def fits(root: Any) -> bool:
        return bool(numbered(root, "traj_"))

    def episodes(self, path: Path, root: Any) -> list[str]:
        names = numbered(root, "traj_")
        beside = path.parent / f"{path.stem}.json"
        if all(key in root for key in ("_storage_shape", "shift", "is_full")):
            return _written(root, names)
        try:
            described = read_json(beside) if beside.exists() else {}
        except DATA_FAULTS as error:
            self.request.note(f"{beside.name} is left out, because it {error.cause}")
            described = {}
        listed = described.pop("episodes", None)
        listed = listed if isinstance(listed, list) else []
        entries = {f"traj_{entry.get('episode_id')}": entry for entry in listed if isinstance(entry, dict)}
        absent = sorted(set(entries) - set(names))
        if absent:
            self.request.note(f"{beside.name} lists {some_of(absent)}, which {path.name} lacks")
        self.metadata = described | self.metadata
        self._entries |= {(str(path), name): entry for name, entry in entries.items()}
        return names

    def complete(self, group: Group, root: Any) -> None:
        super().complete(group, root)
        group.metadata |= self._entries.get((group.file.path, group.name), {})
        if group.metadata.get("elapsed_steps", group.length) != group.length:
            self.request.note("elapsed_steps is not always the number of actions, which is used instead")
