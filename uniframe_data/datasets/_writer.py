"""The DatasetWriter."""

import math
import os
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Literal, Self

import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface._trees import KeyPath, Leaves, Tree, describe_key
from uniframe_interface.backends._lookup import to_host

from .._errors import UniframeError
from ..batches._combined import common_space
from ..files._source import PathLike, absolute
from ..storages._first_row import space_of_first
from ..storages._kept import KeptStorage, chunks
from ..storages._kept_dict import KeptDict
from ..storages._persist import plain_options
from ..storages._spec import Choices, StorageSpec, as_specs, assign, chosen_nodes
from ._committer import Committer
from ._draft import Draft, Workers
from ._metadata import check_metadata
from ._store import Store

_RESERVED_METADATA = ("format", "version", "fps")


class DatasetWriter:
    """Records episodes into the directory `path`, in the native format. `open_dataset` reads it, at any time.

    `storage` gives a name or a `Class.spec(...)` for each path; other keys are tensors. Without `space`, the first row
    sets it. `mode="append"` adds to a dataset, which keeps its storages. `metadata` is for the dataset as a whole.
    Leaving a `with` block commits the open episodes; leaving it by an exception discards them.
    """

    def __init__(
        self,
        path: PathLike,
        fps: float | None = None,
        space: Space | None = None,
        storage: Choices = None,
        *,
        mode: Literal["create", "append"] = "create",
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in ("create", "append"):
            raise ValueError(f"the mode is 'create' or 'append', got {mode!r}")
        if fps is not None and not 0 < fps < math.inf:
            raise ValueError(f"fps must be a positive rate, got {fps}")
        if space is not None and not isinstance(space, DictSpace):
            raise TypeError(f"the space of a dataset is a DictSpace, got {space!r:.60}")
        if taken := [name for name in _RESERVED_METADATA if name in (metadata or {})]:
            raise ValueError(f"the dataset's own {taken} would hide that metadata; give it another name")
        fps = fps if fps is None or type(fps) is int else float(fps)
        self._choices, plain = as_specs(storage), check_metadata(metadata)
        self._store = Store(absolute(path), mode == "append", fps)
        try:
            self._match_existing(fps, space)
            self._store.commit(metadata=self._store.manifest["metadata"] | plain)
        except BaseException:
            self._store.close()
            raise
        self._workers, self._committer = Workers(), Committer(self._store)
        self._open: dict[Hashable, Draft] = {}
        self._unconfirmed: deque[Future[None]] = deque()
        self._lock = threading.RLock()
        self._process: int | None = os.getpid()

    def _match_existing(self, fps: float | None, space: Space | None) -> None:
        store = self._store
        if fps is not None and fps != store.manifest["fps"]:
            if store.columns is not None:
                raise ValueError(f"{store.root} has fps={store.manifest['fps']}, not {fps}")
            store.manifest["fps"] = fps
        if store.columns is None:
            store.columns = None if space is None else store.make_columns(space, self._choices)
            return
        if space is not None:
            common_space([store.columns.space, space])
        named = chosen_nodes(store.columns.space._leaves, self._choices)
        for path, spec in assign(store.columns.space, self._choices).items():
            if any(path[: len(node)] == node for node in named):
                _match_storage(store.columns._kept.get(path), spec, path)

    @property
    def space(self) -> Space | None:
        """The space of a row, once it is known."""
        return None if self._store.columns is None else self._store.columns.space

    def add(self, row: Tree, stream: Hashable = 0) -> None:
        """Adds one step to the open episode of `stream`. The row is copied, or else refused whole.

        Cameras are encoded in the background. If they fall far behind, this waits: no frame is ever dropped.
        """
        with self._lock:
            self._check_usable()
            columns = self._columns_for(row, 0)
            leaves = {path: to_host(value)[None].copy() for path, value in columns.space._coerce(row, ()).items()}
            prepared, self._store.columns = columns._prepare(leaves), columns
            if (draft := self._open.get(stream)) is None:
                draft = self._open[stream] = Draft(columns, self._workers)
            if draft.error is not None:
                raise _lost(draft.error, "this episode is lost; call discard_episode() and go on")
            draft.add(prepared)

    def end_episode(
        self, metadata: Mapping[str, Any] | None = None, stream: Hashable = 0, *, wait: bool = True
    ) -> None:
        """Commits the open episode of `stream`. Once this returns, no crash loses it.

        With `wait=False` it returns at once and the commit follows; if that fails, a later call raises.
        """
        plain = check_metadata(metadata)
        with self._lock:
            self._check_open()
            if stream not in self._open:
                raise ValueError(f"stream {stream!r} has no steps to make an episode of")
            done = self._submit(self._open.pop(stream), plain)
        self._confirm(done, wait)

    def discard_episode(self, stream: Hashable = 0) -> None:
        """Drops the open episode of `stream`, if there is one."""
        with self._lock:
            self._check_open()
            if (draft := self._open.pop(stream, None)) is not None:
                draft.drop()

    def add_episode(self, rows: Tree, metadata: Mapping[str, Any] | None = None, *, wait: bool = True) -> None:
        """Commits a whole episode, whose rows are stacked on axis 0."""
        with self._lock:
            self._check_usable()
            columns = self._columns_for(rows, 1)
            leaves = {path: to_host(value) for path, value in columns.space._coerce(rows, None).items()}
            if not (length := len(next(iter(leaves.values())))):
                raise ValueError("an episode needs at least one step")
            copies = ({path: np.array(value) for path, value in chunk.items()} for chunk in chunks(leaves))
            done = self._write_episode(columns, copies, {}, check_metadata(metadata), length)
        self._confirm(done, wait)

    def flush(self) -> None:
        """Waits for the episodes that were ended with `wait=False`."""
        while self._unconfirmed:
            self._unconfirmed[0].exception()
            self._raise_earlier_failure()

    def close(self) -> None:
        """Commits the open episodes, and lets another writer open the dataset."""
        self._close(commit=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._close(commit=kind is None)

    def _columns_for(self, rows: Tree, axes: int) -> KeptDict:
        if self._store.columns is not None:
            return self._store.columns
        return self._store.make_columns(space_of_first(rows, axes, self._choices), self._choices)

    def _write_episode(
        self,
        columns: KeptDict,
        rows: Iterable[Leaves],
        encoded: Mapping[KeyPath, Iterable[Any]],
        metadata: Any,
        length: int,
    ) -> "Future[None]":
        """`rows` are chunks that no one else changes; they lack the keys that come as `encoded` pieces."""
        draft = Draft(columns, self._workers)
        try:
            for path, pieces in encoded.items():
                draft.add_pieces(path, pieces)
            for leaves in rows:
                if leaves:
                    draft.add(columns._prepare(leaves))
            draft.length = length
        except BaseException:
            draft.drop()
            raise
        self._store.columns = columns
        return self._submit(draft, metadata)

    def _submit(self, draft: Draft, metadata: Any) -> "Future[None]":
        draft.finish()
        return self._committer.submit(draft, metadata)

    def _confirm(self, done: "Future[None]", wait: bool) -> None:
        if not wait:
            self._unconfirmed.append(done)
        elif isinstance(error := done.exception(), UniframeError):
            raise _lost(error, "this episode was not saved")
        self._raise_earlier_failure()

    def _raise_earlier_failure(self) -> None:
        with self._lock:
            while self._unconfirmed and self._unconfirmed[0].done():
                if isinstance(error := self._unconfirmed.popleft().exception(), UniframeError):
                    raise _lost(error, "an episode that was ended with wait=False was not saved")

    def _check_open(self) -> None:
        if self._process != os.getpid():
            raise ValueError(
                "the writer is closed" if self._process is None else "a writer cannot be used after a fork"
            )

    def _check_usable(self) -> None:
        self._check_open()
        if self._unconfirmed:
            self._raise_earlier_failure()

    def _close(self, commit: bool) -> None:
        with self._lock:
            if self._process != os.getpid():
                return
            self._process = None
            try:
                while self._open:
                    draft = self._open.pop(next(iter(self._open)))
                    if commit:
                        self._unconfirmed.append(self._submit(draft, {}))
                    else:
                        draft.drop()
            finally:
                self._committer.close()
                self._workers.pool.shutdown()
                self._store.close()
            self._raise_earlier_failure()


def _lost(error: UniframeError, outcome: str) -> UniframeError:
    told = type(error)(f"{error.cause}; {outcome}", error.path, error.key)
    told.__cause__ = error.__cause__
    if isinstance(told, OSError):
        told.errno = getattr(error, "errno", None)
    return told


def _match_storage(existing: KeptStorage | None, spec: StorageSpec, path: KeyPath) -> None:
    """A dataset keeps its storages, so a choice must repeat them. Only the device may differ."""
    given = plain_options(spec.options)
    hwaccel = given.pop("hwaccel", None)
    stored = {} if existing is None else existing._describe()
    name, options = stored.get("storage"), stored.get("options", {})
    if name == "custom":
        name, options = options["name"], options["options"]
    if existing is None or name != spec.name or any(options.get(k) != v for k, v in given.items() if v is not None):
        raise ValueError(f"{describe_key(path)} is stored as {name} {options}, which appending cannot change")
    if hwaccel is not None:
        existing._use_hardware(hwaccel)
