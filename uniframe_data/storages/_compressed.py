"""Each row compressed by itself, without loss."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host, empty
from uniframe_interface.backends import NUMPY

from ..common import CorruptDataError, Rows, locked, run_parallel, thread_count
from ..files import MemoryFolder, PathLike, SourceFile, as_bytes, crc32
from ._base import Storage
from ._packed import BlobStorage
from ._persist import create

_DICTIONARY = "dictionary.bin"
_MAX_DICTIONARY_BYTES = 1 << 17
_LEAST_TASK_BYTES, _MOST_TASK_BYTES = 1 << 19, 1 << 21
_MAX_VARYING_BYTES = 1 << 32


class CompressedStorage(Storage):
    """Rows of any dtype, each compressed with Zstandard or LZ4, so that any one reads by itself."""

    @classmethod
    def create(
        cls, space: Space, path: PathLike | None = None, *, codec: str = "zstd", level: int | None = None
    ) -> Any:
        """A new storage in the directory `path` or in memory. `codec` is "zstd" (level 3) or "lz4" (level 1).

        Zstandard uses the first row as its dictionary, which suits frames with a fixed background.
        """
        return create(cls.spec(codec=codec, level=level), space, path)

    @classmethod
    def open(cls, paths: PathLike | Sequence[PathLike], name: str | None = None, *, stacked: bool = True) -> Storage:
        """Reads the array `name`, or the only one, of `.npz` files: rows on axis 0, or one row a file."""
        from ._npz import open_arrays

        return open_arrays([paths] if isinstance(paths, str | os.PathLike) else paths, name, stacked)

    @classmethod
    def load(cls, path: PathLike, *, allow_pickle: bool = False, hwaccel: str | None = None) -> Any:
        return cls.open(path) if os.path.isfile(path) else super().load(path)


class RowCodec:
    """Compresses and restores byte strings, with a context for each thread."""

    def __init__(self, codec: str, level: int, dictionary: bytes = b"", is_trained: bool = False) -> None:
        if codec not in ("zstd", "lz4") or type(level) is not int:
            raise ValueError(f"the codec is 'zstd' or 'lz4', with a whole level; got {codec!r}, {level!r}")
        self.codec, self.level, self.dictionary, self.is_trained = codec, level, dictionary, is_trained
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return RowCodec, (self.codec, self.level, self.dictionary, self.is_trained)

    def _zstd(self, role: str, **options: Any) -> Any:
        if not hasattr(self._local, role):
            import zstandard

            if self.dictionary:
                kind = zstandard.DICT_TYPE_FULLDICT if self.is_trained else zstandard.DICT_TYPE_RAWCONTENT
                options["dict_data"] = zstandard.ZstdCompressionDict(self.dictionary, kind)
            setattr(self._local, role, getattr(zstandard, role)(**options))
        return getattr(self._local, role)

    def compress(self, items: Iterable[Any]) -> list[bytes]:
        if self.codec == "zstd":
            compress = self._zstd("ZstdCompressor", level=self.level, write_dict_id=False).compress
            return [bytes(memoryview(compress(item))) for item in items]  # Its result keeps room for the worst case.
        import lz4.block

        mode = "high_compression" if self.level > 1 else "default"
        return [lz4.block.compress(item, mode, compression=self.level) for item in items]

    def restore(self, items: Sequence[Any], size: int | None = None) -> Sequence[Any]:
        """A damaged item, or one that is not of `size` bytes, is a ValueError."""
        import lz4.block
        import zstandard

        try:
            stated = zstandard.frame_content_size if self.codec == "zstd" else lambda b: int.from_bytes(b[:4], "little")
            if any(not 0 <= count < _MAX_VARYING_BYTES or size not in (None, count) for count in map(stated, items)):
                raise ValueError("it states the wrong size")
            restore = self._zstd("ZstdDecompressor").decompress if self.codec == "zstd" else lz4.block.decompress
            return list(map(restore, items))
        except (zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
            raise ValueError(str(error)) from None

    def _restore_together(self, items: Sequence[Any], out: Host) -> None:
        """One call for all, during which other threads can run."""
        import zstandard

        try:
            reader = self._zstd("ZstdDecompressor").stream_reader(b"".join(items), read_across_frames=True)
            target, filled = as_bytes(out).data, 0
            while filled < len(target) and (count := reader.readinto(target[filled:])):
                filled += count
            if filled != len(target) or reader.read(1):
                raise ValueError("it has the wrong size")
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from None

    def restore_into(self, items: Sequence[Any], out: Host) -> None:
        """Fills the rows of `out`."""
        if not (size := out[:1].nbytes):
            return

        def restore(span: slice) -> None:
            if self.codec == "zstd":
                return self._restore_together(items[span], out[span])
            as_bytes(out[span])[...] = np.frombuffer(b"".join(self.restore(items[span], size)), np.uint8)

        step = max(1, min(_MOST_TASK_BYTES // size, max(-(-len(items) // thread_count()), _LEAST_TASK_BYTES // size)))
        run_parallel(restore, [slice(start, start + step) for start in range(0, len(items), step)])


class _KeptCompressed(BlobStorage, CompressedStorage, kind="compressed"):
    _is_costly = True

    def _configure(self) -> None:
        super()._configure()
        self._codec: RowCodec | None = None
        if self._options["level"] is None:
            self._options["level"] = 3 if self._options["codec"] == "zstd" else 1
        RowCodec(self._options["codec"], self._options["level"])

    def _rewind(self, state: Mapping[str, Any]) -> None:
        super()._rewind(state)
        # The codec stays: pieces that were made with its dictionary may still be on their way.
        self._saved_dictionary: list[int] | None = state.get("dictionary")

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"dictionary": self._saved_dictionary}

    def _sizes(self) -> dict[str, int]:
        size = self._saved_dictionary[0] if self._saved_dictionary else 0
        return super()._sizes() | ({_DICTIONARY: size} if size else {})

    @locked
    def _get_codec(self, first_row: Any = b"") -> RowCodec:
        if self._codec is None:
            codec, dictionary = self._options["codec"], b""
            if self._saved_dictionary and self._saved_dictionary[0]:
                source: SourceFile = self._folder.source(_DICTIONARY, self._saved_dictionary[0])
                if crc32(dictionary := source.read()) != self._saved_dictionary[1]:
                    raise CorruptDataError("does not have its checksum", source.path)
            elif not self._saved_dictionary and codec == "zstd" and 8 <= len(first_row) <= _MAX_DICTIONARY_BYTES:
                dictionary = bytes(first_row)
            self._codec = RowCodec(codec, self._options["level"], dictionary)
        return self._codec

    def _encode(self, values: Host) -> list[bytes]:
        items = values if self.space.dtype.hasobject else as_bytes(values).reshape(len(values), -1)
        return self._get_codec(items[0]).compress(items)

    def _append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        super()._append_pieces(pieces, count)
        dictionary = self._get_codec().dictionary
        if self._saved_dictionary is None:
            self._folder.put(_DICTIONARY, dictionary)
            self._saved_dictionary = [len(dictionary), crc32(dictionary)]
        elif dictionary:
            self._folder.cite(_DICTIONARY, 0, *self._saved_dictionary)

    def _unpack(self, items: list[Any]) -> list[Any]:
        return list(self._get_codec().restore(items)) if items else []

    def _read_kept(self, rows: Rows) -> Host:
        if self.space.dtype.hasobject:
            return super()._read_kept(rows)
        if not len(rows):
            return self.space.blank_rows(0)
        distinct, inverse = np.unique(rows, return_inverse=True)
        has_repeats = len(distinct) < len(rows)
        out = empty((len(distinct), *self.space.shape), self.space.dtype)
        try:
            self._get_codec().restore_into(self._blobs.fetch(distinct if has_repeats else rows), out)
        except ValueError as error:
            raise CorruptDataError(f"a row is damaged: {error}", self._blobs.origin(0)) from None
        return NUMPY.take_rows(out, inverse) if has_repeats else out

    def __getstate__(self) -> dict[str, Any]:
        on_disk = self._saved_dictionary is not None and not isinstance(self._folder, MemoryFolder)
        return {**vars(self), "_codec": None if on_disk else self._codec}
