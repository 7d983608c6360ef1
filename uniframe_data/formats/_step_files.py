"""Folders with one file for each step, as CALVIN has."""

import functools
import io
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface.arrays import Host, KeyPath, empty, is_numeric, path_text

from ..common import CorruptDataError, MissingFileError, Parts, Rows, UniframeError, naming_key, ranges, run_parallel
from ..common import step_names as names
from ..files import SourceFile, is_there
from ..storages import Storage, decode_text
from ._base import DATA_FAULTS, DatasetParts, OpenRequest, side_by_side
from ._groups import Group
from ._marks import END_FLAGS, Arrays, EndFinder, lengths_between

# Reads one array of a file, and raises KeyError if there is none. It must pickle.
Load = Callable[[SourceFile, KeyPath], Host]

_CALVIN_EPISODES = "ep_start_end_ids.npy"
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)")


def is_file_per_step(
    request: OpenRequest, paths: Sequence[Path], first: Group, scan: Callable[[Sequence[int]], Mapping[int, Group]]
) -> bool:
    """`first` is the first file that can be read, and `scan` describes others by number."""
    given = request.option("file_per_step")
    if given is not None:
        return bool(given)
    if is_there(paths[0].parent / _CALVIN_EPISODES) and request.path.is_dir():
        return True
    shapes = {path: array.shape for path, array in first.arrays.items()}
    actions = [shape for path, shape in shapes.items() if path[0] in names.ACTION]
    if len(paths) < 2 or not actions or len(actions[0]) > 1:
        return False
    if not actions[0]:
        return True
    rows = (actions[0][0], actions[0][0] + 1)
    fits = [shape[0] in rows for path, shape in shapes.items() if shape and "act" not in path[0]]
    scalars = {path[0] for path, shape in shapes.items() if shape in ((), (1,))}
    has_outcome = bool(scalars & set(names.REWARD)) and bool(scalars & set(END_FLAGS))
    is_step = bool(fits) and not any(fits)
    if not (is_step or has_outcome or sum(fits) < len(fits) / 2):
        return False
    for other in scan(range(min(3, len(paths)))).values():
        if {path: array.shape for path, array in other.arrays.items()} != shapes:
            return False
    if not is_step:
        request.note("each file is read as one episode; if it is one step, pass file_per_step=True")
    elif not has_outcome:
        request.note("each file is read as one step; if it is an episode, pass file_per_step=False")
    return is_step


class _StepColumn(Storage):
    """One array of each file, as one row."""

    def __init__(self, files: Sequence[SourceFile], load: Load, path: KeyPath, space: BoxSpace | TextSpace) -> None:
        self.space: BoxSpace | TextSpace = space
        self._files = files
        self._load = load
        self._path = path

    def __len__(self) -> int:
        return len(self._files)

    def read(self, rows: Rows) -> Host:
        out = empty((len(rows), *self.space.shape), self.space.dtype)

        def fill(position: int) -> None:
            out[position : position + 1] = self._value(self._files[rows[position]])[None]

        run_parallel(fill, list(range(len(rows))), waits=self._files[0].is_remote)
        return out

    def _value(self, file: SourceFile) -> Host:
        try:
            value = self._load(file, self._path)
        except KeyError:
            raise CorruptDataError("the file lacks this key", file.path, path_text(self._path)) from None
        if value.dtype.kind == "S":
            value = decode_text(value, file, path_text(self._path))
        if value.shape == self.space.shape:
            is_text = isinstance(self.space, TextSpace)
            if is_text or np.array_equal(value.astype(self.space.dtype), value, equal_nan=True):
                return value
        cause = f"holds {value.dtype} of shape {value.shape}, where the first file has {self.space}"
        raise CorruptDataError(cause, file.path, path_text(self._path))


def _listed_episodes(paths: Sequence[Path]) -> tuple[list[Path], Rows]:
    """The files that each folder's table of first and last steps names, whether they are there or not."""
    listed: list[Path] = []
    lengths = []
    for folder, path in {path.parent: path for path in paths}.items():
        table = folder / _CALVIN_EPISODES
        name = _LAST_NUMBER.fullmatch(path.name)
        try:
            bounds = np.load(io.BytesIO(SourceFile.at(table).read()), allow_pickle=False).reshape(-1, 2)
        except (ValueError, EOFError) as error:
            raise CorruptDataError(f"is no table of first and last steps ({error})", table) from None
        counts = bounds[:, 1] - bounds[:, 0] + 1 if bounds.dtype.kind in "iu" else np.zeros(1, int)
        if name is None or (counts < 1).any() or counts.sum(dtype=float) > len(paths) + 10_000_000:
            raise CorruptDataError(f"does not give the first and last numbers of files like {path.name}", table)
        for number in ranges(bounds[:, 0].astype(np.int64), counts.astype(np.int64)).tolist():
            listed.append(folder / f"{name[1]}{number:0{len(name[2])}d}{name[3]}")
        lengths += counts.tolist()
    return listed, np.array(lengths, np.int64)


def _ends_by_name(request: OpenRequest, paths: Sequence[Path]) -> Host:
    """An episode ends where anything but the last number of the path changes, or where that number skips."""
    matches = [_LAST_NUMBER.fullmatch(path.stem) for path in paths]
    stems = [(path.parent, match and match[1]) for path, match in zip(paths, matches, strict=True)]
    is_last = np.array([stem != following for stem, following in zip(stems, [*stems[1:], None], strict=True)])
    steps = np.diff([int(match[2]) if match else 0 for match in matches])
    if (steps[~is_last[:-1]] == 1).sum() > (~is_last[:-1]).sum() / 2:  # Otherwise the numbers are times.
        gaps = np.flatnonzero((steps != 1) & ~is_last[:-1])
        is_last[gaps] = True
        if len(gaps):
            request.note(
                f"the numbering skips {len(gaps)} times, first after {paths[gaps[0]].name}; episodes end there"
            )
    return is_last


def _spaces(request: OpenRequest, sample: Group, load: Load) -> dict[KeyPath, BoxSpace | TextSpace]:
    spaces: dict[KeyPath, BoxSpace | TextSpace] = {}
    for path in sample.arrays:
        try:
            if path in sample.faults:
                raise sample.faults[path]
            value = load(sample.file, path)
            if value.dtype.kind == "S":
                decode_text(value, sample.file, path_text(path))
        except DATA_FAULTS as error:
            request.note(f"{path_text(path)!r} is left out, because {error.cause}")
            continue
        if value.dtype.kind in "US":
            spaces[path] = TextSpace(value.shape)
        elif is_numeric(value.dtype):
            # A first reward of 0 is often saved as an integer.
            is_reward = path[0] in names.REWARD and value.dtype.kind in "iu"
            spaces[path] = BoxSpace(None, None, value.shape, np.float64 if is_reward else value.dtype)
        else:
            request.note(f"{path_text(path)!r} is left out, because it has the element type {value.dtype}")
    return spaces


def _describe(first_files: list[str], number: int) -> dict[str, Any]:
    return {"name": first_files[number]}


def open_step_files(request: OpenRequest, paths: Sequence[Path], sample: Group, load: Load) -> DatasetParts:
    spaces = _spaces(request, sample, load)
    file_at = functools.cache(SourceFile.at)
    if is_there(paths[0].parent / _CALVIN_EPISODES):
        present = set(paths)
        paths, lengths = _listed_episodes(paths)
        unlisted = present - set(paths)
        if unlisted:
            request.note(f"{len(unlisted)} files are in no episode of {_CALVIN_EPISODES}, and are left out")
    else:

        @functools.cache
        def read(path: KeyPath) -> Host:
            with naming_key(path_text(path)):
                return _StepColumn(list(map(file_at, paths)), load, path, spaces[path]).read(np.arange(len(paths)))

        shapes = {path: (len(paths), *space.shape) for path, space in spaces.items()}
        finder = EndFinder(request, Arrays(shapes, read, request.path), len(paths))
        is_last = _ends_by_name(request, paths)
        is_last[np.cumsum(finder.lengths()) - 1] = True
        lengths = lengths_between(is_last)
        for note in finder.notes:
            request.note(note)
    episodes = Parts(lengths)
    chosen = request.choose_episodes(len(episodes))
    faults: dict[int, UniframeError] = {}
    for number in chosen:
        try:
            for path in paths[episodes.starts[number] : episodes.ends[number]]:
                if not file_at(path).size:
                    raise MissingFileError("the file is empty", path)
        except DATA_FAULTS as error:
            faults[number] = error
    chosen = request.drop_incomplete(chosen, faults)
    files = [file_at(paths[row]) for row in ranges(episodes.starts[chosen], lengths[chosen])]
    parts = {path: _StepColumn(files, load, path, spaces[path]) for path in request.choose_keys(spaces)}
    first_files = [paths[start].name for start in episodes.starts[chosen]]
    return DatasetParts(side_by_side(parts), lengths[chosen], functools.partial(_describe, first_files))
