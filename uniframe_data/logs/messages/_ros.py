"""ROS 1 and CDR messages."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from uniframe_interface.arrays import Host, KeyPath

from ...common import Rows, ranges
from ..containers import Connection
from ._decoder import BULK, Decoded, Decoder, Nested, texts
from ._ros_kernel import COUNTED, LOOP, MOST_DEPTH, REPEAT, TEXT, VALUES, find_fields
from ._ros_types import TypeTable, full_name

_NUMBERS = {"bool", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_MOST_STEPS = 20_000
_CDR_HEADER_BYTES = 4


class _Leaf(NamedTuple):
    """A field that holds numbers or, without a dtype, text. `levels` are the columns that count its lists."""

    path: KeyPath
    dtype: np.dtype[Any] | None
    column: int
    levels: tuple[int, ...]


def _gather(data: Host, starts: Rows, counts: Rows, dtype: np.dtype[Any]) -> Host:
    """`counts` values from each of these offsets, which need not be aligned."""
    if not counts.any():
        return np.zeros(0, dtype)
    is_even = bool((counts == counts[0]).all())
    size = dtype.itemsize * (int(counts[0]) if is_even else 1)
    offsets = starts if is_even else starts.repeat(counts) + ranges(np.zeros_like(counts), counts) * size
    windows: Host = np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))
    return windows[offsets].view(dtype)


def _gather_texts(data: Host, starts: Rows, counts: Rows) -> tuple[Any, bool]:
    """Also whether all are UTF-8."""
    buffers = np.append(0, counts.cumsum()), _gather(data, starts, counts, np.dtype(np.uint8))
    raw = pa.Array.from_buffers(pa.large_binary(), len(counts), [None, *map(pa.py_buffer, buffers)])
    try:
        return raw.cast(pa.large_string()), True
    except pa.ArrowInvalid:
        return texts([each.decode(errors="backslashreplace") for each in raw.to_pylist()]), False


class RosDecoder(Decoder):
    """The schema becomes a table of steps, in which each step fills one column."""

    def __init__(self, connection: Connection, is_bulky: bool) -> None:
        super().__init__(is_bulky)
        self._is_cdr = connection.encoding == "cdr"
        self._types = TypeTable(connection)
        self._steps: list[list[int]] = []
        self._leaves: list[_Leaf] = []
        self._visits = 0
        self._add_message(full_name(connection.type), (), ())
        self._table = np.array(self._steps, np.int64).reshape(-1, 4)

    def _step(self, kind: int, first: int = 0, second: int = 0) -> int:
        self._steps.append([kind, first, second, len(self._steps)])
        return len(self._steps) - 1

    def _add_message(self, name: str, path: KeyPath, levels: tuple[int, ...]) -> None:
        fields = self._types.fields_of(name)
        self._visits += len(fields)
        if len(path) >= MOST_DEPTH or self._visits > _MOST_STEPS:
            raise ValueError("its definition holds itself, or has too many fields")
        if not fields and self._is_cdr:
            self._step(VALUES, 1, 1)  # An empty message takes a byte.
        for field, (kind, about) in fields:
            count = None
            if kind.name in ("ARRAY", "SEQUENCE"):
                count = about[1] if kind.name == "ARRAY" else COUNTED
                if kind.name == "ARRAY" and not 0 <= count < 1 << 32:
                    raise ValueError(f"its field {field!r} claims {count} values")
                kind, about = about[0]
            if count == 0:
                continue
            self._add_field(about if kind.name == "NAME" else about[0], count, (*path, field), levels)

    def _add_field(self, name: str, count: int | None, path: KeyPath, levels: tuple[int, ...]) -> None:
        name = {"char": "uint8", "byte": "uint8" if self._is_cdr else "int8"}.get(name, name)
        if name in _NUMBERS:
            column = self._step(VALUES, np.dtype(name).itemsize, 1 if count is None else count)
            self._leaves.append(_Leaf(path, np.dtype(name), column, levels if count is None else (*levels, column)))
        elif count is not None:
            loop = self._step(LOOP, count)
            self._add_field(name, None, path, (*levels, loop))
            if len(self._steps) == loop + 1:  # Its elements take no bytes.
                self._steps[loop:] = [[VALUES, 0, count, loop]] if count == COUNTED else []
            else:
                self._steps[loop][2] = self._step(REPEAT, loop + 1) + 1
        elif name == "string":
            self._leaves.append(_Leaf(path, None, self._step(TEXT), levels))
        elif "/" in name:
            self._add_message(name, path, levels)
        else:
            raise ValueError(f"its field {'/'.join(path)!r} is a {name}, which cannot be read")

    def _occurrences(self, data: Host, starts: Rows, stops: Rows, is_big: bool) -> tuple[Rows, list[Host]]:
        """The messages that fit, and for each column the offset and the count of each occurrence in them."""
        settings = self._table, self._is_cdr, is_big
        nowhere = np.zeros((0, 2), np.int64)
        counts = np.zeros(len(self._table), np.int64)
        kept = np.flatnonzero(find_fields(data, starts, stops, *settings, counts, nowhere))
        if len(kept) < len(starts):
            counts[:] = 0
            find_fields(data, starts[kept], stops[kept], *settings, counts, nowhere)
        ends = counts.cumsum()
        found = np.zeros((int(counts.sum()), 2), np.int64)
        find_fields(data, starts[kept], stops[kept], *settings, ends - counts, found)
        return kept, np.split(found, ends[:-1])

    def decode(self, messages: list[bytes]) -> Decoded:
        data = np.frombuffer(b"".join([*messages, bytes(_CDR_HEADER_BYTES)]), np.uint8)
        stops = np.cumsum(np.fromiter(map(len, messages), np.int64, len(messages)))
        origins = starts = np.append(0, stops[:-1])
        is_big = False
        if self._is_cdr:
            is_big = bool(np.median(data[starts + 1]) == 0)
            is_known = (data[starts] == 0) & (data[starts + 1] == (not is_big))
            starts = np.where(is_known, starts + _CDR_HEADER_BYTES, stops + 1)
        kept, found = self._occurrences(data, starts, stops, is_big)
        decoded = Decoded({}, kept)
        for path, dtype, column, counting in self._leaves:
            offsets, counts = found[column].T
            if self.is_bulky and path == BULK and dtype is not None and dtype.itemsize == 1:
                decoded.bulk = np.stack([offsets - origins[kept], counts], 1)
                continue
            if dtype is None:
                values, is_unicode = _gather_texts(data, offsets, counts)
                decoded.notes += [f"{'/'.join(path)!r} has bytes that are no UTF-8, shown as \\x.."] * (not is_unicode)
            else:
                stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder(">" if is_big else "<")
                values = _gather(data, offsets, counts, stored).astype(dtype, copy=False)
            decoded.columns[path] = Nested(values, tuple(found[level][:, 1].copy() for level in counting))
        return decoded
