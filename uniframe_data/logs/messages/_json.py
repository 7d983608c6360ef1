"""JSON messages. Arrow finds their columns, and the schema only says which numbers are floats."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uniframe_interface.arrays import KeyPath, path_text

from ...common import Rows
from ..containers import Connection
from ._decoder import BULK, Decoded, Decoder, Nested


def _entry(schema: Any, name: str) -> Any:
    return schema.get(name) if isinstance(schema, dict) else None


def _columns(
    array: Any, schema: Any, path: KeyPath, levels: tuple[Rows, ...], notes: list[str]
) -> Iterator[tuple[KeyPath, Nested]]:
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            inner = _entry(_entry(schema, "properties"), field.name)
            yield from _columns(child, inner, (*path, field.name), levels, notes)
    elif pa.types.is_list(array.type):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        yield from _columns(array.flatten(), _entry(schema, "items"), path, (*levels, lengths), notes)
    elif pa.types.is_string(array.type):
        yield path, Nested(array.fill_null("").cast(pa.large_string()), levels)
    elif not pa.types.is_null(array.type):
        if array.null_count:
            notes.append(f"{path_text(path)!r} is NaN where it is null or missing")
        if array.null_count or _entry(schema, "type") == "number":
            with suppress(pa.ArrowInvalid):  # An integer that is too large for a float stays one.
                array = array.cast(pa.float64())
        yield path, Nested(array.to_numpy(zero_copy_only=False), levels)


class JsonDecoder(Decoder):
    """A message that is no object has its value under `data`."""

    def __init__(self, connection: Connection, is_bulky: bool) -> None:
        super().__init__(is_bulky)
        self._schema = None
        with suppress(ValueError, RecursionError):
            self._schema = json.loads(connection.definition)

    def decode(self, messages: list[bytes]) -> Decoded:
        parsed = {}
        for number, data in enumerate(messages):
            with suppress(ValueError, RecursionError):
                value = json.loads(data)
                parsed[number] = value if isinstance(value, dict) else {"data": value}
        decoded = Decoded({}, np.array(list(parsed), np.int64))
        if self.is_bulky and parsed and all(isinstance(each.get(BULK[0]), str | list) for each in parsed.values()):
            decoded.bulk = np.array([(-1, len(each.pop(BULK[0]))) for each in parsed.values()], np.int64)
        try:
            decoded.columns = dict(_columns(pa.array(list(parsed.values())), self._schema, (), (), decoded.notes))
        except (pa.ArrowException, OverflowError, RecursionError) as error:
            raise ValueError(f"its messages do not have one layout ({str(error)[:80]})") from None
        return decoded

    def bulk_of(self, message: Any) -> bytes:
        data = json.loads(bytes(message))[BULK[0]]
        return base64.b64decode(data) if isinstance(data, str) else bytes(data)
