"""One field of a block of messages, as it lies in the cache. A piece's description is plain JSON.

- Numbers have a `dtype` and a `shape`, and lie `at` an offset. Ragged ones also have the `ends` of their rows.
- Text is a `constant`, or a code for each row `at` an offset, with the `ends` of the distinct texts in their `bytes`.
  Lists that no array can hold are text with `is_json`, and with a `shape` if they are even lists of text.
- A field whose lists are all empty is `is_empty`.
"""

import json
import math
from typing import IO, Any

import numpy as np
import pyarrow as pa

from uniframe_interface.arrays import Host, object_array

from ..common import Rows
from ..files import SourceFile, as_bytes
from ..storages import gather_at
from .messages import Nested

Piece = dict[str, Any]
_LONGEST_CONSTANT = 200
_INT32, _INT64 = np.dtype("<i4"), np.dtype("<i8")


def _put(file: IO[bytes], data: Any) -> int:
    position = file.tell()
    file.write(as_bytes(np.ascontiguousarray(data)) if isinstance(data, np.ndarray) else data)
    return position


def _write_texts(file: IO[bytes], texts: Any) -> Piece:
    coded = texts.dictionary_encode()
    distinct = [text.encode() for text in coded.dictionary.to_pylist()]
    if len(distinct) == 1 and len(distinct[0]) <= _LONGEST_CONSTANT:
        return {"dtype": "text", "constant": distinct[0].decode()}
    piece = {"dtype": "text", "at": _put(file, coded.indices.to_numpy().astype(_INT32))}
    ends = np.cumsum([0, *map(len, distinct)], dtype=_INT64)
    return piece | {"ends": _put(file, ends), "bytes": _put(file, b"".join(distinct))}


def _as_json(field: Nested) -> Any:
    values = pa.array(field.values)
    for lengths in reversed(field.levels):
        values = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), values)
    return pa.array([json.dumps(row, ensure_ascii=False) for row in values.to_pylist()], pa.large_string())


def write_piece(file: IO[bytes], field: Nested) -> Piece:
    values, levels = field
    if not len(values):
        return {"is_empty": True}
    shape = [int(lengths[0]) if (lengths == lengths[0]).all() else None for lengths in levels]
    is_text = not isinstance(values, np.ndarray)
    if is_text and not levels:
        return _write_texts(file, values)
    if is_text or None in shape[1:]:
        return _write_texts(file, _as_json(field)) | {"is_json": True, "shape": None if None in shape else shape}
    piece = {"dtype": values.dtype.name, "at": _put(file, values), "shape": shape}
    if None in shape:
        piece |= {"shape": shape[1:], "ends": _put(file, np.append(0, levels[0].cumsum()).astype(_INT64))}
    return piece


def _bounds(file: SourceFile, piece: Piece, rows: Rows) -> list[list[int]]:
    return gather_at(file, piece["ends"] + rows * _INT64.itemsize, (2,), _INT64).tolist()


def read_texts(file: SourceFile, piece: Piece, rows: Rows) -> Host:
    if "constant" in piece:
        return np.full(len(rows), piece["constant"], object)
    codes, inverse = np.unique(gather_at(file, piece["at"] + rows * _INT32.itemsize, (), _INT32), return_inverse=True)
    data = file.map()
    bounds = _bounds(file, piece, codes.astype(np.int64))
    return object_array(data[piece["bytes"] + start : piece["bytes"] + stop].decode() for start, stop in bounds)[
        inverse
    ]


def read_numbers(file: SourceFile, piece: Piece, rows: Rows) -> Any:
    """An array, or a list of arrays if the piece is ragged."""
    dtype = np.dtype(piece["dtype"])
    shape = tuple(piece["shape"])
    size = math.prod(shape) * dtype.itemsize
    if "ends" not in piece:
        return gather_at(file, piece["at"] + rows * size, shape, dtype)
    data = file.map()
    parts = (data[piece["at"] + start * size : piece["at"] + stop * size] for start, stop in _bounds(file, piece, rows))
    return [np.frombuffer(part, dtype).reshape(-1, *shape) for part in parts]
