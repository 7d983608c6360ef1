"""Tells from the names of pictures and videos which episode and which camera each belongs to."""

import fnmatch
import re
from collections.abc import Sequence

_CAMERA = re.compile(
    r"(?<![a-z])(cam|camera|[a-z]*view|rgb|depth|colou?r|image|img|wrist|hand|head|left|right|top|front|side|"
    r"overhead|exterior|ego|mask|seg|ir)s?(?![a-z])"
)
_JUST_A_FOLDER = ("image", "images", "img", "imgs", "frames", "video", "videos", "data")
_NUMBERED = re.compile(r"(.*?)(\d+(?:\.\d+)?)(\D*)")
_SEPARATORS = "._- "


def is_camera(name: str) -> bool:
    return _CAMERA.search(name.lower()) is not None


def sort_folders(folders: Sequence[str], episode_groups: str | None) -> tuple[tuple[str, ...], list[str]] | None:
    """The folders that name the episode, and those that name the camera. None if `episode_groups` does not match."""
    if episode_groups is None:
        named = [name for name in folders if name.lower() not in _JUST_A_FOLDER]
        return tuple(name for name in named if not is_camera(name)), list(filter(is_camera, named))
    levels = list(filter(None, episode_groups.split("/")))
    if len(folders) < len(levels) or not all(map(fnmatch.fnmatchcase, folders, levels)):
        return None
    return tuple(folders[: len(levels)]), list(folders[len(levels) :])


def split_frame_name(stem: str) -> tuple[str, str]:
    """The number of a picture, and the camera that its name tells of: "frame-000012.color" gives "000012", "color"."""
    if not (match := _NUMBERED.fullmatch(stem)):
        return stem, ""
    # In "0012_cam1" the longest number counts the frames.
    longest = max(re.finditer(r"\d+(?:\.\d+)?", stem), key=lambda found: (len(found[0]), found.start()))
    before, number, after = (
        (stem[: longest.start()], longest[0], stem[longest.end() :]) if len(longest[0]) > 2 else match.groups()
    )
    labels = [text.strip(_SEPARATORS) for text in (before, after)]
    return number, ".".join(label for label in labels if label and label.lower() not in ("frame", "step", "img"))


def split_video_name(stem: str) -> list[str]:
    """A name such as "episode_3_wrist" is the episode and the camera."""
    if (match := re.fullmatch(r"(.+?)[._ -]+((?:episode|ep|demo|traj)[._ -]?\d+)", stem)) and is_camera(match[1]):
        return list(match.groups())
    match = re.fullmatch(r"(.*?\d)[._ -]+([A-Za-z].*)", stem)
    return list(match.groups()) if match and is_camera(match[2]) and not is_camera(match[1]) else [stem]
