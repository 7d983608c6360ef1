"""Protobuf messages. The `mcap_protobuf` package makes their classes from the descriptors in the log."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from uniframe_interface.arrays import KeyPath

from ...common import Rows, need
from ..containers import Connection
from ._decoder import BULK, Decoded, Decoder, Nested, texts

# By a field's `cpp_type`. An enum is its number.
_DTYPES = dict(enumerate(["int32", "int64", "uint32", "uint64", "float64", "float32", "bool", "int32"], 1))
_MOST_FIELDS = 20_000


def _is_list(field: Any) -> bool:
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED


def _lengths(lists: list[Any]) -> Rows:
    return np.fromiter(map(len, lists), np.int64, len(lists))


class ProtobufDecoder(Decoder):
    """A map is a list of its keys and values. A message that holds its own type is JSON text."""

    def __init__(self, connection: Connection, is_bulky: bool) -> None:
        super().__init__(is_bulky)
        factory = need("mcap_protobuf.decoder", "logs").DecoderFactory()
        schema = need("mcap.records", "logs").Schema(
            id=1, data=connection.definition, encoding=connection.language, name=connection.type
        )
        try:
            self._parse = factory.decoder_for("protobuf", schema)
            self._descriptor = self._parse(b"").DESCRIPTOR
        except Exception as error:  # protobuf raises several kinds, which depend on its build.
            raise ValueError(f"its descriptors cannot be read ({str(error)[:80]!r})") from None
        self._as_dict = need("google.protobuf.json_format", "logs").MessageToDict
        self._parse_error = need("google.protobuf.message", "logs").DecodeError
        self._visits = 0

    def _columns(
        self, descriptor: Any, messages: list[Any], path: KeyPath, levels: tuple[Rows, ...], outer: tuple[str, ...]
    ) -> Iterator[tuple[KeyPath, Nested]]:
        self._visits += len(descriptor.fields)
        if self._visits > _MOST_FIELDS:
            raise ValueError("its definition has too many fields")
        outer = (*outer, descriptor.full_name)
        for field in descriptor.fields:
            here = (*path, field.name)
            if self.is_bulky and here == BULK and field.type == field.TYPE_BYTES:
                continue
            values = [getattr(message, field.name) for message in messages]
            inner = levels
            kind = field.message_type
            if _is_list(field):
                inner = (*levels, _lengths(values))
                if kind is not None and kind.GetOptions().map_entry:
                    values = [
                        [each.GetEntryClass()(key=key, value=each[key]) for key in sorted(each)] for each in values
                    ]
                values = [value for each in values for value in each]
            if kind is not None and kind.full_name in outer:
                yield here, Nested(texts([json.dumps(self._as_dict(value)) for value in values]), inner)
            elif kind is not None:
                yield from self._columns(kind, values, here, inner, outer)
            elif field.type == field.TYPE_BYTES:
                yield here, Nested(np.frombuffer(b"".join(values), np.uint8), (*inner, _lengths(values)))
            else:
                is_text = field.type == field.TYPE_STRING
                yield here, Nested(texts(values) if is_text else np.array(values, _DTYPES[field.cpp_type]), inner)

    def decode(self, messages: list[bytes]) -> Decoded:
        parsed = {}
        for number, data in enumerate(messages):
            try:
                parsed[number] = self._parse(data)
            except self._parse_error:
                continue
        self._visits = 0
        columns = dict(self._columns(self._descriptor, list(parsed.values()), (), (), ()))
        decoded = Decoded(columns, np.array(list(parsed), np.int64))
        if self.is_bulky and BULK[0] in self._descriptor.fields_by_name and not any(p[:1] == BULK for p in columns):
            decoded.bulk = np.array([(-1, len(each.data)) for each in parsed.values()], np.int64).reshape(-1, 2)
        return decoded

    def bulk_of(self, message: Any) -> bytes:
        return self._parse(bytes(message)).data
