"""`.npz` files: one episode in each, or episodes end to end between flags."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uniframe_interface._trees import KeyPath

from .._errors import UniframeError, UnknownFormatError
from ..files._source import SourceFile, files_below, walk
from ..storages._npz import NpzStorage, members
from ._base import TASK_NAMES, Contents, Format, OpenRequest
from ._flags import has_usual_flags, open_flagged
from ._groups import Group, Medium, open_groups


def _value(member: Any) -> Any:
    array = member.array()
    array = array.astype(str) if array.dtype.kind == "S" else array
    return array.tolist() if array.dtype.kind == "U" or not array.ndim else array.copy()


def _describe(file: SourceFile, name: str, constants: Sequence[KeyPath]) -> dict[str, Any]:
    found = members(file)
    return {"name": name} | {path[0]: _value(found[path[0]]) for path in constants if path[0] in found}


def _scan(request: OpenRequest, path: Path) -> Group | UniframeError:
    try:
        group = Group(file := SourceFile.at(path), "/".join(path.parts[len(request.path.parts) :]) or path.name)
        for name, member in members(file).items():
            if member.dtype.hasobject:
                request.note(f"{name!r} is left out, because it holds pickled objects")
                continue
            group.arrays[name,] = member
            if name in TASK_NAMES and member.dtype.kind in "US" and not member.shape:
                group.task = _value(member)
    except UniframeError as error:
        return error
    group.length = group.count_steps()
    return group


def _open(request: OpenRequest) -> Contents:
    if not (paths := walk(request.path, ".npz") if request.path.is_dir() else [request.path]):
        raise UnknownFormatError("holds no .npz file", request.path)
    medium, first = Medium(NpzStorage, _describe), _scan(request, paths[0])
    if len(paths) == 1 and isinstance(first, UniframeError):
        raise first
    is_flat = len(paths) == 1 and isinstance(first, Group) and has_usual_flags([path[0] for path in first.arrays])
    if is_flat or request.options.get("end_flags") is not None:
        return open_flagged(request, [_scan(request, path) for path in paths], medium)
    chosen = request.choose_episodes(len(paths))
    return open_groups(request, chosen, {number: _scan(request, paths[number]) for number in chosen}, medium)


def _detect(path: Path) -> bool:
    return any(files_below(path, ".npz")) if path.is_dir() else path.suffix.lower() == ".npz"


FORMAT = Format("npz", _detect, _open)
