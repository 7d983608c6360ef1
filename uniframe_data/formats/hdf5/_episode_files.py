"""Layouts with one episode in each file: ALOHA/ACT recordings, and policy rollouts."""

import functools
from typing import Any

from .._base import OpenRequest
from .._groups import Group
from ._arrays import open_column
from ._layout import Layout

_CAMERAS = ("primary_images", "secondary_images", "wrist_images")


class Aloha(Layout):
    name, is_one_episode_a_file = "aloha", True

    def __init__(self, request: OpenRequest) -> None:
        super().__init__(request)
        # The recorder gives RGB frames to OpenCV's encoder, which takes them for BGR.
        is_swapped = bool(request.option("swap_red_blue", True))
        self.medium = self.medium._replace(column=functools.partial(open_column, is_swapped=is_swapped))

    @staticmethod
    def fits(root: Any) -> bool:
        return "action" in root and hasattr(root.get("observations"), "keys")

    def complete(self, group: Group, root: Any) -> None:
        super().complete(group, root)
        group.constants.add(("compress_len",))  # Cameras come first in it, and decoders find the end by themselves.


class Rollouts(Layout):
    name, is_one_episode_a_file = "rollouts", True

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
