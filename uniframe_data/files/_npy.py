"""`.npy` files that grow. The header has room for any count, so it is rewritten in place."""

import math
from typing import Any

import numpy as np

from uniframe_interface.arrays import DType, Host, is_extended

from ..common import CorruptDataError, Rows, run_starts
from ._folder import Folder
from ._source import SourceFile

_COUNT_WIDTH = 20


class GrowingArray:
    """`count` rows. The header may say more after an interrupted write, and is there only for other readers."""

    def __init__(self, folder: Folder, name: str, shape: tuple[int, ...], dtype: DType, count: int = 0) -> None:
        if type(count) is not int or count < 0:
            raise ValueError(f"{name} cannot have {count!r} rows")
        self.name = name
        self.count = count
        self._folder = folder
        self._shape = shape
        self._dtype = dtype.newbyteorder("<") if dtype.isbuiltin else dtype
        self.row_bytes = math.prod(shape) * dtype.itemsize
        descr = f"|V{dtype.itemsize}" if is_extended(dtype) else np.lib.format.dtype_to_descr(self._dtype)
        before = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': (".encode()
        after = f",{''.join(f' {size},' for size in shape)})}}".encode()
        after += b" " * (-(11 + len(before) + _COUNT_WIDTH + len(after)) % 64) + b"\n"
        length = len(before) + _COUNT_WIDTH + len(after)
        self._before = b"\x93NUMPY\1\0" + length.to_bytes(2, "little") + before
        self._after = after
        self.offset = 10 + length
        self._mapper: tuple[int, Any] = (-1, None)

    def _header(self, count: int) -> bytes:
        return self._before + str(count).rjust(_COUNT_WIDTH).encode() + self._after

    def sizes(self) -> dict[str, int]:
        return {self.name: self.offset + self.count * self.row_bytes} if self.count else {}

    def append(self, values: Host) -> None:
        count = self.count + len(values)
        data = np.asarray(values, self._dtype)
        self._folder.append(self.name, self.offset + self.count * self.row_bytes, data, self._header(count))
        self.count = count

    def overwrite(self, rows: Rows, values: Host) -> None:
        starts = run_starts(rows).tolist()
        runs = zip(rows[starts].tolist(), np.split(np.asarray(values, self._dtype), starts[1:]), strict=False)
        self._folder.write(self.name, *((self.offset + row * self.row_bytes, run) for row, run in runs))

    def tidy_header(self) -> None:
        if self.count or (self._folder.path / self.name).exists():
            self._folder.write(self.name, (0, self._header(self.count)))

    def _extents(self, rows: Rows) -> tuple[Rows, Rows]:
        starts = self.offset + rows * self.row_bytes
        return starts, starts + self.row_bytes

    def array(self, rows: Rows | None = None) -> Host:
        """A read-only view of the rows. If `rows` is given, no others may be looked at."""
        count = self.count
        mapper = self._mapper
        if not count or not self.row_bytes:
            return np.empty((count, *self._shape), self._dtype)
        if mapper[0] != count:
            mapper = count, self._folder.mapper(self.name, self.offset + count * self.row_bytes)
            self._check_header(bytes(mapper[1](lambda: ([0], [self.offset]))[: self.offset]))
            self._mapper = mapper
        buffer = mapper[1](None if rows is None else lambda: self._extents(rows))
        return np.ndarray(
            ((len(buffer) - self.offset) // self.row_bytes, *self._shape), self._dtype, buffer, self.offset
        )

    def _check_header(self, header: bytes) -> None:
        if len(header) < self.offset or not (header.startswith(self._before) and header.endswith(self._after)):
            cause = f"does not start as an array of {self._dtype} with rows of shape {self._shape} would"
            raise CorruptDataError(cause, self._folder.path / self.name)

    def verify_header(self) -> None:
        """Checks the count too, which reading ignores."""
        if self.count:
            path = self._folder.path / self.name
            header = self._folder.source(self.name, self.offset).read()
            self._check_header(header)
            digits = header[len(self._before) :][:_COUNT_WIDTH].lstrip(b" ")
            count = int(digits) if digits.isdigit() else -1
            fits = self.count <= count and self.offset + count * self.row_bytes <= SourceFile.at(path).size
            if not fits or header != self._header(count):
                raise CorruptDataError(f"its header counts {digits!r} rows, but there are {self.count}", path)
