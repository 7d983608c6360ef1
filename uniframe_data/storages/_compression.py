"""The row codec that compresses with Zstandard or LZ4."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, empty
from uniframe_interface.backends import NUMPY
from uniframe_interface.spaces import LeafSpace

from ..common import CorruptDataError, Lock, Rows, locked, run_parallel, thread_count
from ..files import Folder, MemoryFolder, as_bytes, crc32
from ._blobs import Blobs
from ._codec import RowCodec
from ._column import State

_DICTIONARY = "dictionary.bin"
_MAX_DICTIONARY_BYTES = 1 << 17
_LEAST_TASK_BYTES = 1 << 19
_MOST_TASK_BYTES = 1 << 21
_MAX_VARYING_BYTES = 1 << 32
_TRAINING_ROWS = 1000
_TRAINING_BYTES = 16 << 20
_TRAINED_DICTIONARY_BYTES = 32 << 10
_ROWS_RECODED_AT_ONCE = 256


class Compressor:
    """Compresses and restores byte strings, with a context for each thread."""

    def __init__(self, codec: str, level: int, dictionary: bytes = b"", is_trained: bool = False) -> None:
        if codec not in ("zstd", "lz4") or type(level) is not int:
            raise ValueError(f"the codec is 'zstd' or 'lz4', with a whole level; got {codec!r}, {level!r}")
        self.codec = codec
        self.level = level
        self.dictionary = dictionary
        self.is_trained = is_trained
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Compressor, (self.codec, self.level, self.dictionary, self.is_trained)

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
            target = as_bytes(out).data
            filled = 0
            while filled < len(target):
                count = reader.readinto(target[filled:])
                if not count:
                    break
                filled += count
            if filled != len(target) or reader.read(1):
                raise ValueError("it has the wrong size")
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from None

    def restore_into(self, items: Sequence[Any], out: Host) -> None:
        """Fills the rows of `out`."""
        size = out[:1].nbytes
        if not size:
            return

        def restore(span: slice) -> None:
            if self.codec == "zstd":
                return self._restore_together(items[span], out[span])
            as_bytes(out[span])[...] = np.frombuffer(b"".join(self.restore(items[span], size)), np.uint8)

        rows_per_thread = -(-len(items) // thread_count())
        step = max(1, min(_MOST_TASK_BYTES // size, max(rows_per_thread, _LEAST_TASK_BYTES // size)))
        run_parallel(restore, [slice(start, start + step) for start in range(0, len(items), step)])


class CompressionCodec(RowCodec):
    """Compresses each row. Zstandard takes the first row as its dictionary, which is saved in `folder`."""

    is_costly = True

    def __init__(self, space: LeafSpace, folder: Folder, name: str, level: int) -> None:
        super().__init__(space)
        Compressor(name, level)  # Checks them.
        self.name = name
        self.level = level
        self.compressor: Compressor | None = None  # Known once the dictionary is.
        self._folder = folder
        self._saved_dictionary: list[int] | None = None  # Its size and checksum.
        self._lock = Lock()

    @locked
    def _get_compressor(self, first_row: Any = b"") -> Compressor:
        if self.compressor is None:
            self.compressor = Compressor(self.name, self.level, self._find_dictionary(first_row))
        return self.compressor

    def _find_dictionary(self, first_row: Any) -> bytes:
        if not self._saved_dictionary:
            is_usable = self.name == "zstd" and 8 <= len(first_row) <= _MAX_DICTIONARY_BYTES
            return bytes(first_row) if is_usable else b""
        size, checksum = self._saved_dictionary
        if not size:
            return b""
        source = self._folder.source(_DICTIONARY, size)
        dictionary = source.read()
        if crc32(dictionary) != checksum:
            raise CorruptDataError("does not have its checksum", source.path)
        return dictionary

    def encode(self, admitted: Host) -> list[bytes]:
        items = admitted if self.space.dtype.hasobject else as_bytes(admitted).reshape(len(admitted), -1)
        return (self.compressor or self._get_compressor(items[0])).compress(items)

    def _unpack(self, items: list[Any]) -> list[Any]:
        return list(self._get_compressor().restore(items)) if items else []

    def decode(self, blobs: Blobs, rows: Rows) -> Host:
        if self.space.dtype.hasobject:
            return super().decode(blobs, rows)
        if not len(rows):
            return self.space.blank_rows(0)
        distinct, inverse = np.unique(rows, return_inverse=True)
        has_repeats = len(distinct) < len(rows)
        out = empty((len(distinct), *self.space.shape), self.space.dtype)
        try:
            self._get_compressor().restore_into(blobs.fetch(distinct if has_repeats else rows), out)
        except ValueError as error:
            raise CorruptDataError(f"a row is damaged: {error}", blobs.origin(0)) from None
        return NUMPY.take_rows(out, inverse) if has_repeats else out

    def has_enough_to_train(self, rows: int) -> bool:
        return rows >= _TRAINING_ROWS or rows * self.space.row_bytes >= 4 * _TRAINING_BYTES

    def train(self, items: list[bytes]) -> tuple[Compressor, list[bytes]] | None:
        """A compressor with a dictionary trained on these encoded rows, and the rows as it encodes them.

        The first row is a poor dictionary: an environment's first frame is often unlike the others.
        """
        import zstandard

        old = self._get_compressor()
        if old.is_trained or not 64 <= self.space.row_bytes <= _TRAINING_BYTES // 64:
            return None
        step = -(-len(items) * self.space.row_bytes // _TRAINING_BYTES)
        samples: list[Any] = list(map(bytes, old.restore(items[::step])))
        try:
            trained = zstandard.train_dictionary(_TRAINED_DICTIONARY_BYTES, samples, k=2000, d=8, level=old.level)
        except zstandard.ZstdError:  # The rows have nothing in common, or everything.
            return None
        new = Compressor("zstd", old.level, trained.as_bytes(), is_trained=True)
        recoded: list[bytes] = []
        for start in range(0, len(items), _ROWS_RECODED_AT_ONCE):
            recoded += new.compress(old.restore(items[start : start + _ROWS_RECODED_AT_ONCE]))
        return new, recoded

    def state(self) -> dict[str, Any]:
        return {"dictionary": self._saved_dictionary}

    def rewind(self, state: State) -> None:
        # The compressor stays: pieces that were made with its dictionary may still be on their way.
        self._saved_dictionary = state.get("dictionary")

    def sizes(self) -> dict[str, int]:
        size = self._saved_dictionary[0] if self._saved_dictionary else 0
        return {_DICTIONARY: size} if size else {}

    def save(self) -> None:
        dictionary = self._get_compressor().dictionary
        if self._saved_dictionary is None:
            self._folder.put(_DICTIONARY, dictionary)
            self._saved_dictionary = [len(dictionary), crc32(dictionary)]
        elif dictionary:
            self._folder.note_extent(_DICTIONARY, 0, *self._saved_dictionary)

    def __getstate__(self) -> dict[str, Any]:
        on_disk = self._saved_dictionary is not None and not isinstance(self._folder, MemoryFolder)
        return {**vars(self), "compressor": None if on_disk else self.compressor}
