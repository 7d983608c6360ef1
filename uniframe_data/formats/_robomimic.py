"""robomimic and its family (robosuite, LIBERO, RoboCasa, Isaac Lab): episodes are the groups `data/demo_N`."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from .._errors import UnknownFormatError, some_of
from ..files._source import SourceFile, natural_order, walk
from ..storages.hdf5._file import attributes, is_hdf5, opened, plain_value
from ._base import Contents, Format, OpenRequest
from ._hdf5_groups import Group, open_groups

_DEMO = re.compile(r"demo_\d+")


def _file_of(path: Path) -> SourceFile | None:
    """The file itself, or the only HDF5 file in a directory."""
    found = walk(path, ".hdf5", ".h5") if path.is_dir() else [path]
    return file if len(found) == 1 and is_hdf5(file := SourceFile.at(found[0])) else None


def _demo_names(root: Any) -> list[str]:
    data = root.get("data")
    return sorted(filter(_DEMO.fullmatch, data), key=natural_order) if hasattr(data, "keys") else []


def _detect(path: Path) -> bool:
    if (file := _file_of(path)) is None:
        return False
    with opened(file) as root:
        return bool(_demo_names(root))


def _json_field(node: Any, attribute: str, name: str) -> Any:
    try:
        return json.loads(node.attrs[attribute])[name] if attribute in node.attrs else None
    except (KeyError, TypeError, ValueError):
        return None


def _task(demo: Any, file_task: Any) -> str | None:
    task = plain_value(demo.attrs.get("task_description")) or _json_field(demo, "ep_meta", "lang") or file_task
    # LIBERO's parser sometimes leaves the instruction as a list of words.
    task = " ".join(map(str, task)) if isinstance(task, list) else task
    return task if isinstance(task, str) else None


def _length(group: Group) -> int:
    """Only `actions` can be counted on. Without it, the length that most keys have."""
    actions = [rows for path in group.datasets if path[0] == "actions" and (rows := group.rows_of(path)) is not None]
    counts = Counter(actions or filter(None, map(group.rows_of, group.datasets)))
    return counts.most_common(1)[0][0] if counts else 0


def _splits(request: OpenRequest, root: Any, names: list[str]) -> dict[str, list[int]]:
    positions = {name: position for position, name in enumerate(names)}
    splits = {}
    for split, listed in root["mask"].items() if hasattr(root.get("mask"), "items") else ():
        members = plain_value(listed[()]) if listed.shape and listed.size else []
        if absent := [name for name in members if name not in positions]:
            request.note(f"the mask {split!r} names {some_of(absent)}, which the file lacks")
        splits[split] = sorted({positions[name] for name in members if name in positions})
    return splits


def _open(request: OpenRequest) -> Contents:
    if (file := _file_of(request.path)) is None:
        raise UnknownFormatError("is not one HDF5 file", request.path)
    with opened(file) as root:
        if not (names := _demo_names(root)):
            raise UnknownFormatError("has no groups data/demo_N", file.path)
        data = root["data"]
        if others := [name for name in data if not _DEMO.fullmatch(name)]:
            request.note(f"data/ also holds {some_of(others)}, which are not demo_N and are left out")
        splits = _splits(request, root, names)
        chosen = request.choose_episodes(len(names), splits)
        file_task = _json_field(data, "problem_info", "language_instruction")
        groups, miscounted = {}, []
        for number in dict.fromkeys(chosen):
            demo = data[names[number]]
            group = groups[number] = Group.scan(file, root, f"data/{names[number]}")
            group.length, group.task = _length(group), _task(demo, file_task)
            if plain_value(demo.attrs.get("num_samples", group.length)) != group.length:
                miscounted.append(names[number])
        metadata = attributes(data)
    if miscounted:
        request.note(f"num_samples of {some_of(miscounted)} is not the number of rows, which is used instead")
    steps = sum(group.length for group in groups.values())
    if len(groups) == len(names) and metadata.get("total", steps) != steps:
        request.note(f"total is {metadata['total']}, but there are {steps} steps")
    contents = open_groups(request, chosen, groups)
    contents.metadata = {**metadata, "splits": list(splits)}
    return contents


FORMAT = Format("robomimic", _detect, _open)
