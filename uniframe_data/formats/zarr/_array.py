"""One array of zarr format 2 or 3, read a chunk at a time."""

import itertools
import math
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, RaggedSpace, TextSpace
from uniframe_interface.arrays import Host, as_dtype, empty, is_numeric, object_array
from uniframe_interface.image_codecs import looks_like_image
from uniframe_interface.spaces import LeafSpace

from ...common import CorruptDataError, Parts, Rows, UnknownFormatError, groups, run_parallel
from ...files import UNPACKED
from ...storages import FileStorage, ImageStorage, Storage
from ._codecs import decoder, stated_size, without_checksum
from ._description import MAX_CHUNK_BYTES, Description, ShardIndex, Unreadable, describe
from ._library import check_decodable, decode_file
from ._store import Store

_NO_CHUNK = (2**64 - 1, 2**64 - 1)
_MAX_FILTER_GROWTH = 16  # A filter may store a byte as a complex number.
Place = tuple[int, ...]  # A chunk's number along each axis.


class ZarrArray:
    """An array of a store. With `fills`, a chunk that has no file holds the fill value.

    A nonsensical description raises what it makes Python raise. A valid array that cannot be read has a `shape`, and
    raises UnknownFormatError when more is asked of it.
    """

    def __init__(self, store: Store, name: str, described: dict[str, Any], fills: bool) -> None:
        self.store = store
        self.name = name
        self.shape = tuple(map(int, described["shape"]))
        self._fills = fills
        self._survey = store.survey(name)
        self._identity = uuid.uuid4()  # The key of its chunks in a pool.
        self._stated = {key: value for key, value in described.items() if key != "attributes"}
        self._parsed: Description | str
        try:
            self._parsed = describe(self._stated)
        except Unreadable as error:
            self._parsed = str(error)

    @property
    def _description(self) -> Description:
        if isinstance(self._parsed, str):
            raise UnknownFormatError(self._parsed, self.store.origin(self.name))
        return self._parsed

    @property
    def is_compressed(self) -> bool:
        return bool(self._description.codecs or self._description.unknown)

    @property
    def holds_bytes(self) -> bool:
        """Whether each element is a string of bytes."""
        variable = self._description.variable or {}
        is_array_of_bytes = variable.get("id") == "vlen-array" and np.dtype(variable["dtype"]) == np.uint8
        return is_array_of_bytes or variable.get("id") == "vlen-bytes" or self._description.dtype.kind == "S"

    def row_space(self) -> LeafSpace:
        description = self._description
        if description.unknown:
            check_decodable(self._stated, description, self.store.origin(self.name))
        if description.variable and description.variable["id"] == "vlen-array":
            element = as_dtype(description.variable["dtype"])
            if not is_numeric(element):
                raise UnknownFormatError(f"it holds arrays of {element}", self.store.origin(self.name))
            return RaggedSpace(BoxSpace(None, None, (), element), self.shape[1:])
        if description.dtype.kind in "OUS":
            return TextSpace(self.shape[1:])
        return BoxSpace(None, None, self.shape[1:], as_dtype(description.dtype))

    def _file_of(self, place: Place) -> str:
        description = self._description
        numbers = [str(number // count) for number, count in zip(place, description.chunks_in_file, strict=True)]
        return description.separator.join([*description.prefix, *numbers]) or "0"

    def _places(self, block: int) -> Iterator[Place]:
        """The chunks that cover the same rows."""
        return itertools.product([block], *map(range, self._description.grid[1:]))

    def missing_files(self, start: int, stop: int, present: set[str]) -> Iterator[str]:
        step = self._description.chunk[0]
        is_empty = start >= stop or 0 in self.shape
        blocks = () if self._fills or is_empty else range(start // step, -(-stop // step))
        return (name for block in blocks for name in map(self._file_of, self._places(block)) if name not in present)

    def _from_shard(self, index: ShardIndex, place: Place, name: str) -> bytes | None:
        size = 16 * math.prod(index.chunks) + 4 * index.has_checksum
        table = self.store.read(name, -size if index.is_at_end else 0, size)
        try:
            if len(table) != size:
                raise ValueError("it is cut short")
            table = without_checksum(table) if index.has_checksum else table
        except ValueError as error:
            raise CorruptDataError(f"the shard's index is damaged: {error}", self.store.origin(name)) from None
        number = int(np.ravel_multi_index(place, index.chunks, "wrap")) if place else 0
        offset, count = np.frombuffer(table, f"{index.byte_order}u8", 2, 16 * number).tolist()
        if (offset, count) == _NO_CHUNK:
            return None
        data = self.store.read(name, offset, count)
        if len(data) != count:
            raise CorruptDataError("the shard is damaged: a chunk ends after it does", self.store.origin(name))
        return data

    def _bytes_of(self, place: Place, file: str) -> bytes | None:
        name = f"{self.name}/{file}"
        index = self._description.index
        try:
            if self._fills and not self.store.has(name):
                data = None
            else:
                data = self.store.read(name) if index is None else self._from_shard(index, place, name)
        except CorruptDataError:
            self._check_unchanged(file)  # A shard that has been written again may only seem damaged.
            raise
        self._check_unchanged(file)
        return data

    def _check_unchanged(self, file: str) -> None:
        if self._survey is not None:
            self._survey.check(file)

    def _decode(self, data: Any, decoders: list[Any]) -> Host:
        description = self._description
        if description.unknown:
            return decode_file(self._stated, description, data)
        if data is None:
            filled = np.empty(description.chunk, description.dtype)
            filled.fill(description.fill)
            return filled
        size = math.prod(description.chunk) * description.dtype.itemsize
        limit = MAX_CHUNK_BYTES if description.variable else _MAX_FILTER_GROWTH * size + 1024
        for codec, decode in zip(description.codecs[::-1], decoders[::-1], strict=True):
            if stated_size(codec, data) > limit:
                raise ValueError("it states the wrong size")
            data = decode(data)
        if not description.variable:
            flat = data.ravel(order="A") if isinstance(data, np.ndarray) else data
            data = np.frombuffer(flat, description.dtype)
        stored_shape = [description.chunk[axis] for axis in description.order]
        return data.reshape(stored_shape).transpose(np.argsort(description.order))

    def _load_chunk(self, place: Place) -> Host:
        file = self._file_of(place)
        decoders = [decoder(codec, self.store.origin(self.name)) for codec in self._description.codecs]
        data = self._bytes_of(place, file)  # Outside the `try`, since a failure to fetch is no damage.
        try:
            return self._decode(data, decoders)
        except ImportError as error:
            raise UnknownFormatError(f"cannot be decoded: {error}", self.store.origin(self.name)) from None
        except Exception as error:  # Each codec has errors of its own.
            raise CorruptDataError(f"the chunk is damaged: {error}", self.store.origin(f"{self.name}/{file}")) from None

    def _chunk_at(self, place: Place) -> Host:
        if self._description.unknown and not self._description.variable:  # It may be a whole shard, so it is kept.
            return UNPACKED.get((self._identity, place), lambda: self._load_chunk(place))
        return self._load_chunk(place)

    def read_stored(self, rows: Rows, dtype: Any) -> Host:
        """The rows, with strings of bytes left as they are."""
        out: Any = empty((len(rows), *self.shape[1:]), dtype)
        chunk = self._description.chunk

        def fill(task: tuple[Place, Rows]) -> None:
            place, positions = task
            spans = [slice(n * step, (n + 1) * step) for n, step in zip(place[1:], chunk[1:], strict=True)]
            inside = [slice(size - span.start) for size, span in zip(self.shape[1:], spans, strict=True)]
            out[positions, *spans] = self._chunk_at(place)[:, *inside][rows[positions] - place[0] * chunk[0]]

        tasks = [(place, at) for block, at in groups(rows // chunk[0]) for place in self._places(block)]
        run_parallel(fill, tasks, waits=self.store.is_remote)
        return out

    def _item(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return item.astype(as_dtype(item.dtype))
        try:
            return item.decode() if isinstance(item, bytes) else item
        except UnicodeDecodeError:
            cause = f"it holds {item!r:.40}, which is neither UTF-8 text nor a picture"
            raise UnknownFormatError(cause, self.store.origin(self.name)) from None

    def read(self, rows: Rows, dtype: Any) -> Host:
        values = self.read_stored(rows, dtype)
        return object_array(map(self._item, values.flat)).reshape(values.shape) if values.dtype.hasobject else values

    def whole(self) -> Any:
        dtype = self.row_space().dtype
        if not self.shape:
            return self._item(self._chunk_at(()).item())
        if math.prod(max(1, size) for size in self.shape) * self._description.dtype.itemsize > MAX_CHUNK_BYTES // 16:
            raise CorruptDataError(f"its shape {self.shape} is too large for metadata", self.store.origin(self.name))
        return self.read(np.arange(self.shape[0]), dtype)


class _Ranges:
    """Ranges of an array's rows, end to end. As `Blobs`, each row is bytes."""

    def __init__(self, array: ZarrArray, starts: Rows, lengths: Rows) -> None:
        self._array = array
        self._parts = Parts(lengths)
        self._shifts = starts - self._parts.starts

    def __len__(self) -> int:
        return self._parts.total

    def array_rows(self, rows: Rows) -> Rows:
        return rows + self._shifts[self._parts.find(rows)]

    def fetch(self, rows: Rows) -> list[Any]:
        return list(self._array.read_stored(self.array_rows(rows), np.dtype(object)))

    def origin(self, row: int) -> str:
        return self._array.store.origin(self._array.name)


class ZarrColumn(FileStorage):
    """Ranges of an array's rows, end to end."""

    def __init__(self, array: ZarrArray, starts: Rows, lengths: Rows) -> None:
        self._array = array
        self._ranges = _Ranges(array, starts, lengths)
        super().__init__(array.row_space(), len(self._ranges))

    def _read_files(self, rows: Rows) -> Host:
        return self._array.read(self._ranges.array_rows(rows), self.space.dtype)

    def equivalent_spec(self) -> str:
        return "compressed" if self._array.is_compressed and self.space.row_bytes >= 1024 else "tensor"


def open_column(array: ZarrArray, starts: Rows, lengths: Rows) -> Storage:
    """These ranges of rows as a key. Rows that are JPEG, PNG or TIFF files read as pictures."""
    column = ZarrColumn(array, starts, lengths)
    if array.holds_bytes and len(column):
        ranges = _Ranges(array, starts, lengths)
        first = np.zeros(1, np.int64)
        if len(array.shape) == 1 and looks_like_image(ranges.fetch(first)[0]):
            return ImageStorage(ranges)
        array.read(ranges.array_rows(first), column.space.dtype)  # Bytes that are no text show on opening.
    return column
