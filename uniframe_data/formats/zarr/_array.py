"""One array of zarr format 2 or 3, read a chunk at a time."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface._buffers import empty
from uniframe_interface._dtypes import DType, Host, as_dtype, is_numeric
from uniframe_interface.spaces._base import LeafSpace

from ..._errors import CorruptDataError, MissingFileError, UniframeError, UnknownFormatError
from ..._rows import Parts, Rows, groups
from ..._threads import run_parallel
from ...storages._resident import FileColumn
from ._codecs import decoder, from_version_3, stated_size
from ._store import Store

_MAX_CHUNK_BYTES, _MAX_CHUNKS_A_ROW = 4 << 30, 1 << 16
_NO_CHUNK = 2**64 - 1


class ZarrArray:
    """With shards, a file holds `per_file` chunks along each axis. Raises what a bad description makes Python raise."""

    chunk: tuple[int, ...]
    dtype: DType
    codecs: list[dict[str, Any]]
    _separator: str

    def __init__(self, store: Store, name: str, described: dict[str, Any], fills: bool) -> None:
        self.store, self.name, self._fills = store, name, fills
        self.shape = tuple(map(int, described["shape"]))
        self._prefix: list[str] = []
        self._per_file, self._index_at_end, self._index_padding = (1,) * len(self.shape), None, 0
        (self._describe_2 if described["zarr_format"] == 2 else self._describe_3)(described)
        self.chunk, self._per_file = tuple(map(operator.index, self.chunk)), tuple(map(operator.index, self._per_file))
        if self._separator not in (".", "/") or not all(isinstance(codec["id"], str) for codec in self.codecs):
            raise ValueError(f"the separator {self._separator!r:.20} or the codecs {self.codecs!r:.80} make no sense")
        self._fill = described.get("fill_value") or ("" if self.dtype.kind in "OU" else 0)
        self.grid = tuple(-(-size // step) for size, step in zip(self.shape, self.chunk, strict=True))
        self._chunk_bytes = math.prod(self.chunk) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or min((*self.chunk, *self._per_file), default=1) < 1:
            raise ValueError(f"the shape {self.shape} cannot have chunks of {self.chunk}")
        if self._chunk_bytes > _MAX_CHUNK_BYTES or math.prod(self.grid[1:]) > _MAX_CHUNKS_A_ROW:
            raise ValueError(f"chunks of {self.chunk} for the shape {self.shape} are beyond the limits")

    def _describe_2(self, described: dict[str, Any]) -> None:
        self.chunk, self.dtype = tuple(described["chunks"]), np.dtype(described["dtype"])
        self._order = tuple(range(len(self.shape)))[:: -1 if described.get("order") == "F" else 1]
        self.codecs = [codec for codec in (*(described.get("filters") or ()), described.get("compressor")) if codec]
        self._separator = described.get("dimension_separator") or "."

    def _describe_3(self, described: dict[str, Any]) -> None:
        self.chunk, codecs = tuple(described["chunk_grid"]["configuration"]["chunk_shape"]), described["codecs"]
        if codecs[0]["name"] == "sharding_indexed":
            shard = codecs[0]["configuration"]
            self._per_file = tuple(size // step for size, step in zip(self.chunk, shard["chunk_shape"], strict=True))
            self.chunk, codecs = tuple(shard["chunk_shape"]), shard["codecs"]
            self._index_at_end = shard.get("index_location", "end") == "end"
            self._index_padding = 4 * any(codec["name"] == "crc32c" for codec in shard["index_codecs"])
        kind, settings = described["data_type"], {codec["name"]: codec.get("configuration", {}) for codec in codecs}
        if isinstance(kind, dict) and kind["name"] == "fixed_length_utf32":
            kind = f"U{kind['configuration']['length_bytes'] // 4}"
        self.dtype = np.dtype(object if kind == "string" else kind)
        self.dtype = self.dtype.newbyteorder(">" if settings.get("bytes", {}).get("endian") == "big" else "=")
        self._order = tuple(settings.get("transpose", {}).get("order", range(len(self.shape))))
        self.codecs = [from_version_3(codec) for codec in codecs if codec["name"] not in ("bytes", "transpose")]
        encoding = described["chunk_key_encoding"]
        self._prefix = ["c"] if encoding["name"] == "default" else []
        self._separator = encoding.get("configuration", {}).get("separator", "/" if self._prefix else ".")

    def row_space(self) -> LeafSpace:
        if self.dtype.kind == "U" or any(codec["id"] == "vlen-utf8" for codec in self.codecs):
            return TextSpace(self.shape[1:])
        if not is_numeric(self.dtype):
            raise UnknownFormatError(f"it has the element type {self.dtype}", self.store.origin(self.name))
        return BoxSpace(None, None, self.shape[1:], as_dtype(self.dtype))

    def _file_of(self, place: tuple[int, ...]) -> str:
        numbers = [str(number // count) for number, count in zip(place, self._per_file, strict=True)]
        return self._separator.join([*self._prefix, *numbers]) or "0"

    def _places(self, block: int) -> Iterator[tuple[int, ...]]:
        """The chunks that cover the same rows."""
        return itertools.product([block], *map(range, self.grid[1:]))

    def missing_files(self, start: int, stop: int, present: set[str]) -> Iterator[str]:
        blocks = range(start // self.chunk[0], -(-stop // self.chunk[0])) if not self._fills else ()
        return (name for block in blocks for name in map(self._file_of, self._places(block)) if name not in present)

    def _bytes_of(self, place: tuple[int, ...], name: str) -> bytes | None:
        if self._fills and not self.store.has(name):
            return None
        if self._index_at_end is None:
            return self.store.read(name)
        size = 16 * math.prod(self._per_file) + self._index_padding
        index = self.store.read(name, -size if self._index_at_end else 0, size)
        if self._index_padding and google_crc32c.value(index[:-4]) != int.from_bytes(index[-4:], "little"):
            raise ValueError("the index of its shard does not have its checksum")
        number = int(np.ravel_multi_index(place, self._per_file, "wrap"))
        offset, count = np.frombuffer(index, "<u8", 2, 16 * number).tolist()
        return None if offset == _NO_CHUNK else self.store.read(name, offset, count)

    def _chunk_at(self, place: tuple[int, ...]) -> Host:
        name = f"{self.name}/{self._file_of(place)}"
        decoders = [decoder(codec, self.store.origin(self.name)) for codec in self.codecs]
        try:
            data: Any = self._bytes_of(place, name)
            if data is None:
                return np.full(self.chunk, self._fill).astype(self.dtype)
            for codec, decode in zip(self.codecs[::-1], decoders[::-1], strict=True):
                if stated_size(codec, data) > (
                    _MAX_CHUNK_BYTES if self.dtype.hasobject else 8 * self._chunk_bytes + 64
                ):
                    raise ValueError("it states the wrong size")
                data = decode(data)
            values = data if self.dtype.hasobject else np.frombuffer(np.ascontiguousarray(memoryview(data)), self.dtype)
            return values.reshape([self.chunk[axis] for axis in self._order]).transpose(np.argsort(self._order))
        except UniframeError:
            raise
        except KeyError:
            raise MissingFileError("the file is missing", self.store.origin(name)) from None
        except Exception as error:  # Each codec has errors of its own.
            raise CorruptDataError(f"the chunk is damaged: {error}", self.store.origin(name)) from None

    def read(self, rows: Rows, dtype: Any) -> Host:
        out: Any = empty((len(rows), *self.shape[1:]), dtype)

        def fill(task: tuple[tuple[int, ...], Rows]) -> None:
            place, positions = task
            spans = [slice(n * step, (n + 1) * step) for n, step in zip(place[1:], self.chunk[1:], strict=True)]
            inside = [slice(size - span.start) for size, span in zip(self.shape[1:], spans, strict=True)]
            out[positions, *spans] = self._chunk_at(place)[:, *inside][rows[positions] - place[0] * self.chunk[0]]

        run_parallel(
            fill, [(place, at) for block, at in groups(rows // self.chunk[0]) for place in self._places(block)]
        )
        return out

    def whole(self) -> Any:
        if not self.shape:
            return self._chunk_at(()).item()
        if math.prod(self.shape) * self.dtype.itemsize > _MAX_CHUNK_BYTES // 16:
            raise CorruptDataError(f"its shape {self.shape} is too large for metadata", self.store.origin(self.name))
        return self.read(np.arange(self.shape[0]), self.row_space().dtype)


class ZarrColumn(FileColumn):
    """Ranges of an array's rows, end to end."""

    def __init__(self, array: ZarrArray, starts: Rows, lengths: Rows) -> None:
        self._array, self._parts = array, Parts(lengths)
        self._shifts = starts - self._parts.starts
        super().__init__(array.row_space(), self._parts.total)

    def _read_files(self, rows: Rows) -> Host:
        return self._array.read(rows + self._shifts[self._parts.find(rows)], self.space.dtype)

    @property
    def _like(self) -> str:
        return "compressed" if self._array.codecs and self.space._row_bytes >= 1024 else "tensor"
