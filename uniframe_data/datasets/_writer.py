"""The DatasetWriter."""

import math
import os
import threading
import time
import warnings
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import KeyPath, Leaves, Tree, as_dict, describe_key, tree_leaves
from uniframe_interface.backends import to_host

from ..batches import common_space
from ..common import Lock, UniframeError, completely, locked, uninterrupted
from ..files import PathLike, absolute
from ..storages import (
    Choices,
    Column,
    DictColumn,
    StorageSpec,
    as_specs,
    assign,
    chosen_nodes,
    chunks,
    plain_options,
    space_of_first,
)
from ._channels import ChannelDrafts, choices_for
from ._committer import Commit, Committer
from ._draft import Draft, Workers
from ._metadata import check_metadata, from_plain, to_plain
from ._store import Store

_RESERVED_METADATA = ("format", "version", "fps")
_ARGUMENTS = ("path", "fps", "storage", "mode", "metadata")


class DatasetWriter:
    """Records episodes into the directory `path`, in the native format. `open_dataset` reads it, at any time.

    Leaving a `with` block commits the open episodes, and leaving it by an exception discards them. A call that Ctrl-C
    interrupts has either taken effect or changed nothing, and the writer can be used further.

    Args:
        path: A new or empty directory, or with `mode="append"` an existing dataset.
        fps: The number of steps in a second, if there is a fixed rate.
        space: The space of one row. Without it, the first row sets the space.
        storage: For each key, the name of a storage or a `Class.spec(...)`. Other keys are stored as tensors.
        mode: "create", or "append" to add to a dataset, which keeps its storages.
        metadata: Plain data about the dataset as a whole.

    Raises:
        FileExistsError: If the directory holds other files.
        WriteError: If it cannot be written, or another writer holds it.
        ValueError: From `add`, if a row does not fit the space. The row is then refused whole.

    Examples:
        >>> with ud.DatasetWriter("recording", fps=30, storage={"camera": "video"}) as writer:
        ...     for step in range(5):
        ...         writer.add({"camera": np.zeros((48, 64, 3), np.uint8), "action": [0.0, 1.0]})
        ...     writer.end_episode({"success": True})
        >>> len(ud.open_dataset("recording"))
        5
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
        taken = [name for name in _RESERVED_METADATA if name in (metadata or {})]
        if taken:
            raise ValueError(f"the dataset's own {taken} would hide that metadata; give it another name")
        fps = fps if fps is None or type(fps) is int else float(fps)
        plain = check_metadata(metadata)
        root = absolute(path)
        self._choices = as_specs(storage)
        self._workers = Workers()
        self._open: dict[Hashable, Draft | ChannelDrafts] = {}
        self._used_choices: set[Any] = set()
        self._lock = Lock()
        self._process: int | None = None  # The process in which the writer is open.
        try:
            uninterrupted(lambda: self._open_dataset(root, mode == "append", fps, space, plain))
        except BaseException:
            self._close(commit=False)
            raise

    def _open_dataset(self, root: Path, append: bool, fps: float | None, space: Space | None, metadata: Any) -> None:
        self._store = Store(root, append, fps)
        self._committer = Committer(self._store)
        self._had_channels = bool(self._store.channels)
        self._process = os.getpid()
        self._match_existing(fps, space)
        self._store.commit(metadata=to_plain(from_plain(self._store.manifest["metadata"]) | from_plain(metadata)))

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may have its own use for any attribute.
        if type(self) is DatasetWriter and not name.startswith("_") and not hasattr(DatasetWriter, name):
            if name in _ARGUMENTS:
                raise AttributeError(f"setting {name} would have no effect; pass {name}= to DatasetWriter")
            warnings.warn(f"a DatasetWriter does not record its attribute {name!r}; pass it as metadata", stacklevel=2)
        super().__setattr__(name, value)

    def _match_existing(self, fps: float | None, space: Space | None) -> None:
        store = self._store
        if fps is not None and fps != store.manifest["fps"]:
            if store.columns is not None:
                raise ValueError(f"{store.root} has fps={store.manifest['fps']}, not {fps}")
            store.manifest["fps"] = fps
        if store.channels and space is not None:
            raise ValueError(f"{store.root} has channels, each of which has its own space")
        if store.columns is None:
            store.columns = None if space is None else store.make_columns(space, self._choices)
            return
        if space is not None:
            needed = [
                path for path in store.columns.space.leaves if path in space.leaves or path not in store.annotations
            ]
            common_space([store.columns.space.with_only(needed), space])
        named = chosen_nodes(store.columns.space.leaves, self._choices)
        for path, spec in assign(store.columns.space, self._choices).items():
            if any(path[: len(node)] == node for node in named):
                _match_storage(store.columns.parts.get(path), spec, path)

    @property
    def space(self) -> Space | None:
        """The space of a row, once it is known."""
        return None if self._store.columns is None else self._store.columns.space

    def add(self, row: Tree, stream: Hashable = 0, *, channel: str | None = None, time_ns: int | None = None) -> None:
        """Adds one step to the open episode of `stream`. The row is copied, or else refused whole.

        Cameras are encoded in the background. If they fall far behind, this waits: no frame is ever dropped.

        Sensors with their own rates each add to a `channel`, from any thread. `time_ns` is when the row was measured,
        by default now. All rows of a dataset have a channel, or none has.
        """
        if channel is not None:
            self._add_to_channel(row, stream, channel, time.time_ns() if time_ns is None else time_ns)
        elif time_ns is not None:
            raise TypeError("time_ns= is for a row of a channel; pass channel= too")
        else:
            self._add_step(row, stream)

    @locked
    def _add_step(self, row: Tree, stream: Hashable) -> None:
        self._check_usable()
        columns = self._columns_for(row, 0)
        prepared = _prepared_row(columns, self._annotated(row, 0))
        draft = self._usable_draft(stream)
        if draft is None:
            self._begin_episode(stream, columns, prepared)
        else:
            draft.add(prepared)

    def _usable_draft(self, stream: Hashable) -> Any:
        draft = self._open.get(stream)
        if draft is not None and draft.error is not None:
            raise _lost(draft.error, "this episode is lost; call discard_episode() and go on")
        return draft

    @locked
    def _add_to_channel(self, row: Tree, stream: Hashable, channel: str, time_ns: int) -> None:
        self._check_usable()
        if self._store.columns is not None:
            raise ValueError(f"{self._store.root} has rows without a channel, or a space=, and so takes no channel")
        if not isinstance(channel, str) or channel in ("", "timestamp"):
            raise ValueError(f"a channel's name is a text other than 'timestamp', got {channel!r}")
        if not isinstance(row, Mapping) or "time_ns" in row or not isinstance(time_ns, int | np.integer):
            raise TypeError(f"a channel's row is a dict, and its time an integer in time_ns=; got {time_ns!r}")
        timed = {**row, "time_ns": np.int64(time_ns)}
        table = self._store.channels.get(channel)
        if table is None:
            table = self._store.channels.new_table(channel)
            chosen = choices_for(channel, row, self._choices)
            self._used_choices |= {pattern for pattern, _ in chosen.values()}
            choices = {path: spec for path, (_, spec) in chosen.items()}
            table.columns = table.make_columns(space_of_first(timed, 0, choices), choices, self._store.manifest["fps"])
        columns = cast(DictColumn, table.columns)
        prepared = _prepared_row(columns, timed)
        episode = self._usable_draft(stream) or ChannelDrafts()
        if channel in episode.drafts:
            episode.drafts[channel].add(prepared)
            return
        draft = Draft(columns, self._workers)
        draft.add(prepared)

        def keep() -> None:
            self._store.channels[channel] = table
            episode.drafts[channel] = draft
            self._open[stream] = episode

        completely(keep)

    def _begin_episode(self, stream: Hashable, columns: DictColumn, first_row: Leaves) -> None:
        draft = Draft(columns, self._workers)
        draft.add(first_row)

        def keep() -> None:
            self._store.columns = columns
            self._open[stream] = draft

        completely(keep)

    def end_episode(
        self, metadata: Mapping[str, Any] | None = None, stream: Hashable = 0, *, wait: bool = True
    ) -> None:
        """Commits the open episode of `stream`. Once this returns, no crash loses it.

        With `wait=False` it returns at once and the commit follows; if that fails, a later call raises.
        """
        commit = self._end_episode(stream, check_metadata(metadata), wait)
        self._confirm(commit, wait)

    @locked
    def _end_episode(self, stream: Hashable, metadata: Any, wait: bool) -> Commit:
        self._check_open()
        if stream not in self._open:
            raise ValueError(f"stream {stream!r} has no steps to make an episode of")
        commit = Commit(self._open[stream], metadata, wait)
        self._committer.wait_for_room()

        def hand_over() -> None:
            self._open.pop(stream, None)
            self._committer.submit(commit)

        completely(hand_over)
        return commit

    @locked
    def discard_episode(self, stream: Hashable = 0) -> None:
        """Drops the open episode of `stream`, if there is one."""
        self._check_open()
        draft = self._open.pop(stream, None)
        if draft is not None:
            draft.drop()

    def add_episode(self, rows: Tree, metadata: Mapping[str, Any] | None = None, *, wait: bool = True) -> None:
        """Commits a whole episode, whose rows are stacked on axis 0."""
        commit = self._add_episode(rows, check_metadata(metadata), wait)
        self._confirm(commit, wait)

    @locked
    def _add_episode(self, rows: Tree, metadata: Any, wait: bool) -> Commit:
        self._check_usable()
        columns = self._columns_for(rows, 1)
        leaves = {path: to_host(value) for path, value in columns.space.coerce(self._annotated(rows, 1), None).items()}
        length = len(next(iter(leaves.values())))
        if not length:
            raise ValueError("an episode needs at least one step")
        copies = ({path: np.array(value) for path, value in chunk.items()} for chunk in chunks(leaves))
        return self._write_episode(columns, copies, {}, metadata, length, wait)

    def flush(self) -> None:
        """Waits for the episodes that were ended with `wait=False`."""
        if self._process == os.getpid():
            self._committer.wait()
        self._raise_earlier_failure()

    def close(self) -> None:
        """Commits the open episodes, and lets another writer open the dataset."""
        if self._close(commit=True):
            self._raise_earlier_failure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            was_open = self._close(commit=kind is None)
        except KeyboardInterrupt:
            self._close(commit=kind is None)
            self._warn_of_failures()
            raise
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._warn_of_failures()
        elif was_open:
            self._raise_earlier_failure()

    def _annotated(self, rows: Tree, axes: int) -> Tree:
        """`rows` with empty text for the annotations that they lack."""
        for path in self._store.annotations:
            leaves = tree_leaves(rows)
            rows = _with_default(rows, path, np.full(np.shape(leaves[0])[:axes] if leaves else (), "", object))
        return rows

    def _columns_for(self, rows: Tree, axes: int) -> DictColumn:
        if self._store.columns is not None:
            return self._store.columns
        if self._store.channels:
            raise ValueError(f"{self._store.root} has channels, so each row needs one; use add(row, channel=...)")
        return self._store.make_columns(space_of_first(rows, axes, self._choices), self._choices)

    def _write_episode(
        self,
        columns: DictColumn,
        rows: Iterable[Leaves],
        encoded: Mapping[KeyPath, Iterable[Any]],
        metadata: Any,
        length: int,
        wait: bool = False,
    ) -> Commit:
        """`rows` are chunks that no one else changes; they lack the keys that come as `encoded` pieces."""
        draft = Draft(columns, self._workers, length)
        try:
            for path, pieces in encoded.items():
                draft.add_pieces(path, pieces)
            for leaves in rows:
                if leaves:
                    draft.add(columns.prepare(leaves))
            self._committer.wait_for_room()
        except BaseException:
            draft.drop()
            raise
        commit = Commit(draft, metadata, wait)

        def hand_over() -> None:
            self._store.columns = columns
            self._committer.submit(commit)

        completely(hand_over)
        return commit

    def _confirm(self, commit: Commit, wait: bool) -> None:
        if wait:
            commit.done.wait()
            self._raise_failure_of(commit, "this episode was not saved")
        self._raise_earlier_failure()

    @locked
    def _raise_failure_of(self, commit: Commit, outcome: str) -> None:
        if commit.error is None:
            return
        if commit in self._committer.failed:
            self._committer.failed.remove(commit)
        raise _lost(commit.error, outcome)

    @locked
    def _raise_earlier_failure(self) -> None:
        for commit in self._committer.failed:
            if commit.waiter is None:
                self._raise_failure_of(commit, "an episode that was ended with wait=False was not saved")
            elif commit.waiter == threading.get_ident() or self._process is None:
                self._raise_failure_of(commit, "an episode whose end was interrupted was not saved")

    def _warn_of_failures(self) -> None:
        """For when an error would take the place of a KeyboardInterrupt."""
        for commit in self._committer.failed:
            warnings.warn(f"{commit.error}; an episode was not saved", RuntimeWarning, stacklevel=3)

    def _check_open(self) -> None:
        if self._process != os.getpid():
            raise ValueError(
                "the writer is closed" if self._process is None else "a writer cannot be used after a fork"
            )

    def _check_usable(self) -> None:
        self._check_open()
        if self._committer.failed:
            self._raise_earlier_failure()

    @locked
    def _close(self, commit: bool) -> bool:
        """Returns whether the writer was open."""
        if self._process != os.getpid():
            return False
        uninterrupted(lambda: self._shut_down(commit))
        unused = [pattern for pattern in self._choices if pattern not in self._used_choices]
        if commit and unused and self._store.channels and not self._had_channels:
            warnings.warn(f"no channel had a key for the storage of {unused}", stacklevel=4)
        return True

    def _shut_down(self, commit: bool) -> None:
        self._process = None
        try:
            for draft in self._open.values():
                if commit:
                    self._committer.submit(Commit(draft, {}, is_awaited=False))
                else:
                    draft.drop()
            self._open.clear()
            self._committer.close()
            self._workers.close()
        finally:
            self._store.close()


def _prepared_row(columns: DictColumn, row: Tree) -> Leaves:
    return columns.prepare({path: to_host(value)[None].copy() for path, value in columns.space.coerce(row, ()).items()})


def _with_default(tree: Tree, path: KeyPath, value: Any) -> Tree:
    if not isinstance(tree, Mapping):
        return tree
    children = as_dict(tree)
    if len(path) == 1:
        return {path[0]: value} | children
    return children | {path[0]: _with_default(children.get(path[0], {}), path[1:], value)}


def _lost(error: UniframeError, outcome: str) -> UniframeError:
    told = type(error)(f"{error.cause}; {outcome}", error.path, error.key)
    told.__cause__ = error.__cause__
    if isinstance(told, OSError):
        told.errno = getattr(error, "errno", None)
    return told


def _match_storage(existing: Column | None, spec: StorageSpec, path: KeyPath) -> None:
    """A dataset keeps its storages, so a choice must repeat them. Only the device may differ."""
    given = plain_options(spec.options)
    hwaccel = given.pop("hwaccel", None)
    stored = {} if existing is None else existing.describe()
    name = stored.get("storage")
    options = stored.get("options", {})
    if name == "custom":
        name = options["name"]
        options = options["options"]
    if existing is None or name != spec.name or any(options.get(k) != v for k, v in given.items() if v is not None):
        raise ValueError(f"{describe_key(path)} is stored as {name} {options}, which appending cannot change")
    if hwaccel is not None:
        existing.use_hardware(hwaccel)
