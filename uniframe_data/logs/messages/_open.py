"""Chooses the decoder of an encoding."""

import functools

from ..containers import Connection
from ._decoder import Decoder


@functools.lru_cache(256)
def decoder_for(connection: Connection, is_bulky: bool) -> Decoder:
    """A ValueError says why the messages cannot be read. Each module is imported when it is first needed."""
    if connection.encoding in ("ros1", "cdr"):
        from ._ros import RosDecoder

        return RosDecoder(connection, is_bulky)
    if connection.encoding == "protobuf":
        from ._protobuf import ProtobufDecoder

        return ProtobufDecoder(connection, is_bulky)
    if connection.encoding == "json":
        from ._json import JsonDecoder

        return JsonDecoder(connection, is_bulky)
    raise ValueError(f"its encoding {connection.encoding!r} is not one of ros1, cdr, protobuf and json")
