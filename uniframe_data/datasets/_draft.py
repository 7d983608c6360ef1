"""An episode on its way to a dataset. It is encoded in the background, and reaches the files only when it is whole."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from uniframe_interface._trees import KeyPath, Leaves, path_text

from .._errors import UniframeError, WriteError
from .._threads import thread_count
from ..files._spool import Spool
from ..storages._kept import Encoder
from ..storages._kept_dict import KeptDict

_CHUNK_BYTES, _CHUNK_ROWS = 256 << 10, 512
_BACKLOG_BYTES = 64 << 20


class Workers:
    """The encoding threads of one writer, and the bound on the rows that wait for them."""

    def __init__(self) -> None:
        # More threads than cores, so that three cameras on two cores all keep moving.
        self.pool = ThreadPoolExecutor(2 * thread_count() + 2, "uniframe-encode")
        self.changed = threading.Condition()
        self.backlog = 0

    def wait_for_room(self) -> None:
        if self.backlog > _BACKLOG_BYTES:
            with self.changed:
                self.changed.wait_for(lambda: self.backlog <= _BACKLOG_BYTES)


class _Strand:
    """Tasks that run in order, on whichever thread is free."""

    def __init__(self) -> None:
        self.tasks: deque[tuple[KeyPath, Callable[[], Iterable[Any]], int]] = deque()
        self.is_running = False


class Draft:
    def __init__(self, columns: KeptDict, workers: Workers) -> None:
        self._columns, self._workers = columns, workers
        self._spool = Spool(columns._folder.access.root)
        self._encoders: dict[KeyPath, Encoder] = {}
        shared = _Strand()
        self._strands = {path: _Strand() if part._is_costly else shared for path, part in columns._kept.items()}
        self._waiting: list[Leaves] = []
        self._waiting_bytes = self.length = 0
        self._is_dropped = self._is_sending = False
        self.error: UniframeError | None = None

    def add(self, leaves: Leaves) -> None:
        """Takes prepared rows, which no one else changes."""
        self._workers.wait_for_room()
        self._waiting.append(leaves)
        self.length += len(next(iter(leaves.values())))
        self._waiting_bytes += sum(map(_size, leaves.values()))
        if self._waiting_bytes >= _CHUNK_BYTES or len(self._waiting) >= _CHUNK_ROWS:
            self._send()

    def add_pieces(self, path: KeyPath, pieces: Iterable[Any]) -> None:
        """Takes the whole episode of one key, encoded already."""
        self._schedule(path, lambda: pieces, 0)

    def _send(self) -> None:
        if not (waiting := self._waiting):
            return
        leaves = waiting[0] if len(waiting) == 1 else {p: np.concatenate([w[p] for w in waiting]) for p in waiting[0]}
        if self._is_sending:  # Ctrl-C came while the last rows were being shared out, so some keys lack them.
            self.error = self.error or WriteError("the episode was interrupted while a row was being added")
        self._is_sending = True
        for path, share in self._columns._shares(leaves).items():
            if share:
                size = sum(map(_size, share.values()))
                self._schedule(path, lambda path=path, share=share: self._encode(path, share), size)  # type: ignore[misc]
        self._waiting, self._waiting_bytes = [], 0
        self._is_sending = False

    def _encode(self, path: KeyPath, share: Leaves) -> Iterable[Any]:
        if path not in self._encoders:
            self._encoders[path] = self._columns._kept[path]._encoder()
        return self._encoders[path].encode(share)

    def _schedule(self, path: KeyPath, task: Callable[[], Iterable[Any]], size: int) -> None:
        strand, workers = self._strands[path], self._workers
        with workers.changed:
            strand.tasks.append((path, task, size))
            workers.backlog += size
            if not strand.is_running:
                workers.pool.submit(self._run, strand)
                strand.is_running = True

    def _run(self, strand: _Strand) -> None:
        size = 0
        while True:
            with self._workers.changed:
                self._workers.backlog -= size
                strand.is_running = bool(strand.tasks)
                self._workers.changed.notify_all()
                if not strand.is_running:
                    return
                path, task, size = strand.tasks.popleft()
            try:
                if not (self._is_dropped or self.error):
                    self._spool.extend(path, task())
            except BaseException as error:
                self.error = self.error or as_write_error(error, self._columns._folder.access.root, path)

    def finish(self) -> None:
        """Has the encoders give up what they hold. No more rows may be added."""
        self._send()
        for path in self._strands:
            self._schedule(path, lambda path=path: self._encoders.pop(path, Encoder()).finish(), 0)  # type: ignore[misc]

    def wait(self) -> None:
        with self._workers.changed:
            self._workers.changed.wait_for(lambda: not any(strand.is_running for strand in self._strands.values()))

    def pieces(self, path: KeyPath) -> Iterator[Any]:
        return self._spool.items(path)

    def drop(self) -> None:
        self._is_dropped = True
        self._spool.close()


def _size(values: Any) -> int:
    """Text, objects and ragged rows have been turned into bytes, or are counted as small."""
    return (
        sum(len(item) if type(item) is bytes else 256 for item in values.flat)
        if values.dtype.hasobject
        else values.nbytes
    )


def as_write_error(error: BaseException, root: object, path: KeyPath = ()) -> UniframeError:
    if not isinstance(error, UniframeError):
        cause, error = error, WriteError(f"{type(error).__name__}: {error}", root)
        error.__cause__ = cause
    error.key = error.key or path_text(path)
    return error
