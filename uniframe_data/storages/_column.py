"""The column: the files that hold the rows of one storage, and the protocol by which rows are committed to them.

Rows reach a column in three steps, so that a DatasetWriter can spread them over threads and drop an episode:
`prepare` refuses bad values in the caller's thread, an `Encoder` turns rows into pieces in the background, and
`append_pieces` adds a finished run of pieces to the files. A small `state` says how much of the files counts.

An append that is interrupted is rewound to the state before it. A column that defers its rows works inside a codec or
the HDF5 library, which cannot be rewound, so it works through `uninterrupted`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host, Leaves, Tree
from uniframe_interface.backends import to_host

from ..common import Lock, Rows, WriteError, completely, locked, uninterrupted
from ..files import Folder, GrowingArray, MemoryFolder, Spool, remove_unfinished, replacing, writing
from ._encoding import Encoder, EpisodeEncoder, PieceLists, row_count
from ._versions import STORAGE_FORMAT

DESCRIPTION_FILE = "storage.json"

Options: TypeAlias = Mapping[str, Any]
State: TypeAlias = Mapping[str, Any]


class Column(ABC):
    """Rows of `space` in the files of `folder`. `kind` and `options` are what the manifest records of it.

    A subclass's constructor checks the options, raising a ValueError, and ends by rewinding to `state`, which is empty
    for a new column.
    """

    is_costly = False  # Whether encoding is worth a thread of its own.
    is_lossy = False
    defers = False  # Whether appended rows wait for a read or a flush, to be stored as one run.

    def __init__(self, kind: str, folder: Folder, space: Space, options: Options, state: State) -> None:
        self.kind = kind
        self.folder = folder
        self.space = space
        self.options = dict(options)
        self._lock = Lock()
        self.root: Column | None = None  # The column whose manifest holds this one's state.
        self.requires: list[str] = []  # The features that its own manifest lists.
        self._is_tidy = not state
        self._waiting: tuple[EpisodeEncoder, Spool] | None = None
        self._waiting_rows = 0

    # What each kind of column defines.

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """How much of the files counts, as plain JSON."""

    @abstractmethod
    def rewind(self, state: State) -> None:
        """Forgets whatever was appended after `state`."""

    @abstractmethod
    def stored_rows(self) -> int:
        """The number of rows in the files."""

    @abstractmethod
    def append_pieces(self, pieces: Iterable[Any], count: int) -> None:
        """Adds the encoder's pieces for `count` rows to the files."""

    @abstractmethod
    def _read(self, rows: Rows) -> Tree: ...

    def _admit(self, leaves: Leaves) -> Leaves:
        """Rows of the space, on the host, as the encoder takes them. The text of a ValueError follows the key."""
        return leaves

    def encoder(self) -> Encoder:
        return Encoder()

    def _overwrite(self, rows: Rows, prepared: Host) -> None:
        raise TypeError(f"this {self.kind} storage cannot be overwritten")

    def tables(self) -> list[GrowingArray]:
        """Its `.npy` files."""
        return []

    def sizes(self) -> dict[str, int]:
        """How many bytes count of each file in the folder."""
        return {name: size for table in self.tables() for name, size in table.sizes().items()}

    def leaf_columns(self) -> Iterator["Column"]:
        """The columns that have files: this one, or those that it is made of."""
        yield self

    def check_allowed(self) -> None:  # noqa: B027
        """Raises if the caller has not allowed what reading needs."""

    def use_hardware(self, hwaccel: str) -> None:  # noqa: B027
        """Encodes on this device from now on. Only video has a use for it."""

    def count_stored_bytes(self, rows: Rows) -> int:
        """About how much room these rows take."""
        return len(rows) * sum(leaf.row_bytes for leaf in self.space.leaves.values())

    def equivalent(self) -> tuple[str, Options]:
        """The name and the options of a storage that keeps these rows exactly."""
        return self.kind, {name: value for name, value in self.options.items() if name not in ("fps", "hwaccel")}

    # The files.

    def describe(self) -> dict[str, Any]:
        """What a manifest holds of the column, and `restore_column` takes."""
        return {"storage": self.kind, "options": self.options, "state": self.state()}

    def stored_size(self) -> int:
        """The bytes of all its files."""
        return sum(sum(column.sizes().values()) for column in self.leaf_columns())

    def check_files(self) -> None:
        """Raises if a file is missing, cut short or of another layout."""
        for name, size in self.sizes().items():
            self.folder.source(name, size)
        for table in self.tables():
            table.array(np.zeros(0, np.int64))

    def checksum(self, name: str, start: int, stop: int) -> int:
        """The checksum of an extent that this column has recorded."""
        return self.folder.checksum(name, start, stop)

    def tidy(self) -> None:
        """Removes from the files what an interrupted write left there."""
        for table in self.tables():
            table.tidy_header()
        self.folder.tidy({table.name: table.offset for table in self.tables()} | self.sizes())

    # Reading and writing by itself, outside a DatasetWriter.

    @locked
    def __len__(self) -> int:
        return self.stored_rows() + self._waiting_rows

    def call_locked(self, function: Callable[[], None]) -> None:
        """Calls a function while no other thread appends or flushes."""
        self._lock.call(function)

    def read(self, rows: Rows) -> Tree:
        if self._waiting_rows:
            self.settle()
        return self._read(rows)

    def prepare(self, leaves: Leaves) -> Leaves:
        """Coerced rows as `append` and the encoder take them. It may refuse them, and changes nothing."""
        if self.folder.access.read_only:
            raise TypeError(f"{self.folder.access.root} is open read-only")
        spaces = self.space.leaves
        return self._admit({path: np.asarray(to_host(value), spaces[path].dtype) for path, value in leaves.items()})

    def append(self, prepared: Leaves) -> None:
        count = row_count(prepared)
        if not count:
            return
        if self.defers:
            uninterrupted(lambda: self._append_deferred(prepared, count))
        else:
            self._append_whole(EpisodeEncoder({(): self.encoder}, PieceLists()).encode((), prepared), count)

    @locked
    def _append_deferred(self, prepared: Leaves, count: int) -> None:
        if self._waiting is None:
            spool = Spool(self.folder.access.root)
            self._waiting = EpisodeEncoder({(): self.encoder}, spool), spool
        encoder, _ = self._waiting
        try:
            encoder.add((), prepared)
        except BaseException:
            self._drop_waiting()  # An encoder that fails is spent.
            raise
        self._waiting_rows += count

    @locked
    def _append_whole(self, pieces: Iterable[Any], count: int) -> None:
        if not self._is_tidy:
            self.tidy()
            self._is_tidy = True
        state = self.state()
        try:
            self.append_pieces(pieces, count)
        except BaseException:
            self._is_tidy = False
            self.rewind(state)
            raise

    def settle(self) -> None:
        """Stores the rows that wait. The main thread must not call it with the lock held."""
        if self._waiting is not None:
            uninterrupted(self._store_waiting)

    @locked
    def _store_waiting(self) -> None:
        if self._waiting is None:
            return
        encoder, spool = self._waiting
        try:
            encoder.finish(())
            self._append_whole(spool.items(()), self._waiting_rows)
        finally:
            self._drop_waiting()

    def _drop_waiting(self) -> None:
        if self._waiting is not None:
            self._waiting[1].close()
        self._waiting = None
        self._waiting_rows = 0

    @property
    def can_overwrite(self) -> bool:
        access = self.folder.access
        return not (access.in_dataset or access.read_only)

    def write(self, rows: Rows, values: Tree) -> None:
        if not self.can_overwrite:
            raise TypeError(f"this {self.kind} storage cannot be overwritten")
        prepared = self.prepare({(): values})[()]
        self.settle()
        overwrite = partial(self._lock.call, self._overwrite, rows, prepared)
        if self.defers:
            uninterrupted(overwrite)
        else:
            completely(overwrite)

    def flush(self) -> None:
        """Syncs the files, and then replaces the manifest."""
        if self.root is not None:
            self.root.flush()
        elif not (self.folder.access.read_only or isinstance(self.folder, MemoryFolder)):
            uninterrupted(self._publish)

    @locked
    def _publish(self) -> None:
        self.settle()
        path = self.folder.path / DESCRIPTION_FILE
        counts = sorted({column.stored_rows() for column in self.leaf_columns()})
        if len(counts) > 1:  # Such a description would not load, and the rows of the last flush would be lost too.
            raise WriteError(f"a failed write left the keys with {counts} rows; load the storage again", path)
        self.folder.sync()
        manifest = STORAGE_FORMAT.header(self.requires) | {"space": self.space.to_json()} | self.describe()
        with writing(path):
            remove_unfinished(path)
            with replacing(path) as file:
                file.write(json.dumps(manifest, indent=1).encode())

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return vars(self)
