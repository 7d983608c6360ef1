"""`.npz` files: one for each episode, one for each step, or many episodes in one."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace
from uniframe_interface.arrays import Host, KeyPath, is_numeric

from ..common import Rows, UniframeError, UnknownFormatError
from ..files import SourceFile, files_below, walk
from ..storages import ImageStorage, Member, NpzStorage, PieceBlobs, PieceStorage, Storage, members
from ._base import DATA_FAULTS, TASK_NAMES, DatasetParts, Format, OpenRequest
from ._containers import Containers, has_usual_flags
from ._groups import Group, Medium
from ._step_files import is_file_per_step, open_step_files


def _value(member: Any) -> Any:
    array = member.array()
    array = np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
    return array.tolist() if array.dtype.kind == "U" or not array.ndim else array.copy()


def _describe(file: SourceFile, name: str, constants: Sequence[KeyPath]) -> dict[str, Any]:
    found = members(file)
    return {"name": name} | {path[0]: _value(found[path[0]]) for path in constants if path[0] in found}


def _load(file: SourceFile, path: KeyPath) -> Host:
    return np.array(members(file)[path[0]].array())


def _load_steps(member: Member, _: int, rows: Rows) -> Host:
    return member.array()[np.divmod(rows, member.shape[1])]


def _unfold(member: Member) -> Storage | None:
    if not is_numeric(member.dtype):
        return None
    space = BoxSpace(None, None, member.shape[2:], member.dtype)
    return PieceStorage(space, [member.shape[0] * member.shape[1]], functools.partial(_load_steps, member))


def _load_bytes(arrays: Sequence[Member], number: int, rows: Rows) -> list[bytes]:
    array = arrays[number].array()
    return [array[row : row + 1].tobytes() for row in rows.tolist()]  # With the zeros that numpy would strip.


def _column(arrays: Sequence[Member], lengths: Sequence[int], start: int) -> Storage:
    """Strings of bytes are picture files or text, which shows in the first row."""
    column = NpzStorage(arrays, lengths, start)
    if arrays[0].dtype.kind == "S" and len(column):
        from uniframe_interface.image_codecs import looks_like_image

        first = np.zeros(1, np.int64)
        origins = [member.file.path for member in arrays]
        blobs = PieceBlobs(lengths, functools.partial(_load_bytes, list(arrays)), origins, start)
        if not column.space.shape and looks_like_image(blobs.fetch(first)[0]):
            return ImageStorage(blobs)
        column.read_uncached(first)
    return column


def _scan(request: OpenRequest, path: Path) -> Group | UniframeError:
    try:
        file = SourceFile.at(path)
        group = Group(file, "/".join(path.parts[len(request.path.parts) :]) or path.name)
        for name, member in members(file).items():
            if member.dtype.hasobject:
                request.note(f"{name!r} is left out, because it holds pickled objects")
                continue
            group.arrays[name,] = member
            if name in TASK_NAMES and member.dtype.kind in "US" and not member.shape:
                group.task = _value(member)
    except DATA_FAULTS as error:
        return error
    group.length = group.count_steps()
    return group


def _open(request: OpenRequest) -> DatasetParts:
    paths = walk(request.path, ".npz") if request.path.is_dir() else [request.path]
    if not paths:
        raise UnknownFormatError("holds no .npz file", request.path)

    def scan(numbers: Sequence[int]) -> dict[int, Group | UniframeError]:
        found = {number: _scan(request, paths[number]) for number in numbers}
        fault = found.get(0)
        if len(paths) == 1 and isinstance(fault, UniframeError):
            raise fault
        return found

    files = Containers(request, len(paths), scan, Medium(_column, _describe, _unfold))
    first = files.first()
    if first is not None and is_file_per_step(request, paths, first, files.groups):
        return open_step_files(request, paths, first, _load)
    is_flat = len(paths) == 1 and first is not None and has_usual_flags([path[0] for path in first.arrays])
    return files.open(is_flat)


def _detect(path: Path) -> bool:
    return any(files_below(path, ".npz")) if path.is_dir() else path.suffix.lower() == ".npz"


FORMAT = Format("npz", _detect, _open)
