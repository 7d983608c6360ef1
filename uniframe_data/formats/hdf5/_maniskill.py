"""ManiSkill: episodes are the groups `traj_N`, and a JSON file of the same name describes them."""

from pathlib import Path
from typing import Any

from ..._errors import some_of
from ...files._json import read_json
from .._base import OpenRequest
from .._groups import Group
from ._layout import Layout, numbered


class ManiSkill(Layout):
    name = "maniskill"

    def __init__(self, request: OpenRequest) -> None:
        super().__init__(request)
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}

    @staticmethod
    def fits(root: Any) -> bool:
        return bool(numbered(root, "traj_"))

    def episodes(self, path: Path, root: Any) -> list[str]:
        names, beside = numbered(root, "traj_"), path.parent / f"{path.stem}.json"
        described = read_json(beside) if beside.exists() else {}
        listed = described.pop("episodes", None)
        entries = (
            {f"traj_{e.get('episode_id')}": e for e in listed if isinstance(e, dict)}
            if isinstance(listed, list)
            else {}
        )
        if absent := sorted(set(entries) - set(names)):
            self.request.note(f"{beside.name} lists {some_of(absent)}, which {path.name} lacks")
        self.metadata = described | self.metadata
        self._entries |= {(str(path), name): entry for name, entry in entries.items()}
        return names

    def complete(self, group: Group, root: Any) -> None:
        super().complete(group, root)
        group.metadata |= self._entries.get((group.file.path, group.name), {})
        if group.metadata.get("elapsed_steps", group.length) != group.length:
            self.request.note("elapsed_steps is not always the number of actions, which is used instead")
