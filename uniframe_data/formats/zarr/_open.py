"""Finds the arrays and the episodes of a replay store."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from uniframe_interface._trees import KeyPath, path_text

from ..._errors import CorruptDataError, MissingFileError, UniframeError, UnknownFormatError, naming_key
from ...files._json import parse_json
from ...files._source import SourceFile
from ...storages import Storage
from ...storages._persist import described_in
from .._base import Contents, OpenRequest, side_by_side
from ._array import ZarrArray, ZarrColumn
from ._store import Archive, Directory, Store

_MAX_DEPTH = 32
_DESCRIPTIONS = (".zarray", "zarr.json")
_AMBIGUITY = "is missing: either it was not downloaded, or it held only the fill value (pass fill_missing_chunks=True)"


def _arrays(request: OpenRequest, store: Store, name: str, depth: int = 0) -> Iterator[tuple[KeyPath, ZarrArray]]:
    fills = bool(request.option("fill_missing_chunks"))
    for child in store.folders(name) if depth < _MAX_DEPTH else ():
        path = f"{name}/{child}"
        file = next((f"{path}/{file}" for file in _DESCRIPTIONS if store.has(f"{path}/{file}")), None)
        described = parse_json(store.read(file), store.origin(file)) if file else {}
        if "shape" in described:
            with described_in(store.origin(file or path)):
                array = ZarrArray(store, path, described, fills)
            yield (child,), array
        elif file or store.has(f"{path}/.zgroup") or not store.files(path):
            yield from (((child, *below), array) for below, array in _arrays(request, store, path, depth + 1))
        else:
            request.note(f"{path} has no .zarray, and is left out")


def _episode_ends(store: Store, meta: dict[KeyPath, ZarrArray]) -> Any:
    if (array := meta.pop(("episode_ends",), None)) is None:
        raise UnknownFormatError("unknown layout: it is no zarr store with meta/episode_ends", store.origin(""))
    ends = np.asarray(array.whole())
    if ends.ndim != 1 or ends.dtype.kind not in "iu" or (np.diff(ends.astype(np.int64), prepend=0) < 0).any():
        raise CorruptDataError("is no list of rising row numbers", store.origin(array.name))
    return ends.astype(np.int64)


def _describe(arrays: dict[KeyPath, ZarrArray], chosen: list[int], number: int) -> dict[str, Any]:
    row = np.array([chosen[number]])
    return {path_text(path): array.read(row, array.row_space().dtype)[0] for path, array in arrays.items()}


def _usable(request: OpenRequest, store: Store, steps: int) -> dict[KeyPath, tuple[ZarrArray, set[str]]]:
    """The arrays that can be keys, with their files."""
    found = {}
    for path, array in _arrays(request, store, "data"):
        files = {name for name in store.files(array.name) if name not in _DESCRIPTIONS and not name.startswith(".")}
        rows = array.shape[0] if array.shape else 0
        try:
            array.row_space()
            if rows < steps:
                raise CorruptDataError(f"it has {rows} rows for {steps} steps")
            if not files and any(array.missing_files(0, steps, files)):
                raise MissingFileError(f"each of its chunks {_AMBIGUITY}")
        except UniframeError as error:
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
            continue
        if rows > steps:
            request.note(f"episode_ends covers {steps} rows, and the {rows - steps} after them are left out")
        found[path] = array, files
    if not found:
        raise CorruptDataError(f"no array under data/ has a row for each step: {request.notes}", request.path)
    return found


def open_zarr(request: OpenRequest) -> Contents:
    store = Directory(request.path) if request.path.is_dir() else Archive(SourceFile.at(request.path))
    meta = dict(_arrays(request, store, "meta"))
    ends = _episode_ends(store, meta)
    lengths, chosen = np.diff(ends, prepend=0), request.choose_episodes(len(ends))
    arrays = _usable(request, store, int(ends[-1]))
    paths, faults = request.choose_keys(arrays), dict[int, UniframeError]()
    for path in paths:
        array, files = arrays[path]
        for number in chosen:
            if name := next(array.missing_files(ends[number] - lengths[number], ends[number], files), None):
                faults[number] = MissingFileError(_AMBIGUITY, store.origin(f"{array.name}/{name}"), path_text(path))
    chosen = request.drop_incomplete(chosen, faults)
    parts: dict[KeyPath, Storage] = {}
    for path in paths:
        with naming_key(path_text(path)):
            parts[path] = ZarrColumn(arrays[path][0], (ends - lengths)[chosen], lengths[chosen])
    per_episode = {path: array for path, array in meta.items() if array.shape[:1] == (len(ends),)}
    metadata = {path_text(path): array.whole() for path, array in meta.items() if path not in per_episode}
    return Contents(side_by_side(parts), lengths[chosen], functools.partial(_describe, per_episode, chosen), metadata)
