"""What all containers share."""

import bz2
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import lz4.frame
import zstandard

from ...files import SourceFile

PLAIN, ZSTD, LZ4, BZ2, SQLITE = range(5)
COMPRESSIONS = {"": PLAIN, "none": PLAIN, "zstd": ZSTD, "lz4": LZ4, "bz2": BZ2}
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MOST_UNPACKED_BYTES = 1 << 30
READ_AT_EACH_END = 4096  # Of a large picture's message, when it is listed.
_BYTES_AT_ONCE = 1 << 20
_READERS: dict[int, Callable[[Any], Any]] = {
    ZSTD: lambda packed: zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True),
    LZ4: lz4.frame.open,
    BZ2: bz2.open,
}


class Connection(NamedTuple):
    """A topic with one schema. `encoding` is that of its messages, and `language` that of the `definition`."""

    topic: str
    type: str
    encoding: str
    language: str
    definition: bytes


class Place(NamedTuple):
    """A message is `size` bytes at `offset` of a chunk, which is `stored` bytes at `start` and `unpacked` in all.

    In SQLite, `offset` is the row's id.
    """

    compression: int
    start: int
    stored: int
    unpacked: int
    offset: int
    size: int


PLACE_FIELDS = len(Place._fields)
# The connection, the log time, the bytes, the fields of the Place, and whether the middle of the bytes was left unread.
Message = tuple[Connection, int, bytes, tuple[int, ...], bool]


class Container(ABC):
    """One file. `notes` says what was wrong with it, once `messages` has ended.

    `is_bulky` tells the connections whose large messages need only be read at their ends. With `skips_damage`, damage
    costs the messages that it hides, and is no error.
    """

    def __init__(self, file: SourceFile, is_bulky: Callable[[Connection], bool], skips_damage: bool) -> None:
        self.file = file
        self.is_bulky = is_bulky
        self.skips_damage = skips_damage
        self.connections: dict[int, Connection] = {}
        self.notes: list[str] = []

    @abstractmethod
    def messages(self) -> Iterator[Message]: ...


def unpack(packed: Any, compression: int, most: int, is_cut: bool = False) -> bytes:
    """No more memory is taken than the data really has. Data that `is_cut` gives its beginning."""
    parts = []
    size = 0
    try:
        with _READERS[compression](io.BytesIO(packed)) as reader:
            while part := reader.read1(_BYTES_AT_ONCE):
                parts.append(part)
                size += len(part)
                if size > min(most, MOST_UNPACKED_BYTES):
                    raise ValueError(f"it unpacks to more than {min(most, MOST_UNPACKED_BYTES)} bytes")
    except (EOFError, OSError, RuntimeError, zstandard.ZstdError) as error:
        if not is_cut:
            raise ValueError(f"it cannot be unpacked ({error})") from None
    return b"".join(parts)


def unpack_message(data: Any) -> Any:
    """rosbag2 may compress each message. One in CDR cannot begin as Zstandard does."""
    return unpack(data, ZSTD, MOST_UNPACKED_BYTES) if data[:4] == ZSTD_MAGIC else data
