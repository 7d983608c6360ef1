"""Files that lie beside a LeRobot dataset's own, such as its README. A copy keeps those that are still true of it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ..batches import OpenedFrom
from ..common import CorruptDataError, MissingFileError, some_of
from ..files import SourceFile, children, is_clutter, replacing, walk
from ..formats.lerobot import EXTRAS, MODALITY
from ._numbering import Note

NATIVE_FOLDER = "side_files"
_ROWS = ("data", "videos", "images")
_WRITTEN_ANEW = (
    *("meta/info.json", "meta/stats.json", "meta/episodes_stats.jsonl", "meta/episodes/", "meta/episodes."),
    *("meta/tasks.", MODALITY, EXTRAS),
)
# Any other file may speak of episodes by their numbers.
_OF_ANY_EPISODES = ("readme", "license", "licence", "citation", "meta/subtasks.", "meta/embodiment.")


def _found_beside(source: OpenedFrom) -> dict[str, Path]:
    if source.format not in ("lerobot", "uniframe"):
        return {}
    if source.format == "uniframe":
        root = source.root / NATIVE_FOLDER
        paths = walk(root)
    else:
        root = source.root
        paths = []
        for name, is_directory in children(root):
            if name not in _ROWS and not is_clutter(name):
                paths += walk(root / name) if is_directory else [root / name]
    named = {"/".join(path.parts[len(root.parts) :]): path for path in paths}
    return {name: path for name, path in named.items() if not name.startswith(_WRITTEN_ANEW)}


def side_files(sources: Sequence[OpenedFrom], has_same_episodes: bool, note: Note) -> dict[str, SourceFile]:
    """The files to keep, by their paths in the copy."""
    each = [_found_beside(source) for source in sources]
    kept = {}
    dropped = []
    for name in dict.fromkeys(name for found in each for name in found):
        if not has_same_episodes and not name.lower().startswith(_OF_ANY_EPISODES):
            dropped.append(name)
            continue
        try:
            first, *others = (SourceFile.at(found[name]) for found in each if name in found)
        except (MissingFileError, CorruptDataError) as error:
            note(f"a side file is left behind ({error})")
            continue
        if all(other.read() == first.read() for other in others):
            kept[name] = first
        else:
            dropped.append(name)
    if dropped:
        note(f"{some_of(dropped)} may not be true of the chosen or merged episodes, and stay behind")
    return kept


def write_side_files(files: dict[str, SourceFile], root: Path) -> None:
    for name, file in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with file.open() as source, replacing(path) as target:
            shutil.copyfileobj(source, target)
