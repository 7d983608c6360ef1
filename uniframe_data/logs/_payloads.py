"""The field `data` of bulky messages, fetched from the log itself."""

from typing import Any

import numpy as np

from uniframe_interface import BoxSpace

from ..common import CorruptDataError, Rows, groups
from ..files import SourceFile
from ..storages import Storage
from ._column import Blocks
from .containers import PLACE_FIELDS, Connection, fetch_messages, unpack_message
from .messages import decoder_for


class Payloads:
    """A byte string for each row. `sources` has each file with its connection, and `numbers` each row's file."""

    def __init__(self, sources: list[tuple[SourceFile, Connection]], numbers: Storage, places: Storage) -> None:
        self._sources = sources
        self._numbers = numbers
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    def origin(self, row: int) -> str:
        return self.file_of(row).path

    def file_of(self, row: int) -> SourceFile:
        return self._sources[self._numbers.read(np.array([row]))[0]][0]

    def fetch(self, rows: Rows) -> list[Any]:
        places = self._places.read(rows)
        found: list[Any] = [None] * len(rows)
        for number, positions in groups(self._numbers.read(rows)):
            file, connection = self._sources[number]
            messages = fetch_messages(file, places[positions, :PLACE_FIELDS])
            bulks = places[positions, PLACE_FIELDS:].tolist()
            try:
                for position, message, (start, size) in zip(positions.tolist(), messages, bulks, strict=True):
                    if start < 0:
                        found[position] = decoder_for(connection, True).bulk_of(message)
                    else:
                        whole = unpack_message(message) if connection.encoding == "cdr" else message
                        found[position] = memoryview(whole)[start : start + size]
            except ValueError as error:
                raise CorruptDataError(f"a message of {connection.topic} is damaged: {error}", file.path) from None
        return found


class FileNumbers(Storage):
    """Which file each row of a topic is from."""

    def __init__(self, blocks: Blocks) -> None:
        self.space = BoxSpace(None, None, (), np.int64)
        self._blocks = blocks

    def __len__(self) -> int:
        return self._blocks.parts.total

    def read(self, rows: Rows) -> Rows:
        return self._blocks.file_numbers[self._blocks.parts.find(rows)]
