"""Commits finished episodes in the background, in order. Those that are ready together share one sync."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .._errors import UniframeError
from ._draft import Draft, as_write_error
from ._store import Store

_MAX_WAITING = 32


class Committer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "uniframe-commit")  # Python lets it finish before the process exits.
        self._waiting: deque[tuple[Draft, Any, Future[None]]] = deque()
        self._room = threading.Semaphore(_MAX_WAITING)
        self._first_failure: UniframeError | None = None
        self.allows_gaps = True  # Whether episodes are still committed after one has failed.

    def submit(self, draft: Draft, metadata: Any) -> "Future[None]":
        done: Future[None] = Future()
        self._room.acquire()
        self._waiting.append((draft, metadata, done))
        self._thread.submit(self._commit_waiting)
        return done

    def change(self, **changes: Any) -> None:
        """Changes the manifest, once the episodes before it are committed."""
        self._thread.submit(self._store.commit, **changes).result()

    def _commit_waiting(self) -> None:
        taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
        for draft, _, _ in taken:
            draft.wait()
            draft.error = draft.error or (None if self.allows_gaps else self._first_failure)
            self._first_failure = self._first_failure or draft.error
        failure = None
        try:
            if sound := [(draft, metadata) for draft, metadata, _ in taken if draft.error is None]:
                self._store.commit(sound)
        except BaseException as error:
            failure = as_write_error(error, self._store.root)
            self._first_failure = self._first_failure or failure
        for draft, _, done in taken:
            draft.drop()
            self._room.release()
            if fault := draft.error or failure:
                done.set_exception(fault)
            else:
                done.set_result(None)

    def close(self) -> None:
        self._thread.shutdown()
