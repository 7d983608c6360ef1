"""The tensors in a memory-map folder of TensorDict. Nothing is unpickled."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface.arrays import DType, Host, KeyPath, as_dtype, path_text

from ..common import CorruptDataError, Rows, UniframeError, UnknownFormatError
from ..files import SourceFile, children, read_json
from ..storages import PieceStorage, Storage, described_in, gather_at
from ._base import DATA_FAULTS
from ._groups import Medium

META = "meta.json"
_MAX_DEPTH = 32


class Tensor(NamedTuple):
    """One tensor's file. A nested tensor has its parts end to end, and `part_lengths` rows in each."""

    file: SourceFile
    shape: tuple[int, ...]
    dtype: DType
    part_lengths: Rows | None = None

    def check_whole(self) -> None:
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.file.size < size:
            raise CorruptDataError(f"is cut short: it has {self.file.size} bytes of {size}", self.file.path)


def _nested(path: Path, table_shape: tuple[int, ...], dtype: DType) -> Tensor:
    file = SourceFile.at(path)
    table = SourceFile.at(path.parent / f"{path.name.removesuffix('.memmap')}.shape.memmap")
    if len(table_shape) != 2 or not math.prod(table_shape) or table.size != 8 * math.prod(table_shape):
        raise UnknownFormatError("it is a nested tensor of an unknown kind", path)
    shapes = np.frombuffer(table.read(), "<i8").reshape(table_shape)
    row = tuple(shapes[0, 1:].tolist())
    if (shapes[:, 1:] != row).any() or shapes.min() < 0 or not math.prod(row):
        raise UnknownFormatError("it is a nested tensor whose rows differ in shape", path)
    return Tensor(file, (file.size // (math.prod(row) * dtype.itemsize), *row), dtype, shapes[:, 0])


def leaves(folder: Path, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Tensor | Host | UniframeError]]:
    """Each key with its tensor, its texts, or the reason why it cannot be read."""
    meta = read_json(folder / META)
    if "NonTensor" in str(meta.get("_type")):
        values = np.array(meta.get("data"), object)
        is_text = values.size and all(isinstance(value, str) for value in values.flat)
        yield path, values if is_text else UnknownFormatError("it holds Python objects that are not text", folder)
        return
    entries = {name.removesuffix(".memmap"): name for name, _ in children(folder)}
    entries = {unquote(key): name for key, name in entries.items()} | entries
    if "_tensordict" in entries and len(path) < _MAX_DEPTH:
        yield from leaves(folder / "_tensordict", path)
    for key, entry in meta.items():
        try:
            if not isinstance(entry, dict) or not {"type", "dtype"} & set(entry):
                continue
            if key not in entries or len(path) > _MAX_DEPTH:
                raise UnknownFormatError("it is nested too deeply" if key in entries else "it has no file", folder)
            if "type" in entry:
                yield from leaves(folder / entries[key], (*path, key))
                continue
            with described_in(folder / META):
                shape = tuple(map(int, entry["shape"]))
                dtype = as_dtype(entry["dtype"].removeprefix("torch."))
                BoxSpace(None, None, shape, dtype)
            if entry.get("is_nested"):
                yield (*path, key), _nested(folder / entries[key], shape, dtype)
            else:
                yield (*path, key), Tensor(SourceFile.at(folder / entries[key]), shape, dtype)
        except DATA_FAULTS as error:
            yield (*path, key), error


def _load(arrays: Sequence[Tensor | Host], number: int, rows: Rows) -> Host:
    array = arrays[number]
    if not isinstance(array, Tensor):
        return array[rows]
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    return gather_at(array.file, rows * row_bytes, array.shape[1:], array.dtype)


def _column(arrays: Sequence[Tensor | Host], lengths: Sequence[int], start: int) -> Storage:
    first = arrays[0]
    if any((array.shape[1:], array.dtype) != (first.shape[1:], first.dtype) for array in arrays):
        raise CorruptDataError("its shape or its type differs between episodes")
    shape = first.shape[1:]
    space = BoxSpace(None, None, shape, first.dtype) if isinstance(first, Tensor) else TextSpace(shape)
    return PieceStorage(space, lengths, functools.partial(_load, list(arrays)), start)


def _unfold(array: Tensor | Host) -> Storage:
    shape = (array.shape[0] * array.shape[1], *array.shape[2:])
    return _column([array._replace(shape=shape) if isinstance(array, Tensor) else array.reshape(shape)], shape[:1], 0)


def _describe(
    arrays: Mapping[KeyPath, Tensor | Host], file: SourceFile, name: str, constants: Sequence[KeyPath]
) -> dict[str, Any]:
    described = {}
    for path in (path for path in constants if path in arrays):
        array = arrays[path]
        if isinstance(array, Tensor):
            array = gather_at(array.file, np.zeros(1, np.int64), array.shape, array.dtype)[0]
        described[path_text(path)] = array if array.ndim and array.dtype != object else array.tolist()
    return described


def medium_of(arrays: Mapping[KeyPath, Tensor | Host]) -> Medium:
    return Medium(_column, functools.partial(_describe, arrays), _unfold)
