"""Columns that are composed of a row codec and a place for its byte strings."""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from uniframe_interface import ObjectSpace, Space
from uniframe_interface.arrays import Array, Host, Leaves, object_array
from uniframe_interface.spaces import LeafSpace

from ..common import Rows, completely
from ..files import Folder, GrowingArray, MemoryFolder
from ._blob_files import FileBlobs, MemoryBlobs, PackedBlobs
from ._codec import RowCodec
from ._column import Column, Options, State
from ._compression import CompressionCodec, Compressor
from ._encoding import CHUNK_BYTES, Encoder

_ITEM_OVERHEAD = 8 + 33 + 8  # A list's pointer, the header of a bytes object, and the allocator's rounding.


class _BlobEncoder(Encoder):
    """A piece is a list of byte strings."""

    def __init__(self, codec: RowCodec) -> None:
        self._codec = codec

    def encode(self, leaves: Leaves) -> Iterable[Any]:
        return [self._codec.encode(leaves[()])]


class BlobColumn(Column):
    """Rows that `codec` encodes one by one. They are packed in one file, unless `suffix` asks for a file each."""

    space: LeafSpace
    blobs: Any

    def __init__(
        self, kind: str, folder: Folder, codec: RowCodec, options: Options, state: State, suffix: str | None = None
    ) -> None:
        super().__init__(kind, folder, codec.space, options, state)
        self.codec = codec
        self.is_costly = codec.is_costly
        self.is_lossy = codec.is_lossy
        self._suffix = suffix
        self.rewind(state)

    def state(self) -> dict[str, Any]:
        return self.blobs.state() | self.codec.state()

    def rewind(self, state: State) -> None:
        if self._suffix is None:
            self.blobs = PackedBlobs(self.folder, state)
        else:
            self.blobs = FileBlobs(self.folder, state, self._suffix)
        self.codec.rewind(state)

    def stored_rows(self) -> int:
        return len(self.blobs)

    def tables(self) -> list[GrowingArray]:
        return [self.blobs.table]

    def sizes(self) -> dict[str, int]:
        return self.blobs.sizes() | self.codec.sizes()

    def check_files(self) -> None:
        if isinstance(self.blobs, FileBlobs):
            self.blobs.check_present()
        else:
            super().check_files()

    def check_allowed(self) -> None:
        self.codec.check_allowed()

    def count_stored_bytes(self, rows: Rows) -> int:
        return self.blobs.count_stored_bytes(rows)

    def _admit(self, leaves: Leaves) -> Leaves:
        return {(): self.codec.admit(leaves[()])}

    def encoder(self) -> Encoder:
        return _BlobEncoder(self.codec)

    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        waiting: list[bytes] = []
        size = 0
        for piece in pieces:
            waiting += piece
            size += sum(map(len, piece)) + 64 * len(piece)
            if size >= CHUNK_BYTES:
                self.blobs.append(waiting)
                waiting = []
                size = 0
        if waiting:
            self.blobs.append(waiting)
        self.codec.save()

    def _overwrite(self, rows: Rows, prepared: Host) -> None:
        if len(rows):
            self.blobs.overwrite(rows, self.codec.encode(prepared))

    def _read(self, rows: Rows) -> Host:
        return self.codec.decode(self.blobs, rows)


class MemoryColumn(BlobColumn):
    """Encoded rows in a list. A replay buffer also fills it slot by slot, and saves the rows as they are encoded."""

    blobs: MemoryBlobs

    def __init__(self, kind: str, folder: Folder, codec: RowCodec, options: Options) -> None:
        self.blobs = MemoryBlobs()
        self._may_train = isinstance(codec, CompressionCodec) and codec.name == "zstd"
        super().__init__(kind, folder, codec, options, {})

    def rewind(self, state: State) -> None:
        del self.blobs.items[state.get("rows", 0) :]
        self.codec.rewind(state)

    def tables(self) -> list[GrowingArray]:
        return []

    def sizes(self) -> dict[str, int]:
        return {}

    def stored_size(self) -> int:
        return sum(map(len, self.items))

    @property
    def items(self) -> list[bytes]:
        """The encoded rows."""
        return self.blobs.items

    def encode(self, values: Array) -> Host:
        """Rows as `put` takes them. This is where they may be refused."""
        admitted = self.prepare({(): values})[()]
        return object_array(self.codec.encode(admitted) if len(admitted) else [])

    def put(self, rows: Rows, items: Sequence[bytes]) -> None:
        """Replaces or adds encoded rows. It is harmless to repeat."""
        self.blobs.overwrite(rows, items)

    def clear(self) -> None:
        self.items.clear()

    def bytes_for(self, rows: int) -> int:
        """The memory that this many rows take, if they are like those that are there."""
        row_bytes = self.stored_size() // len(self.items) if self.items else self.space.row_bytes
        return rows * (row_bytes + _ITEM_OVERHEAD)

    def train(self, on_recoded: Callable[[], object] = lambda: None) -> bool:
        """Trains a Zstandard dictionary once there are enough rows, and returns whether all were encoded anew.

        No other thread may use the column meanwhile, and nothing from `encode` may be waiting to be put.
        """
        codec = self.codec
        if not (self._may_train and isinstance(codec, CompressionCodec) and codec.has_enough_to_train(len(self.items))):
            return False
        trained = codec.train(self.items)

        def switch() -> None:
            if trained is not None:
                codec.compressor, self.items[:] = trained
                on_recoded()
            self._may_train = False

        completely(switch)
        return trained is not None

    def codec_state(self) -> dict[str, Any]:
        """What must be saved beside the encoded rows, as plain JSON."""
        if not isinstance(self.codec, CompressionCodec) or self.codec.compressor is None:
            return {}
        compressor = self.codec.compressor
        dictionary = base64.b64encode(compressor.dictionary).decode()
        return {"dictionary": dictionary, "is_trained": compressor.is_trained, "may_train": self._may_train}

    def set_codec_state(self, state: State) -> None:
        codec = self.codec
        if state and isinstance(codec, CompressionCodec):
            dictionary = base64.b64decode(state["dictionary"])
            codec.compressor = Compressor(codec.name, codec.level, dictionary, state["is_trained"])
            self._may_train = state["may_train"]


def blob_column(
    kind: str, folder: Folder, codec: RowCodec, options: Options, state: State, suffix: str | None = None
) -> BlobColumn:
    if isinstance(folder, MemoryFolder):
        return MemoryColumn(kind, folder, codec, options)
    return BlobColumn(kind, folder, codec, options, state, suffix)


def refuse_objects(space: Space) -> None:
    if isinstance(space, ObjectSpace):
        raise ValueError("Python objects need the object storage")
