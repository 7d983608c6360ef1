"""Sources of one byte string for each row, which other storages decode."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..common import Rows, map_waiting
from ..files import PathLike, Snapshot, is_remote, read_whole


class Blobs(Protocol):
    """A byte string for each row. `origin` names the file of a row, for errors."""

    def __len__(self) -> int: ...

    def fetch(self, rows: Rows) -> list[Any]:
        """A bytes-like object for each row."""

    def origin(self, row: int) -> str:
        """The file that holds a row, for messages."""


class ListedBlobs:
    """Each row is bytes in memory, or the path of a file. With a `snapshot`, a file that has changed is an error."""

    def __init__(self, items: Sequence[bytes | PathLike], snapshot: Snapshot | None = None) -> None:
        self._items = items
        self._snapshot = snapshot

    def __len__(self) -> int:
        return len(self._items)

    def fetch(self, rows: Rows) -> list[Any]:
        items = [self._items[row] for row in rows.tolist()]
        return map_waiting(self._content, items, any(map(is_remote, items[:1])))

    def _content(self, item: bytes | PathLike) -> bytes:
        return item if isinstance(item, bytes) else read_whole(item, self._snapshot)

    def origin(self, row: int) -> str:
        item = self._items[row]
        return "<bytes>" if isinstance(item, bytes) else str(item)
