"""Opens a Minari dataset's episodes, and gives their keys the declared spaces."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from uniframe_interface import BoxSpace, DictSpace, Space, TupleSpace
from uniframe_interface.spaces import CompositeSpace

from ...common import UniframeError, UnknownFormatError
from ...files import children, read_json
from ...storages import DictStorage, ImageStorage
from ...storages._persist import BAD_DESCRIPTION
from .._base import DatasetParts, OpenRequest
from .._groups import Group, open_groups
from . import HDF5_FILE, METADATA, data_folder
from ._spaces import parse_space

_SPACES = {"observations": "observation_space", "actions": "action_space"}
_MOST_MISSING = 1_000_000


def _declared(metadata: dict[str, Any]) -> DictSpace:
    """A space that cannot be understood is no loss: the arrays say what they are."""
    spaces = {}
    for key, name in _SPACES.items():
        with suppress(*BAD_DESCRIPTION):
            spaces[key] = parse_space(metadata[name])
    return DictSpace(spaces)


def _open_tables(request: OpenRequest, folder: Path, metadata: dict[str, Any]) -> DatasetParts:
    from ._tables import MEDIUM, scan

    present = {int(name) for name, is_folder in children(folder) if is_folder and name.isdecimal()}
    total = metadata.get("total_episodes")
    expected = range(total) if type(total) is int and len(present) < total <= _MOST_MISSING else ()
    numbers, declared = sorted({*present, *expected}), _declared(metadata).leaves
    chosen, found = request.choose_episodes(len(numbers)), dict[int, Group | UniframeError]()
    for position in chosen:
        try:
            found[position] = scan(folder / str(numbers[position]), declared)
        except UniframeError as error:
            found[position] = error
    return open_groups(request, chosen, found, MEDIUM)


def _with_tuples(space: Space, declared: Space | None) -> Space:
    if not isinstance(space, CompositeSpace):
        return space
    known = declared.children if isinstance(declared, CompositeSpace) else {}
    parts = {name: _with_tuples(child, known.get(name)) for name, child in space.children.items()}
    is_tuple = isinstance(declared, TupleSpace) and parts.keys() == known.keys()
    return TupleSpace(parts[name] for name in known) if is_tuple else DictSpace(parts)


def _declare(contents: DatasetParts, declared: DictSpace) -> None:
    parts = getattr(contents.storage, "_parts", {})
    for path, part in [*parts.items(), *contents.later.items()]:
        leaf, stored = declared.leaves.get(path), part.space
        if leaf is not None and isinstance(stored, BoxSpace) and leaf.dtype == stored.dtype:
            if isinstance(part, ImageStorage) and leaf.shape in (stored.shape[:2], (*stored.shape[:2], 1)):
                part.space = BoxSpace(0, 255, leaf.shape, leaf.dtype)  # Grey would be read as colour.
            elif leaf.shape == stored.shape and stored.kind is None:
                part.space = leaf
    space = contents.storage.space.with_leaves({path: part.space for path, part in parts.items()})
    contents.storage = DictStorage._of(_with_tuples(space, declared), parts)


def open_minari(request: OpenRequest) -> DatasetParts:
    if (folder := data_folder(request.path)) is None:
        raise UnknownFormatError(f"has no data/{METADATA} of Minari", request.path)
    metadata = read_json(folder / METADATA) if (folder / METADATA).exists() else {}
    if (kind := metadata.get("data_format", "hdf5")) == "hdf5":
        from ..hdf5._open import open_files

        contents = open_files(replace(request, path=folder / HDF5_FILE, format="minari"))
    elif kind in ("arrow", "parquet"):
        contents = _open_tables(request, folder, metadata)
    else:
        raise UnknownFormatError(f"has the data_format {kind!r}; the known ones are hdf5, arrow, parquet", folder)
    metadata = contents.metadata = contents.metadata | metadata
    counts = {"total_episodes": len(contents.episode_lengths), "total_steps": sum(contents.episode_lengths)}
    for name, count in counts.items() if request.episodes is None else ():
        if metadata.get(name, count) != count:
            request.note(f"{name} is {metadata[name]}, but there are {count}")
    _declare(contents, _declared(metadata))
    return contents
