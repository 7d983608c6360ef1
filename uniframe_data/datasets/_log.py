"""The episodes of a dataset: a length, and a line with the metadata and the checksums, for each."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..common import CorruptDataError, Rows
from ..files import Extent, Folder, GrowingArray, as_bytes, crc32
from ._metadata import from_plain

FOLDER = "episodes"
_LINES = "log.jsonl"
_LINE = np.dtype([("end", "<i8"), ("checksum", "<u4")])


class EpisodeLog:
    """The files in the folder `episodes`, as far as the manifest's `state` counts them."""

    def __init__(self, root: Folder, state: Mapping[str, Any]) -> None:
        self._folder = root.sub(FOLDER)
        count = state.get("count", 0)
        self._lengths = GrowingArray(self._folder, "lengths.npy", (), np.dtype(np.int64), count)
        self._index = GrowingArray(self._folder, "log.npy", (), _LINE, count)
        self.tables = [self._lengths, self._index]
        self._size = int(state.get("log_bytes", 0))
        self._checksum = int(state.get("lengths_checksum", 0))

    def __len__(self) -> int:
        return self._lengths.count

    def state(self) -> dict[str, Any]:
        return {"count": len(self), "log_bytes": self._size, "lengths_checksum": self._checksum}

    def _sizes(self) -> dict[str, int]:
        return self._lengths.sizes() | self._index.sizes() | ({_LINES: self._size} if self._size else {})

    def check_files(self) -> None:
        for name, size in self._sizes().items():
            self._folder.source(name, size)

    def tidy(self) -> None:
        for table in self.tables:
            table.tidy_header()
        self._folder.tidy({table.name: table.offset for table in self.tables} | {_LINES: 0} | self._sizes())

    def append(self, episodes: list[tuple[int, Any, list[Extent]]]) -> None:
        """Adds the length, the plain metadata and the extents of each."""
        lines = [
            json.dumps({"metadata": metadata, "extents": extents}).encode() + b"\n" for _, metadata, extents in episodes
        ]
        ends = self._size + np.cumsum(list(map(len, lines)))
        lengths = np.array([episode[0] for episode in episodes], "<i8")
        self._size = self._folder.append(_LINES, self._size, b"".join(lines))
        self._index.append(np.array(list(zip(ends, map(crc32, lines), strict=True)), _LINE))
        self._lengths.append(lengths)
        self._checksum = crc32(as_bytes(lengths), self._checksum)

    def lengths(self) -> Rows:
        lengths = self._lengths.array()
        if crc32(as_bytes(lengths)) != self._checksum:
            raise CorruptDataError("does not have its checksum", self._folder.path / self._lengths.name)
        return lengths

    def _entry(self, number: int) -> dict[str, Any]:
        index = self._index.array()
        start = int(index[number - 1]["end"]) if number else 0
        end, checksum = index[number].item()
        line = (
            self._folder.source(_LINES, self._size).read(start, end - start) if 0 <= start < end <= self._size else b""
        )
        if not line or crc32(line) != checksum:
            raise CorruptDataError(f"the entry of episode {number} is damaged", self._folder.path / _LINES)
        return json.loads(line)

    def metadata(self, number: int) -> dict[str, Any]:
        return from_plain(self._entry(number)["metadata"])

    def extents(self, number: int) -> list[Extent]:
        return [Extent(*extent) for extent in self._entry(number)["extents"]]
