"""Layouts with one episode in each file: ALOHA/ACT and RoboTwin recordings, and policy rollouts."""

from typing import Any

from .._groups import Group
from ._layout import Layout

_CAMERAS = ("primary_images", "secondary_images", "wrist_images")


class Aloha(Layout):
    """The recordings of ALOHA and ACT."""

    name = "aloha"
    is_one_episode_a_file = True
    swaps_red_and_blue = True

    @staticmethod
    def fits(root: Any) -> bool:
        return "action" in root and hasattr(root.get("observations"), "keys")

    def complete(self, group: Group, root: Any) -> None:
        super().complete(group, root)
        group.constants.add(("compress_len",))  # Cameras come first in it, and decoders find the end by themselves.


class RoboTwin(Layout):
    """The recordings of RoboTwin, with `observation/<camera>/rgb` and `joint_action`."""

    name = "robotwin"
    is_one_episode_a_file = True
    swaps_red_and_blue = True

    @staticmethod
    def fits(root: Any) -> bool:
        return hasattr(root.get("observation"), "keys") and "joint_action" in root


class Rollouts(Layout):
    """The rollouts of a policy, with `actions`, `proprio` and cameras."""

    name = "rollouts"
    is_one_episode_a_file = True

    @staticmethod
    def fits(root: Any) -> bool:
        return "actions" in root and any(name.removesuffix("_jpeg") in (*_CAMERAS, "proprio") for name in root)

    def finish(self, groups: list[Group], is_whole: bool) -> None:
        """A camera that only some files hold as JPEG is one key, under its plain name."""
        for camera in _CAMERAS:
            encoded = [group for group in groups if (camera,) not in group.arrays]
            for group in encoded if len(encoded) < len(groups) else ():
                if (f"{camera}_jpeg",) in group.arrays:
                    group.arrays[camera,] = group.arrays.pop((f"{camera}_jpeg",))
