"""Tables that one worker process has worked out, where the others can use them without a copy."""

import hashlib
import pickle
import struct
from collections.abc import Callable
from typing import Any, TypeVar

from ._shared import SharedFile

T = TypeVar("T")

_SIZE = 2 << 30
_ALIGNMENT = 64
_END = struct.Struct("=Q")
_ENTRY = struct.Struct("=16sQQ")  # A digest of the identity, the size of the entry, and the number of its parts.


def _aligned(position: int) -> int:
    return position + -position % _ALIGNMENT


class _Shelf:
    """Entries that are only ever appended. Each is a pickle, with the bytes of its arrays as further parts."""

    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._memory = memoryview(file.reserve(_SIZE))
        self._places: dict[bytes, int] = {}
        self._seen = _ALIGNMENT

    def get(self, identity: object, make: Callable[[], T]) -> T:
        digest = hashlib.blake2b(repr(identity).encode(), digest_size=16).digest()
        place = self._file.holding(self._find, digest)
        if place is None:
            value = make()
            place = self._file.holding(self._add, digest, value)
            if place is None:
                return value
        return self._load(place)

    def _find(self, digest: bytes) -> int | None:
        (end,) = _END.unpack_from(self._memory)
        while self._seen < end:
            known, size, _ = _ENTRY.unpack_from(self._memory, self._seen)
            self._places[known] = self._seen
            self._seen += size
        return self._places.get(digest)

    def _add(self, digest: bytes, value: object) -> int | None:
        """None if the shelf is full."""
        if self._find(digest) is not None:
            return self._places[digest]
        buffers: list[pickle.PickleBuffer] = []
        parts = [memoryview(pickle.dumps(value, 5, buffer_callback=buffers.append)), *(each.raw() for each in buffers)]
        place = self._seen
        position = _aligned(place + _ENTRY.size + 8 * len(parts))
        end = position + sum(_aligned(len(part)) for part in parts)
        if end > _SIZE:
            return None
        _ENTRY.pack_into(self._memory, place, digest, end - place, len(parts))
        struct.pack_into(f"={len(parts)}Q", self._memory, place + _ENTRY.size, *map(len, parts))
        for part in parts:
            self._memory[position : position + len(part)] = part
            position += _aligned(len(part))
        _END.pack_into(self._memory, 0, end)  # Last, so that a worker which is killed leaves no half entry.
        return place

    def _load(self, place: int) -> Any:
        count = _ENTRY.unpack_from(self._memory, place)[2]
        position = _aligned(place + _ENTRY.size + 8 * count)
        parts = []
        for size in struct.unpack_from(f"={count}Q", self._memory, place + _ENTRY.size):
            parts.append(self._memory[position : position + size].toreadonly())
            position += _aligned(size)
        return pickle.loads(parts[0], buffers=parts[1:])


_shelf: _Shelf | None = None


def open_shelf(file: SharedFile) -> None:
    """From now on this process shares its tables with the others that have opened this file."""
    global _shelf
    _shelf = _Shelf(file)


def shelved(identity: object, make: Callable[[], T]) -> T:
    """The result of `make`, or in a worker that of another's call for an identity with the same repr."""
    return make() if _shelf is None else _shelf.get(identity, make)
