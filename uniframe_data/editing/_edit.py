"""`edit_dataset`."""

import functools
import json
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

from uniframe_interface import TextSpace
from uniframe_interface.arrays import KeyPath, Pattern, describe_key

from ..batches import Batch, from_arrays
from ..common import uninterrupted
from ..convert import TASK
from ..datasets import BUILT_IN_METADATA, EDITS_LOG, MANIFEST, from_plain, revision_name, to_plain
from ..files import PathLike, crc32, writing
from ..storages import Choice
from ._episodes import EpisodeChanges
from ._held import Held
from ._keys import KeyChanges, as_path
from ._tasks import TaskList


def edit_dataset(path: PathLike) -> "DatasetEdit":
    """Begins an edit of a native dataset. Use it in a `with` block, which commits all the changes, or none on an error.

    An edit writes only what is new. Readers that are open keep what they opened, and the dataset as it was opens with
    `revision=` until it is compacted. No DatasetWriter can have it open meanwhile.

    Args:
        path: The directory of a dataset in uniframe's own format. `convert_dataset` with `link` makes one cheaply.

    Returns:
        A `DatasetEdit`, whose methods make the changes.

    Raises:
        WriteError: If a writer or another edit holds the dataset.
        UnknownFormatError: If the dataset is in another format.

    Examples:
        >>> reports = ud.convert_dataset("demo", "mine", link=True)
        >>> with ud.edit_dataset("mine") as edit:
        ...     edit.drop_episodes([3, 7])
        >>> len(ud.open_dataset("mine").episodes), len(ud.open_dataset("mine", revision=0).episodes)
        (58, 60)
    """
    return DatasetEdit(path)


class DatasetEdit:
    """The changes of one edit, which `edit_dataset` begins.

    Episodes and steps have the numbers that they had at the start of the edit, and negative numbers count from the end.
    Keys go by their names after the changes so far. `revision` is the revision that the edit began from.

    Raises:
        IndexError: If an episode is not there.
        KeyError: If a key is not there.
        ValueError: If a change makes no sense, such as a new key with too few rows.

    Examples:
        >>> reports = ud.convert_dataset("demo", "mine", episodes=[0, 1], link=True)
        >>> with ud.edit_dataset("mine") as edit:
        ...     edit.trim(0, start=5)
        ...     edit.split(1, at=10)
        >>> ud.open_dataset("mine").episodes.lengths.tolist()
        [25, 10, 20]
    """

    def __init__(self, _path: PathLike) -> None:
        self._held = Held(_path)
        self._is_open = True
        self.revision: int = self._held.state["revision"]
        self._episodes = EpisodeChanges(self._held.edits, self._held.layout)
        self._keys = KeyChanges(self._held)
        self._folders_at_start = {path: part["folder"] for path, part in self._keys.parts.items()}
        self._spans: dict[str, list[tuple[int, int, Any]]] = {}
        self._metadata: dict[str, Any] = {}
        self._counts = Counter[str]()

    def _check_open(self) -> None:
        if not self._is_open:
            raise ValueError("the edit has ended; begin another with edit_dataset")

    def drop_episodes(self, episodes: Iterable[int]) -> None:
        """Leaves out these episodes. The later ones move up."""
        self._check_open()
        self._episodes.drop(episodes)
        self._counts["drop"] += 1

    def trim(self, episode: int, start: int | None = None, stop: int | None = None) -> None:
        """Keeps only the steps from `start` up to `stop`. Of several trims, what all of them keep is kept."""
        self._check_open()
        episode = self._episodes.number(episode)
        self._episodes.trim(episode, self._episodes.steps(episode, start, stop))
        self._counts["trim"] += 1

    def split(self, episode: int, at: int) -> None:
        """Begins a new episode at the step `at`. Both parts have the episode's metadata."""
        self._check_open()
        self._episodes.split(self._episodes.number(episode), at)
        self._counts["split"] += 1

    def set_metadata(self, episode: int, /, **entries: Any) -> None:
        """Sets entries of an episode's metadata. A `task` is also written over the key `task`, if there is one."""
        self._check_open()
        episode = self._episodes.number(episode)
        task = entries.get("task")
        if isinstance(task, str):
            entries = self._with_list_of_tasks(episode, task) | entries
        plain = {name: to_plain(value, name) for name, value in entries.items()}
        if isinstance(task, str) and self._keys.space.leaves.get(TASK) == TextSpace():
            self._write_text(episode, self._episodes.steps(episode, None, None), TASK, task)
        self._episodes.set_metadata(episode, plain)
        self._counts["set metadata"] += 1

    def set_dataset_metadata(self, /, **entries: Any) -> None:
        """Sets entries of the metadata of the dataset as a whole."""
        self._check_open()
        taken = [name for name in BUILT_IN_METADATA if name in entries]
        if taken:
            raise ValueError(f"the dataset's own {taken} would hide that metadata; give it another name")
        to_plain(entries)
        self._metadata |= entries
        self._counts["set metadata"] += 1

    def annotate(self, episode: int, start: int | None, stop: int | None, /, **texts: str) -> None:
        """Gives these steps a text under each key. A key is made if need be, and reads "" outside its spans."""
        self._check_open()
        episode = self._episodes.number(episode)
        steps = self._episodes.steps(episode, start, stop)
        if not texts or not all(isinstance(text, str) for text in texts.values()):
            raise TypeError(f"an annotation is a text under a key, such as subtask='grasp'; got {texts!r:.60}")
        for name, text in texts.items():
            self._write_text(episode, steps, as_path(name), str(text))
        self._counts["annotate"] += 1

    def add_key(self, name: Pattern, values: Any, storage: Choice | None = None) -> None:
        """Adds a key, and writes it now. `values` is an array or a Batch of one key, with a row for each step.

        `storage` is as for a DatasetWriter. Without it, video and pictures of a Batch are copied as they are encoded.
        """
        self._check_open()
        path = as_path(name)
        batch = values.to("numpy") if isinstance(values, Batch) else from_arrays({"values": values})
        steps = int(self._held.layout.lengths.sum())
        if len(batch.space.leaves) != 1 or len(batch) != steps:
            given = f"{len(batch)} rows of {len(batch.space.leaves)} keys"
            raise ValueError(
                f"{describe_key(path)} needs one key with a row for each of the {steps} steps, got {given}"
            )
        self._keys.add(path, batch, storage)
        self._counts["add key"] += 1

    def drop_keys(self, *paths: Pattern) -> None:
        """Leaves out these leaves or subtrees. `*` matches any characters."""
        self._check_open()
        self._keys.drop(list(paths))
        self._counts["drop keys"] += 1

    def rename_keys(self, names: Mapping[Any, Pattern]) -> None:
        """Moves each leaf or subtree in `names` to its new path."""
        self._check_open()
        self._keys.rename(names)
        self._counts["rename keys"] += 1

    @functools.cached_property
    def _dataset(self) -> Batch:
        """The keys of numbers and text as they were at the start. A damaged camera is no reason not to edit."""
        leaves = self._keys_at_start
        return self._held.open(keys=leaves) if leaves else self._held.open()

    @property
    def _keys_at_start(self) -> list[KeyPath]:
        parts = self._held.manifest["columns"]["state"]["parts"]
        return [tuple(part["path"]) for part in parts if part["storage"] == "tensor"]

    @functools.cached_property
    def _tasks(self) -> TaskList:
        return TaskList(self._dataset)

    def _with_list_of_tasks(self, episode: int, task: str) -> dict[str, Any]:
        """LeRobot lists an episode's task among the texts of its annotations."""
        before = self._dataset.episodes.metadata(episode)
        listed = before.get("tasks")
        if not isinstance(listed, list):
            return {}
        return {"tasks": [task, *(text for text in listed if text not in (task, before.get("task")))]}

    def _write_text(self, episode: int, steps: range, path: KeyPath, text: str) -> None:
        text.encode()  # A text that is no Unicode could not be stored by a compaction.
        values: dict[str, Any] = {self._keys.text_folder(path): text}
        if path == TASK:
            first = int(self._dataset.episodes.starts[episode])
            numbers = self._tasks.renumber(range(first + steps.start, first + steps.stop), text)
            values |= {self._folders_at_start[key]: number for key, number in numbers.items()}
            if numbers and self._tasks.is_stated:
                self._metadata["tasks"] = self._tasks.texts
        stored = int(self._held.layout.starts[episode])
        for folder, value in values.items():
            self._spans.setdefault(folder, []).append((stored + steps.start, stored + steps.stop, value))

    def _record(self) -> dict[str, Any]:
        keys = self._keys
        changes = {
            "episodes": self._episodes.record(),
            "spans": self._spans,
            "added": keys.added,
            "extents": keys.extents,
        }
        return {name: change for name, change in changes.items() if change}

    def _commit(self) -> None:
        held = self._held
        record = self._record()
        entries = self._keys.manifest_entries()
        entries["metadata"] = to_plain(from_plain(held.manifest["metadata"]) | self._metadata)
        if not record and all(json.dumps(held.manifest[name]) == json.dumps(value) for name, value in entries.items()):
            return
        summary = ", ".join(self._counts)
        about = {"time": time.time(), "summary": summary, "stored_episodes": len(held.log)}
        line = json.dumps(about | record, separators=(",", ":")).encode() + b"\n"
        with writing(held.root):
            held.folder.put(revision_name(self.revision), (held.root / MANIFEST).read_bytes())
        size = held.folder.append(EDITS_LOG, held.state["bytes"], line)
        held.folder.sync()
        state = {
            "revision": self.revision + 1,
            "bytes": size,
            "checksum": crc32(line, held.state["checksum"]),
            "folders": self._keys.folders,
            "annotations": self._keys.annotations,
        }
        if any(
            len(pieces) != len(held.edits.pieces_of(origin)) for origin, pieces in record.get("episodes", {}).items()
        ):
            state["renumbered"] = True
        held.publish(entries | {"edits": held.state | state})

    def _end(self, commit: bool) -> None:
        self._is_open = False
        try:
            if commit:
                self._commit()
        finally:
            try:
                self._held.remove_leftovers()
            finally:
                self._held.release()

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        uninterrupted(functools.partial(self._end, kind is None))

    def __del__(self) -> None:
        if getattr(self, "_is_open", False) and getattr(self, "_counts", None):
            warnings.warn("an edit was never committed; use `with edit_dataset(path) as edit:`", stacklevel=1)
