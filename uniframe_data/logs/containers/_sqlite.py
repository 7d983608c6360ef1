"""The SQLite files of ROS 2."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...common import CorruptDataError
from ...files import SourceFile, cache_path, replacing
from ._base import SQLITE, Connection, Container, Message

MAGIC = b"SQLite format 3\0"


def _journal_of(file: SourceFile) -> SourceFile | None:
    """A recorder that was killed leaves its last messages in a write-ahead log."""
    path = Path(f"{file.path}-wal")
    return SourceFile.at(path) if not file.is_remote and path.is_file() and path.stat().st_size else None


def on_disk(file: SourceFile) -> SourceFile:
    """SQLite opens only local files. It takes in a write-ahead log only by writing, so that happens to a copy."""
    journal = _journal_of(file)
    if not file.is_remote and journal is None:
        return file
    path = cache_path("logs", ("sqlite", file, journal), ".db3")
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            for source, name in ((file, "copy"), (journal, "copy-wal")):
                if source is not None:
                    with source.open() as original, open(Path(folder, name), "wb") as target:
                        shutil.copyfileobj(original, target, 8 << 20)
            try:
                with closing(sqlite3.connect(Path(folder, "copy"))) as database:
                    database.execute("PRAGMA journal_mode = DELETE")
            except sqlite3.Error as error:
                raise CorruptDataError(f"is no whole ROS 2 bag: {error}", file.path) from None
            with open(Path(folder, "copy"), "rb") as copy, replacing(path) as kept:
                shutil.copyfileobj(copy, kept, 8 << 20)
    return SourceFile(str(path), path.stat().st_size, None)


@contextmanager
def _opened(file: SourceFile) -> Iterator[sqlite3.Connection]:
    address = f"{Path(file.path).as_uri()}?immutable=1"
    try:
        with file.unchanged(), closing(sqlite3.connect(address, uri=True)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            database.execute("PRAGMA writable_schema = ON")  # It lets a file that is cut short be read.
            yield database
    except (sqlite3.Error, UnicodeDecodeError, MemoryError) as error:
        raise CorruptDataError(f"is no whole ROS 2 bag: {error}", file.path) from None


def fetch_rows(file: SourceFile, ids: list[int]) -> list[bytes]:
    with _opened(file) as database:
        return [database.execute("SELECT data FROM messages WHERE id = ?", (each,)).fetchone()[0] for each in ids]


class Sqlite(Container):
    """A file that has no definitions leaves them empty."""

    def _read_connections(self, database: sqlite3.Connection) -> None:
        # A view in a table's place could run for ever.
        listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE 'CREATE TABLE%'"
        tables = {name for (name,) in database.execute(listed)}
        if not tables >= {"topics", "messages"}:
            raise CorruptDataError("is no ROS 2 bag: it lacks the tables of topics and messages", self.file.path)
        definitions = {}
        if "message_definitions" in tables:
            query = "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions"
            definitions = {kind: (str(language), str(text)) for kind, language, text in database.execute(query)}
        for number, *names in database.execute("SELECT id, name, type, serialization_format FROM topics"):
            language, text = definitions.get(names[1], ("ros2msg", ""))
            topic, kind, encoding = map(str, names)
            self.connections[number] = Connection(topic, kind, encoding, language, text.encode())

    def messages(self) -> Iterator[Message]:
        with _opened(self.file) as database:
            self._read_connections(database)
            try:
                for number, topic, time, data in database.execute("SELECT id, topic_id, timestamp, data FROM messages"):
                    if topic not in self.connections or (type(number), type(time), type(data)) != (int, int, bytes):
                        raise sqlite3.DatabaseError(f"the message {number!r:.20} has no topic, time or data")
                    yield self.connections[topic], time, data, (SQLITE, 0, 0, 0, number, len(data)), False
            except (sqlite3.DatabaseError, MemoryError) as error:  # A damaged row may claim gigabytes.
                self.notes.append(f"is cut off or damaged, and gives the messages before that place ({error!r})")
