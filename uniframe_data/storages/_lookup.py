"""Keys that are worked out from a small table instead of stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uniframe_interface import TextSpace
from uniframe_interface.arrays import Host, object_array

from ..common import CorruptDataError, Parts, Rows
from ._base import Storage


class EpisodeText(Storage):
    """One text for all the rows of each episode."""

    def __init__(self, texts: Sequence[str], lengths: Any) -> None:
        self.space = TextSpace()
        self._texts = object_array(texts)
        self._parts = Parts(lengths)

    def __len__(self) -> int:
        return self._parts.total

    def read(self, rows: Rows) -> Host:
        return self._texts[self._parts.find(rows)]


class CodedText(Storage):
    """The texts that the integers in another storage stand for."""

    def __init__(self, codes: Storage, texts: dict[int, str], table: object) -> None:
        self.space = TextSpace()
        self._codes = codes
        self._table = str(table)
        self._known = np.array(sorted(texts), np.int64)
        self._texts = object_array(texts[code] for code in sorted(texts))

    def __len__(self) -> int:
        return len(self._codes)

    def read(self, rows: Rows) -> Host:
        codes = self._codes.read(rows).reshape(len(rows))
        positions = self._known.searchsorted(codes)
        unknown = self._known.take(positions, mode="clip") != codes
        if unknown.any():
            raise CorruptDataError(f"has no text for the index {codes[unknown][0]}", self._table)
        return self._texts[positions]
