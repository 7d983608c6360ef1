"""The way from rows to the encoded pieces that a column adds to its files."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from uniframe_interface.arrays import KeyPath, Leaves

CHUNK_BYTES = 1 << 20


def row_count(leaves: Leaves) -> int:
    return len(next(iter(leaves.values())))


def chunks(leaves: Leaves) -> Iterator[Leaves]:
    """The rows, about a megabyte at a time."""
    row_bytes = sum(value[:1].nbytes for value in leaves.values())
    step = max(1, CHUNK_BYTES // max(1, row_bytes))
    for start in range(0, row_count(leaves), step):
        yield {path: value[start : start + step] for path, value in leaves.items()}


def concatenate(rows: list[Leaves]) -> Leaves:
    if len(rows) == 1:
        return rows[0]
    return {path: np.concatenate([leaves[path] for leaves in rows]) for path in rows[0]}


def joined(pieces: Iterable[Leaves]) -> Iterator[Leaves]:
    """Small runs of rows put together, so that they take few writes."""
    waiting: list[Leaves] = []
    size = 0
    for piece in pieces:
        waiting.append(piece)
        size += sum(value.nbytes for value in piece.values())
        if size >= CHUNK_BYTES:
            yield concatenate(waiting)
            waiting = []
            size = 0
    if waiting:
        yield concatenate(waiting)


class Encoder:
    """Turns one run of a column's prepared rows into pieces that pickle. By default the rows are the pieces."""

    def encode(self, leaves: Leaves) -> Iterable[Any]:
        return [leaves]

    def finish(self) -> Iterable[Any]:
        """The pieces that were held back."""
        return []


class PieceQueues(Protocol):
    """Where pieces wait until they are committed: a `Spool`, or `PieceLists`."""

    def extend(self, queue: Hashable, items: Iterable[Any]) -> None: ...

    def items(self, queue: Hashable) -> Iterator[Any]: ...


class PieceLists:
    """Queues in memory, which can be sent to another process."""

    def __init__(self) -> None:
        self._lists: dict[Hashable, list[Any]] = {}

    def extend(self, queue: Hashable, items: Iterable[Any]) -> None:
        self._lists.setdefault(queue, []).extend(items)

    def items(self, queue: Hashable) -> Iterator[Any]:
        return iter(self._lists.get(queue, []))


class EpisodeEncoder:
    """Encodes one run of rows, such as an episode, for the column of each key. It touches none of their files.

    `new_encoders` has the method `encoder` of each column. Different keys may be encoded on different threads at once.
    """

    def __init__(self, new_encoders: Mapping[KeyPath, Callable[[], Encoder]], queues: PieceQueues) -> None:
        self._new_encoders = new_encoders
        self._encoders: dict[KeyPath, Encoder] = {}
        self.queues = queues

    def encode(self, path: KeyPath, prepared: Leaves) -> Iterator[Any]:
        """The pieces for more rows of one key, which are made as they are asked for."""
        if path not in self._encoders:
            self._encoders[path] = self._new_encoders[path]()
        for chunk in chunks(prepared):
            yield from self._encoders[path].encode(chunk)

    def add(self, path: KeyPath, prepared: Leaves) -> None:
        """Encodes more rows of one key, and queues the pieces."""
        self.queues.extend(path, self.encode(path, prepared))

    def finish(self, path: KeyPath) -> None:
        """Queues what the key's encoder has held back. Doing so twice is harmless."""
        if path in self._encoders:
            self.queues.extend(path, self._encoders.pop(path).finish())
