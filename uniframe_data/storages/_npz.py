"""Arrays inside `.npz` files. Stored ones are memory-mapped; compressed ones are unpacked into a bounded pool."""

import functools
import lzma
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface.arrays import DType, Host, is_numeric
from uniframe_interface.spaces import LeafSpace

from ..common import CorruptDataError, Rows, UnknownFormatError
from ..files import UNPACKED, PathLike, SourceFile
from ._pieces import PieceStorage

# numpy parses a header as Python, and zipfile takes a flipped flag for encryption.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    ValueError,
    EOFError,
    RuntimeError,
    struct.error,
    tokenize.TokenError,
)
_MAX_HEADER_BYTES = 1 << 20  # numpy's own limit refuses records with some hundreds of fields.
_MAX_AXES = 30
# The most that each method of zip can shrink its input.
_MAX_RATIOS = {zipfile.ZIP_DEFLATED: 1100, zipfile.ZIP_LZMA: 10_000, zipfile.ZIP_BZIP2: 50_000_000}


class Member(NamedTuple):
    """One array of an `.npz` file, as its header describes it."""

    file: SourceFile
    name: str
    shape: tuple[int, ...]
    dtype: DType
    order: Any
    offset: int | None  # Of the values, if they are not compressed.
    stored_bytes: int

    def array(self) -> Host:
        if self.dtype.hasobject:
            raise UnknownFormatError(f"{self.name} holds pickled objects, which are not read", self.file.path)
        if self.offset is not None:
            mapped = self.file.map(lambda: ([self.offset], [(self.offset or 0) + self.stored_bytes]))
            return np.ndarray(self.shape, self.dtype, mapped, self.offset, order=self.order)
        return UNPACKED.get((self.file, self.name), self._unpack)

    def _unpack(self) -> Host:
        with _archive(self.file) as (archive, _), archive.open(f"{self.name}.npy") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)


@contextmanager
def _archive(file: SourceFile) -> Iterator[tuple[zipfile.ZipFile, Any]]:
    with file.open() as handle:
        try:
            with zipfile.ZipFile(handle) as archive:
                yield archive, handle
        except _DAMAGE as error:
            cause = f"is no whole .npz file; was its writing or download cut short? ({error})"
            raise CorruptDataError(cause, file.path) from None


def members(file: SourceFile) -> dict[str, Member]:
    found = {}
    with _archive(file) as (archive, handle):
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            if entry.header_offset < 0:
                raise ValueError(f"{entry.filename} begins before the file does")
            with archive.open(entry) as stream:
                is_old = np.lib.format.read_magic(stream) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
                shape, is_fortran, dtype = read(stream, max_header_size=_MAX_HEADER_BYTES)
                header = stream.tell()
            extent = math.prod(max(1, size) for size in shape) * max(1, dtype.itemsize)
            if len(shape) > _MAX_AXES or min(shape, default=0) < 0 or extent >= 2**62:
                raise ValueError(f"{entry.filename} cannot have the shape {shape}")
            most = (file.size + 64) * _MAX_RATIOS.get(entry.compress_type, 1)
            size = header + math.prod(shape) * dtype.itemsize
            if not dtype.hasobject and not size <= entry.file_size <= most:
                raise ValueError(f"{entry.filename} cannot hold an array of shape {shape}")
            offset = None
            if entry.compress_type == zipfile.ZIP_STORED and size > header:
                handle.seek(entry.header_offset + 26)
                offset = entry.header_offset + 30 + sum(struct.unpack("<HH", handle.read(4))) + header
                if offset - header + size > file.size and not dtype.hasobject:
                    raise ValueError(f"{entry.filename} ends after the file does")
            name = entry.filename.removesuffix(".npy")
            order = "F" if is_fortran else "C"
            found[name] = Member(file, name, shape, dtype, order, offset, entry.compress_size)
    return found


def _row_space(member: Member, shape: tuple[int, ...]) -> LeafSpace:
    if member.dtype.kind in "US":
        return TextSpace(shape)
    if not is_numeric(member.dtype):
        what = "pickled objects" if member.dtype.hasobject else f"the element type {member.dtype}"
        raise UnknownFormatError(f"{member.name} holds {what}, which are not read", member.file.path)
    return BoxSpace(None, None, shape, member.dtype)


def decode_text(values: Host, file: SourceFile, key: str) -> Host:
    try:
        return np.char.decode(values, "utf-8")
    except UnicodeDecodeError:
        raise UnknownFormatError("it holds bytes that are not UTF-8 text", file.path, key) from None


def _load(arrays: Sequence[Member], is_stacked: bool, number: int, rows: Rows) -> Host:
    values = (arrays[number].array() if is_stacked else arrays[number].array()[None])[rows]
    return decode_text(values, arrays[number].file, arrays[number].name) if values.dtype.kind == "S" else values


class NpzStorage(PieceStorage):
    """`lengths[i]` rows of `arrays[i]`, from its row `start`, end to end. Without lengths, each array is one row."""

    def __init__(self, arrays: Sequence[Member], lengths: Sequence[int] | None, start: int = 0) -> None:
        is_stacked = lengths is not None
        self._size = sum(member.stored_bytes for member in arrays)
        spaces = {(member.shape[is_stacked:], member.dtype): member for member in arrays}
        space, *others = (_row_space(member, shape) for (shape, _), member in spaces.items())
        for other, member in zip(others, list(spaces.values())[1:], strict=True):
            if other.shape != space.shape or other.dtype.kind != space.dtype.kind:
                cause = f"{member.name} holds {other}, but {space} in {arrays[0].file.path}"
                raise CorruptDataError(cause, member.file.path)
            if other != space:
                space = BoxSpace(None, None, other.shape, np.promote_types(other.dtype, space.dtype))
        load = functools.partial(_load, list(arrays), is_stacked)
        super().__init__(
            space, [1] * len(arrays) if lengths is None else lengths, load, start, arrays[0].offset is None
        )

    def count_stored_bytes(self, rows: Rows) -> int:
        return self._size * len(rows) // max(1, len(self))


def open_arrays(paths: Sequence[PathLike], name: str | None, stacked: bool) -> NpzStorage:
    arrays = []
    for file in map(SourceFile.at, paths):
        found = members(file)
        if name is None and len(found) != 1:
            raise ValueError(f"{file.path} holds the arrays {list(found)}; name one")
        member = next(iter(found.values())) if name is None else found.get(name)
        if member is None or (stacked and not member.shape):
            raise CorruptDataError(f"is no array with rows; the arrays are {list(found)}", file.path, name)
        arrays.append(member)
    if not arrays:
        raise ValueError("name at least one file")
    return NpzStorage(arrays, [member.shape[0] for member in arrays] if stacked else None)
