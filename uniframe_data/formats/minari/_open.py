"""Opens a Minari dataset's episodes, and gives their keys the declared spaces."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from uniframe_interface import BoxSpace, DictSpace, Space, TupleSpace
from uniframe_interface.arrays import path_text
from uniframe_interface.spaces import CompositeSpace

from ...common import UniframeError, UnknownFormatError
from ...files import children, is_there, read_json
from ...storages import BAD_DESCRIPTION, DictStorage, ImageStorage
from .._base import DATA_FAULTS, DatasetParts, OpenRequest
from .._groups import Group, open_groups
from ..hdf5 import open_hdf5
from ._folder import HDF5_FILE, METADATA, data_folder
from ._spaces import parse_space

_SPACES = {"observations": "observation_space", "actions": "action_space"}
_MOST_MISSING = 1_000_000


def _declared(metadata: dict[str, Any]) -> DictSpace:
    """A space that cannot be understood is no loss: the arrays say what they are."""
    spaces = {}
    for key, name in _SPACES.items():
        with suppress(*BAD_DESCRIPTION, MemoryError):
            spaces[key] = parse_space(metadata[name])
    return DictSpace(spaces)


def _open_tables(request: OpenRequest, folder: Path, metadata: dict[str, Any]) -> DatasetParts:
    from ._tables import MEDIUM, scan

    present = {int(name) for name, is_folder in children(folder) if is_folder and name.isdecimal()}
    total = metadata.get("total_episodes")
    expected = range(total) if type(total) is int and len(present) < total <= _MOST_MISSING else ()
    numbers = sorted({*present, *expected})
    declared = _declared(metadata)
    for key in _SPACES.keys() - declared.children.keys():
        request.note(f"{METADATA} has no {_SPACES[key]} that is known, so each row of {key!r} is read flat")
    chosen = request.choose_episodes(len(numbers))
    found: dict[int, Group | UniframeError] = {}
    for position in chosen:
        try:
            found[position] = scan(folder / str(numbers[position]), declared.leaves)
        except DATA_FAULTS as error:
            found[position] = error
    return open_groups(request, chosen, found, MEDIUM)


def _with_tuples(space: Space, declared: Space | None) -> Space:
    if not isinstance(space, CompositeSpace):
        return space
    known = declared.children if isinstance(declared, CompositeSpace) else {}
    parts = {name: _with_tuples(child, known.get(name)) for name, child in space.children.items()}
    is_tuple = isinstance(declared, TupleSpace) and parts.keys() == known.keys()
    return TupleSpace(parts[name] for name in known) if is_tuple else DictSpace(parts)


def _declare(request: OpenRequest, contents: DatasetParts, declared: DictSpace) -> None:
    parts = contents.columns
    for path, part in [*parts.items(), *contents.later.items()]:
        leaf = declared.leaves.get(path)
        stored = part.space
        if leaf is not None and isinstance(stored, BoxSpace) and leaf.dtype == stored.dtype:
            if isinstance(part, ImageStorage) and leaf.shape in (stored.shape[:2], (*stored.shape[:2], 1)):
                part.space = BoxSpace(0, 255, leaf.shape, leaf.dtype)  # Grey would be read as colour.
            elif leaf.shape == stored.shape and stored.kind is None:
                part.space = leaf
            elif math.prod(leaf.shape) != math.prod(stored.shape):
                request.note(f"{path_text(path)!r} has rows of shape {stored.shape}, not the declared {leaf.shape}")
    space = contents.storage.space.with_leaves({path: part.space for path, part in parts.items()})
    contents.storage = DictStorage.from_parts(_with_tuples(space, declared), parts)


def open_minari(request: OpenRequest) -> DatasetParts:
    folder = data_folder(request.path)
    if folder is None:
        raise UnknownFormatError(f"has no data/{METADATA} of Minari", request.path)
    metadata = read_json(folder / METADATA) if (folder / METADATA).exists() else {}
    has_tables = not is_there(folder / HDF5_FILE) and (folder / "0").is_dir()
    kind = metadata.get("data_format", "arrow" if has_tables else "hdf5")
    if kind == "hdf5":
        of_file = replace(request, path=folder / HDF5_FILE, format="minari")
        contents = open_hdf5(of_file)
        request.choice = of_file.choice
        request.is_self_contained = of_file.is_self_contained
    elif kind in ("arrow", "parquet"):
        contents = _open_tables(request, folder, metadata)
    else:
        raise UnknownFormatError(f"has the data_format {kind!r}; the known ones are hdf5, arrow, parquet", folder)
    metadata = contents.metadata = contents.metadata | metadata
    counts = {"total_episodes": len(contents.episode_lengths), "total_steps": sum(contents.episode_lengths)}
    for name, count in counts.items() if request.episodes is None else ():
        if metadata.get(name, count) != count:
            request.note(f"{name} is {metadata[name]}, but there are {count}")
    _declare(request, contents, _declared(metadata))
    return contents
