"""Reads a file of a log once, and keeps what is small in one file of the cache: pieces, then their description."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import KeyPath

from ..batches import TIME
from ..files import SourceFile, cache_path, replacing, writing
from ..storages.video import is_keyframe
from ._joints import NAME, by_joint
from ._kinds import is_bulky, short_name, video_codec
from ._pieces import write_piece
from ._stamps import oddities, stamp_paths, stamps_of
from .containers import READ_AT_EACH_END, Connection, Message, container_of, unpack_message
from .messages import Decoded, Decoder, Nested, decoder_for

PLACE = ("#place",)  # The fields of a Place, and then the start and the size of the bulk in the message.
KEYFRAME = ("#keyframe",)
_VERSION = 1
_DECODED_AT_ONCE = 2 << 20
_BLOCK_BYTES = 4 << 20
_BLOCK_ROWS = 1 << 14
_LENGTH_BYTES = 8


class Wanted(NamedTuple):
    """All besides the file that decides what a scan keeps."""

    topics: tuple[str, ...] | None
    definitions: tuple[tuple[str, str], ...]
    skips_damage: bool


class Scan(NamedTuple):
    """`log` is the file that places refer to, and `cache` the one that pieces lie in."""

    log: SourceFile
    cache: SourceFile
    topics: dict[str, dict[str, Any]]
    notes: list[str]


def _layout(columns: Mapping[KeyPath, Nested]) -> object:
    return [(path, getattr(values, "dtype", None), len(levels)) for path, (values, levels) in columns.items()]


class _Stream:
    """The messages of one connection on their way to the cache. `about` describes their topic."""

    def __init__(self, connection: Connection, about: dict[str, Any], file: IO[bytes]) -> None:
        self._connection = connection
        self._about = about
        self._file = file
        self._waiting: list[Message] = []
        self._waiting_bytes = 0
        self._decoded: list[dict[KeyPath, Nested]] = []
        self._last_times: list[int] = []

    def add(self, message: Message) -> None:
        self._waiting.append(message)
        self._waiting_bytes += len(message[2]) + 64
        if self._waiting_bytes > _DECODED_AT_ONCE:
            self.flush(is_last=False)

    def flush(self, is_last: bool) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        try:
            if waiting and not self._about["error"]:
                self._take(self._decode(waiting))
            if is_last and not self._about["error"]:
                self._write_block()
        except ValueError as error:
            self._about["error"] = str(error)

    def _decode(self, waiting: list[Message]) -> dict[KeyPath, Nested]:
        decoder = decoder_for(self._connection, is_bulky(self._connection.type))
        _, times, contents, places, has_holes = zip(*waiting, strict=True)
        messages = list(map(unpack_message, contents)) if self._connection.encoding == "cdr" else list(contents)
        decoded = decoder.decode(messages)
        kept = decoded.kept
        self._about["misfits"] += len(waiting) - len(kept)
        self._about["notes"] += decoded.notes
        columns = {("own_time_ns",) if path == TIME else path: field for path, field in decoded.columns.items()}
        columns[TIME] = Nested(np.array(times, np.int64)[kept])
        if decoded.bulk is not None:
            table = np.hstack([np.array(places, np.int64)[kept], decoded.bulk])
            columns[PLACE] = Nested(table.reshape(-1), (np.full(len(kept), table.shape[1]),))
            columns |= _keyframes(decoder, decoded, messages, has_holes)
        bulk = 0 if decoded.bulk is None else decoded.bulk[:, 1]
        if (np.array(has_holes)[kept] & (np.array(list(map(len, messages)))[kept] - bulk > READ_AT_EACH_END)).any():
            raise ValueError(f"a message has over {READ_AT_EACH_END} bytes beside its field 'data'")
        return columns

    def _take(self, columns: dict[KeyPath, Nested]) -> None:
        if not len(columns[TIME].values):
            return
        if self._decoded and _layout(columns) != _layout(self._decoded[0]):
            self._write_block()
        self._decoded.append(columns)
        rows = sum(len(each[TIME].values) for each in self._decoded)
        if rows >= _BLOCK_ROWS or rows * _bytes_of_a_row(columns) > _BLOCK_BYTES:
            self._write_block()

    def _write_block(self) -> None:
        parts, self._decoded = self._decoded, []
        if not parts:
            return
        columns = {path: Nested.joined([part[path] for part in parts]) for path in parts[0]}
        tables: dict[KeyPath, Nested] = {}
        names: list[str] = []
        if short_name(self._connection.type) == "JointState":
            tables, names, lacks_joints = by_joint(columns, self._about["notes"])
            self._about["lacks_joints"] |= lacks_joints
        fields = {path: field for path, field in (columns | tables).items() if not (names and path == NAME)}
        pieces = [
            (path, write_piece(self._file, field) | ({"names": names} if path in tables else {}))
            for path, field in fields.items()
        ]
        times = columns[TIME].values
        plain = [path for path, (values, levels) in columns.items() if isinstance(values, np.ndarray) and not levels]
        stamp = [np.nan_to_num(columns[path].values) for path in stamp_paths(plain)]
        found = oddities(times, stamps_of(*stamp) if stamp else None, self._last_times)
        self._about["blocks"].append({"rows": len(times), "pieces": pieces, "oddities": found})


def _bytes_of_a_row(columns: Mapping[KeyPath, Nested]) -> float:
    return sum(field.values.nbytes for field in columns.values()) / len(columns[TIME].values)


def _keyframes(decoder: Decoder, decoded: Decoded, messages: list[bytes], has_holes: Any) -> dict[KeyPath, Nested]:
    format = decoded.columns.get(("format",)) or decoded.columns.get(("encoding",))
    codec = video_codec(str(format.values[0])) if format and len(format.values) else None
    if codec is None or decoded.bulk is None:
        return {}
    flags = []
    for number, (start, size) in zip(decoded.kept.tolist(), decoded.bulk.tolist(), strict=True):
        data = decoder.bulk_of(messages[number]) if start < 0 else messages[number][start : start + size]
        flags.append(is_keyframe(codec, data[:READ_AT_EACH_END] if has_holes[number] else data))
    return {KEYFRAME: Nested(np.array(flags, bool))}


def _new_topic(type_name: str) -> dict[str, Any]:
    return {"type": type_name, "error": None, "notes": [], "misfits": 0, "lacks_joints": False, "blocks": []}


def _write(log: SourceFile, wanted: Wanted, file: IO[bytes]) -> None:
    def is_wanted(connection: Connection) -> bool:
        return wanted.topics is None or connection.topic in wanted.topics

    def may_skip_middles(connection: Connection) -> bool:
        return not is_wanted(connection) or (is_bulky(connection.type) and connection.encoding != "json")

    def stream_of(connection: Connection) -> _Stream:
        own = connection.definition or dict(wanted.definitions).get(connection.type, "").encode()
        about = topics.setdefault(connection.topic, _new_topic(connection.type))
        if about["type"] != connection.type:
            about["error"] = f"it has the two types {about['type']} and {connection.type}"
        if is_bulky(connection.type):
            about["connection"] = [*connection[:-1], own.hex() if connection.encoding == "protobuf" else ""]
        return _Stream(connection._replace(definition=own), about, file)

    container = container_of(log, may_skip_middles, wanted.skips_damage)
    topics: dict[str, dict[str, Any]] = {}
    streams: dict[Connection, _Stream | None] = {}
    for message in container.messages():
        connection = message[0]
        if connection not in streams:
            streams[connection] = stream_of(connection) if is_wanted(connection) else None
        if stream := streams[connection]:
            stream.add(message)
    for connection in filter(is_wanted, container.connections.values()):
        (streams.get(connection) or stream_of(connection)).flush(is_last=True)
    copy = None if container.file == log else [container.file.path, container.file.size]
    every_topic = sorted({connection.topic for connection in container.connections.values()})
    text = json.dumps({"copy": copy, "topics": dict.fromkeys(every_topic) | topics, "notes": container.notes}).encode()
    file.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))


def _read(log: SourceFile, path: str) -> Scan:
    # Whoever writes it again writes the same bytes, so its time is of no account.
    cache = SourceFile(path, os.path.getsize(path), None)
    size = int.from_bytes(cache.read(cache.size - _LENGTH_BYTES), "little")
    found = json.loads(cache.read(cache.size - _LENGTH_BYTES - size, size))
    if found["copy"] is not None:
        name, length = found["copy"]
        log = SourceFile(name, length, None)
        log.open().close()
    return Scan(log, cache, found["topics"], found["notes"])


def scan(log: SourceFile, wanted: Wanted) -> Scan:
    """A topic that is not wanted has None for its description."""
    journal = f"{log.path}-wal"
    journal_size = os.path.getsize(journal) if os.path.isfile(journal) else 0
    path = cache_path("logs", (_VERSION, log, journal_size, wanted), ".columns")
    with suppress(Exception):  # Whatever is wrong with it, it can be made again.
        return _read(log, str(path))
    with writing(path), replacing(path) as file:
        _write(log, wanted, file)
    return _read(log, str(path))
