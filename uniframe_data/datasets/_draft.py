"""An episode on its way to a dataset. It is encoded in the background, and reaches the files only when it is whole.

The caller's thread, which Ctrl-C may interrupt, only appends to queues. One dispatching thread shares the rows out by
key, in order, and the encoding threads take it from there.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from uniframe_interface.arrays import KeyPath, Leaves, path_text

from ..common import ThreadPool, UniframeError, WriteError, thread_count
from ..files import Spool
from ..storages import DictColumn, concatenate, row_count

PAUSE_SECONDS = 0.001
_CHUNK_BYTES = 256 << 10
_CHUNK_ROWS = 512
_BACKLOG_BYTES = 64 << 20


class Workers:
    """The background threads of one writer, and the bound on the rows that wait for them."""

    def __init__(self) -> None:
        self.dispatcher = ThreadPool("uniframe-dispatch", daemon=False)
        self.encoders = ThreadPool("uniframe-encode", daemon=False)
        # More threads than cores, so that three cameras on two cores all keep moving.
        self.most_encoders = 2 * thread_count() + 2
        self.sent_bytes = 0  # Counted by the caller after the fact, so an interrupt can only make it too small.
        self.dispatched_bytes = 0
        self.changed = threading.Condition()  # Only for the background threads; it guards what follows.
        self.scheduled_bytes = 0
        self.running_strands = 0

    def wait_for_room(self) -> None:
        while self.sent_bytes - self.dispatched_bytes + self.scheduled_bytes > _BACKLOG_BYTES:
            time.sleep(PAUSE_SECONDS)

    def close(self) -> None:
        self.dispatcher.retire()
        self.encoders.retire()


class _Strand:
    """Tasks that run in order, on whichever thread is free."""

    def __init__(self) -> None:
        self.tasks: deque[tuple[KeyPath, Callable[[], None], int]] = deque()
        self.is_running = False


class Draft:
    """The rows of one episode. `length` is counted from them, unless it is given because keys come encoded."""

    def __init__(self, columns: DictColumn, workers: Workers, length: int | None = None) -> None:
        self._columns = columns
        self._workers = workers
        self._root = columns.folder.access.root
        self._spool = Spool(self._root)
        self._encoder = columns.episode_encoder(self._spool)
        shared = _Strand()
        self._strands = {path: _Strand() if part.is_costly else shared for path, part in columns.parts.items()}
        self._unsent: deque[Leaves] = deque()
        self._unsent_bytes = 0
        self._given_length = length
        self._counted_length = 0
        self._is_dropped = False
        self._is_finished = False
        self.error: UniframeError | None = None

    @property
    def length(self) -> int:
        """The number of steps, once `wait` has returned."""
        return self._counted_length if self._given_length is None else self._given_length

    def add(self, leaves: Leaves) -> None:
        """Takes prepared rows, which no one else changes."""
        self._workers.wait_for_room()
        self._unsent.append(leaves)
        self._unsent_bytes += sum(map(_size, leaves.values()))
        if self._unsent_bytes >= _CHUNK_BYTES or len(self._unsent) >= _CHUNK_ROWS:
            self._send()

    def add_pieces(self, path: KeyPath, pieces: Iterable[Any]) -> None:
        """Takes the whole episode of one key, encoded already."""
        self._workers.dispatcher.submit(partial(self._schedule, path, partial(self._spool.extend, path, pieces), 0))

    def finish(self) -> None:
        """Has the encoders give up what they hold. No more rows may be added. Doing so twice is harmless."""
        self._send()
        self._workers.dispatcher.submit(self._finish_encoders)

    def drop(self) -> None:
        self._is_dropped = True
        self._spool.close()

    def _send(self) -> None:
        """An interrupt loses no row: the dispatcher empties the queue that it is given, however often that is."""
        size = self._unsent_bytes
        self._workers.dispatcher.submit(partial(self._share_out, self._unsent, size))
        self._unsent = deque()
        self._unsent_bytes = 0
        self._workers.sent_bytes += size

    # The methods below run in the background.

    def _share_out(self, queue: deque[Leaves], size: int) -> None:
        try:
            rows = [queue.popleft() for _ in range(len(queue))]
            if rows and not self._is_dropped:
                leaves = concatenate(rows)
                self._counted_length += row_count(leaves)
                for path, share in self._columns.split_prepared(leaves).items():
                    self._schedule(path, partial(self._encoder.add, path, share), sum(map(_size, share.values())))
        except BaseException as error:
            self.error = self.error or as_write_error(error, self._root)
        self._workers.dispatched_bytes += size

    def _finish_encoders(self) -> None:
        if self._is_finished:
            return
        for path in self._strands:
            self._schedule(path, partial(self._encoder.finish, path), 0)
        with self._workers.changed:
            self._is_finished = True
            self._workers.changed.notify_all()

    def _schedule(self, path: KeyPath, task: Callable[[], None], size: int) -> None:
        strand = self._strands[path]
        workers = self._workers
        with workers.changed:
            strand.tasks.append((path, task, size))
            workers.scheduled_bytes += size
            if strand.is_running:
                return
            strand.is_running = True
            workers.running_strands += 1
            threads = min(workers.running_strands, workers.most_encoders)
        workers.encoders.submit(partial(self._run, strand), threads)

    def _run(self, strand: _Strand) -> None:
        workers = self._workers
        size = 0
        while True:
            with workers.changed:
                workers.scheduled_bytes -= size
                if not strand.tasks:
                    strand.is_running = False
                    workers.running_strands -= 1
                    workers.changed.notify_all()
                    return
                path, task, size = strand.tasks.popleft()
            try:
                if not (self._is_dropped or self.error):
                    task()
            except BaseException as error:
                self.error = self.error or as_write_error(error, self._root, path)

    def wait(self) -> None:
        """Waits until the episode has been finished and encoded."""
        with self._workers.changed:
            while not self._is_finished or any(strand.is_running for strand in self._strands.values()):
                self._workers.changed.wait()

    def pieces(self, path: KeyPath) -> Iterator[Any]:
        return self._spool.items(path)


def _size(values: Any) -> int:
    """Text, objects and ragged rows have been turned into bytes, or are counted as small."""
    return (
        sum(len(item) if type(item) is bytes else 256 for item in values.flat)
        if values.dtype.hasobject
        else values.nbytes
    )


def as_write_error(error: BaseException, root: object, path: KeyPath = ()) -> UniframeError:
    if not isinstance(error, UniframeError):
        cause = error
        error = WriteError(f"{type(error).__name__}: {error}", root)
        error.__cause__ = cause
    error.key = error.key or path_text(path)
    return error
