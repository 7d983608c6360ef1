"""Finds the arrays and the episodes of a zarr store."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath, path_text

from ...common import CorruptDataError, MissingFileError, Rows, UniframeError, UnknownFormatError, naming_key, some_of
from ...files import SourceFile, parse_json
from ...storages import JoinedStorage, Storage, described_in
from .._base import DATA_FAULTS, DatasetParts, OpenRequest, side_by_side
from .._containers import Containers, says_how_to_cut
from .._groups import Group, Medium
from .._marks import MARK_REMEDY, Arrays, EndFinder, is_mark, is_whole
from .._pairing import find_pairing
from ._array import ZarrArray, open_column
from ._store import Archive, Directory, Store

_MAX_DEPTH = 32
_DESCRIPTIONS = (".zarray", "zarr.json")
_AMBIGUITY = "is missing: either it was not downloaded, or it held only the fill value (pass fill_missing_chunks=True)"


def _arrays(request: OpenRequest, store: Store, name: str, depth: int = 0) -> Iterator[tuple[KeyPath, ZarrArray]]:
    fills = bool(request.option("fill_missing_chunks"))
    for child in store.folders(name) if depth < _MAX_DEPTH else ():
        path = f"{name}/{child}".lstrip("/")
        file = next((f"{path}/{file}" for file in _DESCRIPTIONS if store.has(f"{path}/{file}")), None)
        try:
            described = parse_json(store.read(file), store.origin(file)) if file else {}
            with described_in(store.origin(file or path)):
                array = ZarrArray(store, path, described, fills) if "shape" in described else None
        except DATA_FAULTS as error:
            if is_mark(tuple(path.split("/"))):
                raise
            request.note(f"{path} is left out, because {error.cause}")
            continue
        if array is not None:
            yield (child,), array
        elif file or store.has(f"{path}/.zgroup") or not store.files(path):
            yield from (((child, *below), array) for below, array in _arrays(request, store, path, depth + 1))
        elif name:  # Other folders, such as one of videos, may lie beside the arrays at the top.
            request.note(f"{path} has no .zarray, and is left out")


def _chunk_files(store: Store, array: ZarrArray) -> set[str]:
    return {name for name in store.files(array.name) if name not in _DESCRIPTIONS and not name.startswith(".")}


def _episode_ends(store: Store, array: ZarrArray) -> Any:
    stated = np.asarray(array.whole())
    if stated.shape[1:] in ((), (1,)) and is_whole(stated):
        ends = stated.reshape(-1).astype(np.int64)
        if (np.diff(ends, prepend=0) >= 0).all():
            return ends
    raise CorruptDataError("is no list of rising row numbers", store.origin(array.name))


def _note_other_ends(request: OpenRequest, arrays: Mapping[KeyPath, ZarrArray], ends: Rows) -> None:
    """`meta/episode_ends` decides, but flags or ids under `data/` may show more episodes."""
    steps = int(ends[-1])
    shapes = {path: (steps, *array.shape[1:]) for path, array in arrays.items() if is_mark(path)}
    if not shapes:
        return
    read = functools.cache(lambda path: arrays[path].read(np.arange(steps), arrays[path].row_space().dtype))
    try:
        lengths = EndFinder(request, Arrays(shapes, read, request.path), steps).lengths()
    except DATA_FAULTS:  # Missing chunks have an error of their own.
        return
    if not np.isin(np.cumsum(lengths), ends).all():
        marks = some_of(list(map(path_text, shapes)))
        request.note(f"episodes follow meta/episode_ends, though {marks} mark others; choose with {MARK_REMEDY}")


def _describe(arrays: dict[KeyPath, ZarrArray], chosen: list[int], number: int) -> dict[str, Any]:
    row = np.array([chosen[number]])
    return {path_text(path): array.read(row, array.row_space().dtype)[0] for path, array in arrays.items()}


def _usable(request: OpenRequest, store: Store, steps: int) -> dict[KeyPath, tuple[ZarrArray, set[str]]]:
    """The arrays that can be keys, with their files."""
    found = {}
    for path, array in _arrays(request, store, "data"):
        files = _chunk_files(store, array)
        rows = array.shape[0] if array.shape else 0
        try:
            array.row_space()
            if rows < steps:
                raise CorruptDataError(f"it has {rows} rows for {steps} steps")
            if not files and any(array.missing_files(0, steps, files)):
                raise MissingFileError(f"each of its chunks {_AMBIGUITY}")
        except DATA_FAULTS as error:
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
            continue
        if rows > steps:
            request.note(f"episode_ends covers {steps} rows, and the {rows - steps} after them are left out")
        found[path] = array, files
    if not found:
        raise CorruptDataError(f"no array under data/ has a row for each step: {request.notes}", request.path)
    return found


def _column(arrays: Sequence[ZarrArray], lengths: Sequence[int], start: int) -> Storage:
    parts = [
        open_column(array, np.array([start]), np.array([length])) for array, length in zip(arrays, lengths, strict=True)
    ]
    if any(part.space != parts[0].space for part in parts):
        raise CorruptDataError("its shape or its type differs between episodes", arrays[0].store.origin(""))
    return parts[0] if len(parts) == 1 else JoinedStorage(parts, parts[0].space.leaves[()])


def _read_constants(
    arrays: Mapping[KeyPath, ZarrArray], file: SourceFile, name: str, constants: Sequence[KeyPath]
) -> dict[str, Any]:
    return {path_text(path): arrays[path].whole() for path in constants if path in arrays}


def _own_file(request: OpenRequest) -> SourceFile:
    """A stand-in that names the store in messages."""
    return SourceFile(str(request.path), 0, None)


def _attributes(store: Store) -> dict[KeyPath, Any]:
    """The tables of episodes among the attributes of the store."""
    stated: Any = parse_json(store.read(".zattrs"), store.origin(".zattrs")) if store.has(".zattrs") else {}
    if store.has("zarr.json"):
        stated = parse_json(store.read("zarr.json"), store.origin("zarr.json")).get("attributes")
    tables = {(key,): value for key, value in stated.items() if is_mark((key,))} if isinstance(stated, dict) else {}
    return {
        key: value for key, value in tables.items() if isinstance(value, list) and all(type(n) is int for n in value)
    }


def _open_any(request: OpenRequest, store: Store) -> DatasetParts:
    """A store that marks its episodes in any other way than diffusion-policy does."""
    group = Group(_own_file(request), "", attributes=_attributes(store))
    for path, array in _arrays(request, store, ""):
        path = path[1:] if path[0] == "data" and path[1:] else path
        group.arrays[path] = array
        try:
            array.row_space()
            missing = array.missing_files(0, array.shape[0], _chunk_files(store, array)) if array.shape else iter(())
            name = next(missing, None)
            if name:
                raise MissingFileError(f"a chunk {_AMBIGUITY}", store.origin(f"{array.name}/{name}"))
        except DATA_FAULTS as error:
            group.faults[path] = error
    if not group.arrays:
        raise UnknownFormatError("unknown layout: it is no zarr store with arrays in a group", store.origin(""))
    group.length = group.count_steps()
    readable = {path: array for path, array in group.arrays.items() if path not in group.faults}
    medium = Medium(_column, functools.partial(_read_constants, readable))
    contents = Containers(request, 1, lambda numbers: dict.fromkeys(numbers, group), medium).open()
    has_marks = group.attributes or any(map(is_mark, group.arrays)) or says_how_to_cut(request)
    if not has_marks and len(contents.episode_lengths) == 1 and request.episodes is None:
        request.note("it has no meta/episode_ends and no other marks, so it is one episode; see episode_lengths=")
    return contents


def _readable(
    request: OpenRequest, meta: Mapping[KeyPath, ZarrArray], count: int
) -> tuple[dict[KeyPath, ZarrArray], dict[str, Any]]:
    """The arrays under meta/ that have a row for each of `count` episodes, and the values of the others."""
    per_episode = {}
    metadata = {}
    for path, array in meta.items():
        try:
            if array.shape[:1] == (count,):
                array.row_space()
                per_episode[path] = array
            else:
                metadata[path_text(path)] = array.whole()
        except DATA_FAULTS as error:
            request.note(f"{array.name} is left out, because {error.cause}")
    return per_episode, metadata


def open_zarr(request: OpenRequest) -> DatasetParts:
    store = Directory(request.path) if request.path.is_dir() else Archive(SourceFile.at(request.path))
    if "episode_ends" not in store.folders("meta") or not store.folders("data") or says_how_to_cut(request):
        return _open_any(request, store)
    meta = dict(_arrays(request, store, "meta"))
    if ("episode_ends",) not in meta:
        raise MissingFileError("has no .zarray or zarr.json", store.origin("meta/episode_ends"))
    ends = _episode_ends(store, meta.pop(("episode_ends",)))
    lengths = np.diff(ends, prepend=0)
    chosen = request.choose_episodes(len(ends))
    arrays = _usable(request, store, int(ends[-1]))
    paths = request.choose_keys(arrays)
    faults: dict[int, UniframeError] = {}
    for path in paths:
        array, files = arrays[path]
        for number in chosen:
            name = next(array.missing_files(ends[number] - lengths[number], ends[number], files), None)
            if name:
                faults[number] = MissingFileError(_AMBIGUITY, store.origin(f"{array.name}/{name}"), path_text(path))
    chosen = request.drop_incomplete(chosen, faults)
    parts: dict[KeyPath, Storage] = {}
    for path in paths:
        try:
            with naming_key(path_text(path)):
                parts[path] = open_column(arrays[path][0], (ends - lengths)[chosen], lengths[chosen])
        except DATA_FAULTS as error:
            if request.keys is not None or len(paths) == 1:
                raise
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
    _note_other_ends(request, {path: array for path, (array, _) in arrays.items()}, ends)
    per_episode, metadata = _readable(request, meta, len(ends))
    describe = functools.partial(_describe, per_episode, chosen)
    contents = DatasetParts(side_by_side(parts), lengths[chosen], describe, metadata)
    if {("discount",), ("is_first",)} & set(arrays):
        contents.pairing = find_pairing(contents, Group(_own_file(request), "", dict(arrays)))
    return contents
