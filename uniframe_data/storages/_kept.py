"""What the storages that uniframe writes itself have in common.

Rows reach one in three steps, so that a DatasetWriter can spread them over threads and drop an episode:
`_admit` refuses bad values in the caller's thread, an `Encoder` turns rows into pieces in the background, and
`_append_pieces` adds a finished run of pieces to the files. A small `_state` says how much of the files counts.

An append that is interrupted is rewound to the state before it. A storage that defers its rows works inside a codec or
the HDF5 library, which cannot be rewound, so it works through `uninterrupted`.
"""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from uniframe_interface import Space
from uniframe_interface.arrays import Host, KeyPath, Leaves, Tree
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace

from ..common import Lock, Rows, WriteError, completely, locked, uninterrupted
from ..files import Folder, GrowingArray, MemoryFolder, Spool, remove_unfinished, replacing, writing
from ._base import Storage
from ._spec import NAMES

FORMAT_VERSION = 1
DESCRIPTION_FILE = "storage.json"
CHUNK_BYTES = 1 << 20
KINDS: dict[str, type["KeptStorage"]] = {}


class Encoder:
    """Turns one run of admitted rows into pieces that pickle. By default the rows are the pieces."""

    def encode(self, leaves: Leaves) -> Iterable[Any]:
        return [leaves]

    def finish(self) -> Iterable[Any]:
        return []


def chunks(leaves: Leaves) -> Iterator[Leaves]:
    """The rows, about a megabyte at a time."""
    count = len(next(iter(leaves.values())))
    step = max(1, CHUNK_BYTES // max(1, sum(value[:1].nbytes for value in leaves.values())))
    for start in range(0, count, step):
        yield {path: value[start : start + step] for path, value in leaves.items()}


class KeptStorage(Storage):
    _kind: ClassVar[str]
    _takes_trees: ClassVar[bool] = False
    _is_costly: ClassVar[bool] = False  # Whether encoding is worth a thread of its own.
    _needs_files: ClassVar[bool] = False
    _defers: ClassVar[bool] = False  # Whether appended rows wait for a read or a flush, to be stored as one run.

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls._kind, KINDS[kind] = kind, cls

    def __init__(self, folder: Folder, space: Space, options: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        """`state` is empty for a new storage. Options that do not suit the space are a ValueError."""
        self.space, self._folder, self._options = space, folder, dict(options)
        self._lock = Lock()
        self._draft: tuple[Encoder, Spool] | None = None
        self._drafted = 0
        self._is_tidy = not state
        self._root: KeptStorage | None = None  # Whose description file holds this one's state.
        self._configure()
        if not state:
            self._try_out()
        self._rewind(state)

    @classmethod
    def _class_for(cls, space: Space) -> type["KeptStorage"]:
        return cls

    def _configure(self) -> None:
        """Checks the options against the space."""

    def _try_out(self) -> None:
        """Checks, for a new storage, what only trying can show."""

    @abstractmethod
    def _rewind(self, state: Mapping[str, Any]) -> None:
        """Forgets whatever was appended after `state`."""

    @abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @abstractmethod
    def _count(self) -> int:
        """The rows in the files."""

    @abstractmethod
    def _append_pieces(self, pieces: Iterable[Any], count: int) -> None: ...

    @abstractmethod
    def _read_kept(self, rows: Rows) -> Tree: ...

    def _tables(self) -> list[GrowingArray]:
        return []

    def _sizes(self) -> dict[str, int]:
        """How many bytes count of each file in the folder."""
        return {name: size for table in self._tables() for name, size in table.sizes().items()}

    def _admit(self, leaves: Leaves) -> Leaves:
        """Rows of the space, on the host, as the encoder takes them. The text of a ValueError follows the key."""
        return leaves

    def _encoder(self) -> Encoder:
        return Encoder()

    def _copied_pieces(self, source: Storage, rows: Rows) -> Iterable[Any] | None:
        """Pieces for these rows of another storage that keep their encoding, if that can be done."""
        return None

    @property
    def _is_lossy(self) -> bool:
        return False

    def _leaf_storages(self) -> Iterator["KeptStorage"]:
        """The storages that have files: this one, or those that it is made of."""
        yield self

    def _use_hardware(self, hwaccel: str) -> None:
        """Only video has a use for it."""

    def _check_allowed(self) -> None:
        """Raises if the caller has not allowed what reading needs."""

    def _check_files(self) -> None:
        for name, size in self._sizes().items():
            self._folder.source(name, size)
        for table in self._tables():
            table.array(np.zeros(0, np.int64))

    def _checksum(self, name: str, start: int, stop: int) -> int:
        return self._folder.checksum(name, start, stop)

    def _tidy(self) -> None:
        for table in self._tables():
            table.tidy_header()
        self._folder.tidy({table.name: table.offset for table in self._tables()} | self._sizes())

    def _describe(self) -> dict[str, Any]:
        return {"storage": self._kind, "options": self._options, "state": self._state()}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_options", ()) and not hasattr(type(self), name):
            raise AttributeError(f"setting {name} would have no effect; pass {name}= when you create the storage")
        super().__setattr__(name, value)

    @locked
    def __len__(self) -> int:
        return self._count() + self._drafted

    def read(self, rows: Rows) -> Tree:
        if self._drafted:
            self._settle()
        return self._read_kept(rows)

    def _prepare(self, leaves: Leaves) -> Leaves:
        if self._folder.access.read_only:
            raise TypeError(f"{self._folder.access.root} is open read-only")
        return self._admit({path: np.asarray(to_host(v), self.space.leaves[path].dtype) for path, v in leaves.items()})

    def append(self, rows: Tree) -> None:
        self._append_prepared(self._prepare(self.space.coerce(rows, None)))

    def _append_prepared(self, leaves: Leaves) -> None:
        count = len(next(iter(leaves.values())))
        if not count:
            return
        if self._defers:
            uninterrupted(lambda: self._append_deferred(leaves, count))
        else:
            encoder = self._encoder()
            self._append_whole((piece for chunk in chunks(leaves) for piece in encoder.encode(chunk)), count)

    @locked
    def _append_deferred(self, leaves: Leaves, count: int) -> None:
        if self._draft is None:
            self._draft = (self._encoder(), Spool(self._folder.access.root))
        encoder, spool = self._draft
        try:
            for chunk in chunks(leaves):
                spool.extend(None, encoder.encode(chunk))
        except BaseException:
            self._drop_draft()  # An encoder that fails is spent.
            raise
        self._drafted += count

    @locked
    def _append_whole(self, pieces: Iterable[Any], count: int) -> None:
        if not self._is_tidy:
            self._tidy()
            self._is_tidy = True
        state = self._state()
        try:
            self._append_pieces(pieces, count)
        except BaseException:
            self._is_tidy = False
            self._rewind(state)
            raise

    def _settle(self) -> None:
        """Stores the rows that wait. The main thread must not call it with the lock held."""
        if self._draft is not None:
            uninterrupted(self._store_draft)

    @locked
    def _store_draft(self) -> None:
        if self._draft is None:
            return
        encoder, spool = self._draft
        try:
            spool.extend(None, encoder.finish())
            self._append_whole(spool.items(None), self._drafted)
        finally:
            self._drop_draft()

    def _drop_draft(self) -> None:
        if self._draft is not None:
            self._draft[1].close()
        self._draft = None
        self._drafted = 0

    def flush(self) -> None:
        if self._root is not None:
            self._root.flush()
        elif not (self._folder.access.read_only or isinstance(self._folder, MemoryFolder)):
            uninterrupted(self._publish)

    @locked
    def _publish(self) -> None:
        for storage in self._leaf_storages():
            storage._settle()
        path = self._folder.path / DESCRIPTION_FILE
        counts = sorted({storage._count() for storage in self._leaf_storages()})
        if len(counts) > 1:  # Such a description would not load, and the rows of the last flush would be lost too.
            raise WriteError(f"a failed write left the keys with {counts} rows; load the storage again", path)
        self._folder.sync()
        header = {"format": "uniframe storage", "version": FORMAT_VERSION, "space": self.space.to_json()}
        with writing(path):
            remove_unfinished(path)
            with replacing(path) as file:
                file.write(json.dumps(header | self._describe(), indent=1).encode())

    @property
    def _like(self) -> Any:
        options = {name: value for name, value in self._options.items() if name not in ("fps", "hwaccel")}
        return NAMES[self._kind].spec(**options)

    @property
    def _may_overwrite(self) -> bool:
        return not (self._folder.access.in_dataset or self._folder.access.read_only)

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)


class KeptLeaf(KeptStorage):
    """One array for each row."""

    space: LeafSpace

    def write(self, rows: Rows, values: Tree) -> None:
        self._write_leaves(rows, {(): values})

    def _write_leaves(self, rows: Rows, leaves: dict[KeyPath, Any]) -> None:
        if not self.can_overwrite:
            raise TypeError(f"this {self._kind} storage cannot be overwritten")
        admitted = self._prepare(leaves)[()]
        self._settle()
        overwrite = partial(self._lock.call, self._overwrite, rows, admitted)
        if self._defers:
            uninterrupted(overwrite)
        else:
            completely(overwrite)

    def _overwrite(self, rows: Rows, values: Host) -> None:
        raise TypeError(f"this {self._kind} storage cannot be overwritten")


def joined(pieces: Iterable[Leaves]) -> Iterator[Host]:
    """The arrays of small pieces put together, so that they take few writes."""
    waiting: list[Host] = []
    size = 0
    for piece in pieces:
        waiting.append(piece[()])
        if (size := size + piece[()].nbytes) >= CHUNK_BYTES:
            yield waiting[0] if len(waiting) == 1 else np.concatenate(waiting)
            waiting, size = [], 0
    if waiting:
        yield np.concatenate(waiting)
