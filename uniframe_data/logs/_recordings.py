"""Which files make up each recording."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..common import MissingFileError, need, some_of
from ..files import SourceFile, files_below, is_there, natural_order
from .containers import is_log_file, is_log_name

_METADATA = "metadata.yaml"
_MOST_METADATA_BYTES = 16 << 20
_PART = re.compile(r"(.*)_\d+\.(mcap|db3)(\.zstd)?")


class Recording(NamedTuple):
    """One run of a recorder, which is one episode."""

    name: str
    files: list[Path]


def _logs_below(folder: Path) -> list[Path]:
    return [path for path in files_below(folder) if is_log_name(path.name)]


def has_logs(path: Path) -> bool:
    if path.name == _METADATA:
        return bool(_logs_below(path.parent))
    return any(is_log_name(each.name) for each in files_below(path)) if path.is_dir() else is_log_file(path)


def _listed_files(metadata: Path, note: Callable[[str], None]) -> list[str]:
    """The folder is the truth, so a list that cannot be read only loses a check."""
    yaml = need("ruamel.yaml", "logs")
    try:
        text = SourceFile.at(metadata).read(0, _MOST_METADATA_BYTES)
        listed = yaml.YAML(typ="safe").load(text)["rosbag2_bagfile_information"]["relative_file_paths"]
        return [name.rpartition("/")[2].removesuffix(".zstd") for name in listed]
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError, RecursionError):
        note(f"{metadata.parent.name}/{_METADATA} lists no files")
        return []


def _bag_of(path: Path) -> str:
    """Without metadata, `episode_0.mcap` and `episode_1.mcap` are apart, unless rosbag2 would have named them so."""
    part = _PART.fullmatch(path.name)
    return part[1] if part and (part[2] == "db3" or part[1] == path.parent.name) else path.name


def _in_folder(folder: Path, files: list[Path], note: Callable[[str], None]) -> list[list[Path]]:
    names = {path.name for path in files}
    files = [path for path in files if path.name.removesuffix(".zstd") not in names - {path.name}]
    listed = _listed_files(folder / _METADATA, note) if is_there(folder / _METADATA) else []
    absent = sorted(set(listed) - {name.removesuffix(".zstd") for name in names}, key=natural_order)
    if 0 < len(absent) < len(listed):
        note(
            f"{len(absent)} of the {len(listed)} files in {folder.name}/{_METADATA} are missing ({some_of(absent, 3)})"
        )
    bags: dict[str, list[Path]] = {}
    for path in files:
        part = _PART.fullmatch(path.name)
        bags.setdefault(part[1] if part and listed else _bag_of(path), []).append(path)
    return list(bags.values())


def recordings_in(root: Path, note: Callable[[str], None]) -> list[Recording]:
    root = root.parent if root.name == _METADATA else root
    if not root.is_dir():
        return [Recording(root.name, [root])]
    found = []
    logs = sorted(_logs_below(root), key=lambda path: (natural_order(path.parent), natural_order(path.name)))
    for _, group in itertools.groupby(logs, lambda path: str(path.parent)):
        paths = list(group)
        for files in _in_folder(paths[0].parent, paths, note):
            found.append(Recording("/".join(files[0].parts[len(root.parts) :]), files))
    if not found:
        raise MissingFileError("holds no .mcap, .bag or .db3 file", root)
    return found
