"""The memory-map folders of TensorDict, by themselves or as TorchRL's `dumps` writes a buffer. Nothing is unpickled."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface._dtypes import DType, Host, as_dtype
from uniframe_interface._trees import KeyPath, path_text

from .._errors import CorruptDataError, UniframeError, UnknownFormatError
from .._rows import Parts, Rows
from ..files._json import read_json
from ..files._source import SourceFile, children, is_there
from ..storages import Storage
from ..storages._mapped import gather_at
from ..storages._persist import described_in
from ._base import Contents, Format, OpenRequest, side_by_side
from ._flags import lengths_between

_META, _MAX_DEPTH, _MOST_ROWS = "meta.json", 32, 1 << 40
_EPISODE_KEYS = (("collector", "traj_ids"), ("episode",), ("traj_ids",))
_END_KEYS = [(*parent, name) for parent in (("next",), ()) for name in ("done", "terminated", "truncated")]


class _Tensor(NamedTuple):
    file: SourceFile
    shape: tuple[int, ...]
    dtype: DType


class _Order(NamedTuple):
    """Rows run through each of `streams` in turn. A ring's oldest step is at `oldest`; time may be the first axis."""

    streams: int
    steps: int
    oldest: int = 0
    is_time_first: bool = False

    def stored(self, rows: Rows) -> Rows:
        if not self.is_time_first:
            return rows
        stream, step = np.divmod(rows, self.steps)
        return (step + self.oldest) % self.steps * self.streams + stream


class _Column(Storage):
    def __init__(self, values: _Tensor | Host, axes: int, order: _Order) -> None:
        self._values, self._order = values, order
        is_text = isinstance(values, np.ndarray)
        self.space: Any = TextSpace() if is_text else BoxSpace(None, None, values.shape[axes:], values.dtype)

    def __len__(self) -> int:
        return self._order.streams * self._order.steps

    def read(self, rows: Rows) -> Host:
        if isinstance(self._values, np.ndarray):
            return self._values.flat[self._order.stored(rows) % self._values.size]
        offsets = self._order.stored(rows) * self.space._row_bytes
        return gather_at(self._values.file, offsets, self.space.shape, self.space.dtype)


def _leaves(
    request: OpenRequest, folder: Path, path: KeyPath
) -> Iterator[tuple[KeyPath, _Tensor | Host | UniframeError]]:
    meta = read_json(folder / _META)
    if "NonTensor" in str(meta.get("_type")):
        values = np.array(meta.get("data"), object)
        is_text = values.size and all(isinstance(value, str) for value in values.flat)
        yield path, values if is_text else UnknownFormatError("it holds Python objects that are not text", folder)
        return
    entries = {name.removesuffix(".memmap"): name for name, _ in children(folder)}
    entries = {unquote(key): name for key, name in entries.items()} | entries
    if "_tensordict" in entries and len(path) < _MAX_DEPTH:
        yield from _leaves(request, folder / "_tensordict", path)
    for key, entry in meta.items():
        try:
            if not isinstance(entry, dict) or not {"type", "dtype"} & set(entry):
                continue
            if key not in entries or entry.get("is_nested") or len(path) > _MAX_DEPTH:
                raise UnknownFormatError("it is a nested tensor" if key in entries else "it has no file", folder)
            if "type" in entry:
                yield from _leaves(request, folder / entries[key], (*path, key))
                continue
            with described_in(folder / _META):
                shape, dtype = tuple(map(int, entry["shape"])), as_dtype(entry["dtype"].removeprefix("torch."))
                BoxSpace(None, None, shape, dtype)
            yield (*path, key), _Tensor(SourceFile.at(folder / entries[key]), shape, dtype)
        except UniframeError as error:
            yield (*path, key), error


def _order(folder: Path, shape: tuple[int, ...]) -> _Order:
    """A buffer of several envs has time first, and counts each env's step in its length but not in its cursor."""
    if not (state := folder / "storage_metadata.json").exists():
        return _Order(math.prod(shape[:-1]), shape[-1])
    writer = folder.parent / "writer" / "metadata.json"
    with described_in(state):
        length, width = int(read_json(state)["len"]), math.prod(shape[1:])
        cursor = int(read_json(writer).get("cursor", 0)) if writer.exists() else None
        is_by_env = width == 1 or length > shape[0] or (cursor is not None and cursor * width == length)
        if not 0 <= length <= (math.prod(shape) if is_by_env else shape[0]):
            raise ValueError(f"{length} rows do not fit the shape {shape}")
    if not is_by_env:
        return _Order(length * width // shape[-1], shape[-1])
    return _Order(width, length // width, (cursor or 0) % shape[0] if length == shape[0] * width else 0, True)


def _lengths(columns: dict[KeyPath, _Column], order: _Order) -> Rows:
    rows = np.arange(order.streams * order.steps)
    is_last = rows % order.steps == order.steps - 1
    if key := next((key for key in _EPISODE_KEYS if key in columns), None):
        names = columns[key].read(rows).reshape(len(rows), -1)
        is_last[:-1] |= (names[1:] != names[:-1]).any(1)
    flags = [key for key in _END_KEYS if key in columns]
    for flag in (flag for flag in flags if len(flag) == len(flags[0])):
        is_last |= columns[flag].read(rows).reshape(len(rows), -1).all(1)
    return lengths_between(is_last)


def _folder_of(path: Path) -> Path:
    return path if is_there(path / _META) or not is_there(path / "storage") else path / "storage"


def _open(request: OpenRequest) -> Contents:
    folder = _folder_of(request.path)
    if not is_there(folder / _META):
        raise UnknownFormatError("is no buffer of TensorDicts, which has storage/meta.json", request.path)
    inner = folder / "_tensordict" / _META
    with described_in(folder / _META):
        shape = tuple(map(int, read_json(inner if inner.exists() else folder / _META)["shape"]))
        if not shape or min(shape) < 1 or math.prod(shape) > _MOST_ROWS:
            raise ValueError(f"the batch size {list(shape)} holds no steps")
    order, columns, stored = _order(folder, shape), dict[KeyPath, _Column](), dict[KeyPath, int]()
    for path, values in _leaves(request, folder, ()):
        if not isinstance(values, UniframeError) and values.shape[: len(shape)] != shape and values.shape:
            values = CorruptDataError(f"its shape {values.shape} does not begin with {shape}")
        if isinstance(values, UniframeError):
            request.note(f"{path_text(path)!r} is left out, because {values.cause}")
            continue
        columns[path] = column = _Column(values, len(shape), order)
        if isinstance(values, _Tensor) and values.file.size < math.prod(shape) * column.space._row_bytes:
            stored[path] = values.file.size // column.space._row_bytes
    if len(stored) == len(columns) or not order.steps * order.streams:
        raise CorruptDataError(f"has no whole key with steps: {request.notes or list(map(path_text, stored))}", folder)

    def cut_short(path: KeyPath) -> CorruptDataError:
        file = columns[path]._values.file  # type: ignore[union-attr]
        return CorruptDataError(
            f"is cut short: it has {stored[path]} rows of {math.prod(shape)}", file.path, path_text(path)
        )

    if bounds := [path for path in stored if path in (*_EPISODE_KEYS, *_END_KEYS)]:
        raise cut_short(bounds[0])
    paths, episodes = request.choose_keys(columns), Parts(_lengths(columns, order))
    faults: dict[int, UniframeError] = {}
    for path in (path for path in paths if path in stored):
        beyond = np.flatnonzero(order.stored(np.arange(episodes.total)) >= stored[path])
        faults |= dict.fromkeys(np.unique(episodes.find(beyond)).tolist(), cut_short(path))
    chosen = request.drop_incomplete(request.choose_episodes(len(episodes)), faults)
    storage = side_by_side({path: columns[path] for path in paths})
    return Contents(storage, episodes.lengths, chosen=None if chosen == list(range(len(episodes))) else chosen)


def _detect(path: Path) -> bool:
    if is_there((folder := _folder_of(path)) / "storage_metadata.json"):
        return True
    return (folder / _META).is_file() and b'"_type"' in SourceFile.at(folder / _META).read()


FORMAT = Format("tensordict", _detect, _open)
