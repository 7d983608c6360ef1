"""Holds encoded rows until they are committed, on disk once there are many."""

import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ._folder import writing

_MEMORY_BYTES = 4 << 20


class Spool:
    """Named queues in one file. It has no name, so a crash leaves nothing, and only this process's pickles are read."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, "w+b", 0, prefix=".", dir=str(directory))  # noqa: SIM115
        self._offsets: dict[Hashable, array[int]] = {}
        self._size = 0
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self._file.close)
        self.close.atexit = False  # An exit handler may still close a writer.

    def extend(self, queue: Hashable, items: Iterable[Any]) -> None:
        for item in items:
            data = memoryview(pickle.dumps(item, 5))
            with self._lock, writing(self._directory):
                start = self._size
                self._file.seek(start)
                while data:  # An unbuffered write may stop short.
                    data = data[self._file.write(data) :]
                self._size = self._file.tell()
                self._offsets.setdefault(queue, array("q")).extend((start, self._size))

    def items(self, queue: Hashable) -> Iterator[Any]:
        offsets = self._offsets.get(queue, array("q"))
        for start, stop in zip(offsets[::2], offsets[1::2], strict=True):
            with self._lock:
                self._file.seek(start)
                data = self._file.read(stop - start)
            yield pickle.loads(data)
