"""Commits finished episodes in the background, in order. Those that are ready together share one sync."""

import threading
import time
from collections import deque
from typing import Any

from ..common import Latch, ThreadPool, UniframeError, uninterrupted
from ._channels import ChannelDrafts
from ._draft import PAUSE_SECONDS, Draft, as_write_error
from ._store import Store

_MAX_WAITING = 32


class Commit:
    """An episode that has been ended, and what became of it. `waiter` is the thread that waits to hear that."""

    def __init__(self, draft: Draft | ChannelDrafts, metadata: Any, is_awaited: bool) -> None:
        self.draft = draft
        self.metadata = metadata
        self.waiter = threading.get_ident() if is_awaited else None
        self.error: UniframeError | None = None
        self.done = Latch()


class Committer:
    """The thread that writes to a dataset's files. Python lets it finish before the process exits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPool("uniframe-commit", daemon=False)
        self._waiting: deque[Commit] = deque()
        self._first_failure: UniframeError | None = None
        self.failed: list[Commit] = []  # The writer removes those that it has reported.
        self.allows_gaps = True  # Whether episodes are still committed after one has failed.

    def wait_for_room(self) -> None:
        while len(self._waiting) >= _MAX_WAITING:
            time.sleep(PAUSE_SECONDS)

    def submit(self, commit: Commit) -> None:
        """Queues an episode. Doing so twice is harmless."""
        commit.draft.finish()
        self._waiting.append(commit)
        self._thread.submit(self._commit_waiting)

    def wait(self) -> None:
        """Waits for the episodes that have been submitted."""
        waiting = self._waiting.copy()
        if waiting:
            self._thread.submit(self._commit_waiting)  # In case `submit` was cut short.
            for commit in waiting:
                commit.done.wait()

    def change(self, **changes: Any) -> None:
        """Changes the manifest, once the episodes before it are committed. No other thread may submit meanwhile."""
        self.wait()
        uninterrupted(lambda: self._store.commit(**changes))

    def _commit_waiting(self) -> None:
        taken = self._waiting.copy()
        commits = [commit for commit in dict.fromkeys(taken) if not commit.done.is_set]
        for commit in commits:
            commit.draft.wait()
            commit.error = commit.draft.error or (None if self.allows_gaps else self._first_failure)
            self._first_failure = self._first_failure or commit.error
        self._write([commit for commit in commits if commit.error is None])
        for commit in commits:
            commit.draft.drop()
            if commit.error is not None:
                self.failed.append(commit)
            commit.done.set()
        for _ in taken:
            self._waiting.popleft()

    def _write(self, commits: list[Commit]) -> None:
        if not commits:
            return
        try:
            self._store.commit([(commit.draft, commit.metadata) for commit in commits])
        except BaseException as error:
            failure = as_write_error(error, self._store.root)
            self._first_failure = self._first_failure or failure
            for commit in commits:
                commit.error = failure

    def close(self) -> None:
        self.wait()
        self._thread.retire()
