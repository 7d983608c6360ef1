"""Tells a dataset that has been appended to from one that has been overwritten, by the checksums in its log."""

import json
import os
from pathlib import Path

from ..common import CorruptDataError, MissingFileError
from ..files import INDEXES, Extent, Snapshot, SourceFile, crc32, file_checksum

_LOG = "episodes/log.jsonl"
_LOG_INDEX = "episodes/log.npy"
_LOG_INDEX_ROW_BYTES = 12
_BLOCK_BYTES = 512 << 10  # Small enough to stay in the CPU's cache.
# How much of a file is checksummed. One that has grown is checked after each append, so that has to be cheap.
_BYTES_IF_GROWN = 4 << 20
_BYTES_IF_NOT_GROWN = 256 << 20


def _checksum(path: Path, start: int, stop: int) -> int:
    """Of as many of these bytes as the file has."""
    return file_checksum(SourceFile(str(path), 0, None), start, stop, _BLOCK_BYTES)


def _spread(extents: list[Extent], most_bytes: int) -> list[Extent]:
    """All extents if they are small enough, and else some from all over the file, with the last among them."""
    total = sum(extent.stop - extent.start for extent in extents)
    step = max(1, -(-total // most_bytes))
    return extents[::-step]


class _Extents(dict[str, list[Extent]]):
    """The extents of each file, in the order of the episodes."""

    @property
    def nbytes(self) -> int:
        return 200 * sum(map(len, self.values()))


class _Checksums:
    """Vouches for the files of the first `episodes` episodes. The log's index has a checksum of each of its lines."""

    def __init__(self, root: Path, episodes: int, log_bytes: int) -> None:
        self._root = root
        self._episodes = episodes
        self._log_bytes = log_bytes
        self._index_checksum = self._checksum_of_index()

    def _span_of_index(self) -> tuple[int, int]:
        file = SourceFile(str(self._root / _LOG_INDEX), 0, None)
        header_bytes = 10 + int.from_bytes(file.read(8, 2), "little")
        return header_bytes, header_bytes + self._episodes * _LOG_INDEX_ROW_BYTES

    def _index(self) -> bytes:
        start, stop = self._span_of_index()
        return SourceFile(str(self._root / _LOG_INDEX), 0, None).read(start, stop - start)

    def _checksum_of_index(self) -> int | None:
        try:
            return _checksum(self._root / _LOG_INDEX, *self._span_of_index())
        except MissingFileError:
            return None

    def _read_extents(self) -> _Extents:
        index = self._index()
        lines = SourceFile(str(self._root / _LOG), self._log_bytes, None).read().splitlines(keepends=True)
        checksums = [index[at - 4 : at] for at in range(_LOG_INDEX_ROW_BYTES, len(index) + 1, _LOG_INDEX_ROW_BYTES)]
        if [crc32(line).to_bytes(4, "little") for line in lines] != checksums:
            raise CorruptDataError("is not the log that was opened", self._root / _LOG)
        extents = _Extents()
        for line in lines:
            for name, start, stop, checksum in json.loads(line)["extents"]:
                extents.setdefault(name, []).append(Extent(name, start, stop, checksum))
        return extents

    def __call__(self, path: str, size: int) -> bool:
        try:
            return self._checksum_of_index() == self._index_checksum and self._has_its_checksums(path, size)
        except (MissingFileError, CorruptDataError):
            return False

    def _has_its_checksums(self, path: str, size: int) -> bool:
        by_name = INDEXES.get((str(self._root), self._index_checksum, "extents"), self._read_extents)
        extents = by_name.get(os.path.relpath(path, self._root).replace(os.sep, "/"), [])
        extents = [extent for extent in dict.fromkeys(extents) if extent.stop <= size]
        has_grown = size > max((extent.stop for extent in extents), default=0)
        chosen = _spread(extents, _BYTES_IF_GROWN if has_grown else _BYTES_IF_NOT_GROWN)
        return all(_checksum(Path(path), extent.start, extent.stop) == extent.checksum for extent in chosen)


def snapshot_of_dataset(root: Path, episodes: dict[str, int]) -> Snapshot | None:
    """What holds a local dataset's files to their content. `episodes` is that entry of the manifest."""
    if not isinstance(root, Path) or not episodes.get("count"):
        return None
    return Snapshot(root, _Checksums(root, int(episodes["count"]), int(episodes.get("log_bytes", 0))))
