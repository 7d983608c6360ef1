"""The keys that number tasks, episodes and rows, which must stay true when sources are merged or exported."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from uniframe_interface import BoxSpace, TextSpace
from uniframe_interface.arrays import Host, KeyPath
from uniframe_interface.backends import to_host

from ..batches import AssembledNode, Batch, Source, node_of, read_leaves
from ..common import Rows, spans

Note = Callable[[str], None]
TASK: KeyPath = ("task",)
TASK_INDEX: KeyPath = ("task_index",)
EPISODE_INDEX: KeyPath = ("episode_index",)
INDEX: KeyPath = ("index",)


def task_list(batch: Batch) -> dict[int, str]:
    """The text of each task_index, if the metadata has such a list."""
    tasks = batch.metadata.get("tasks")
    is_list = isinstance(tasks, dict) and all(type(at) is int and isinstance(text, str) for at, text in tasks.items())
    return dict(sorted(tasks.items())) if tasks and is_list else {}


def has_integers(batch: Batch, path: KeyPath) -> bool:
    leaf = batch.space.leaves.get(path)
    return leaf is not None and leaf.dtype.kind in "iu" and leaf.shape in ((), (1,))


def has_task_texts(batch: Batch) -> bool:
    return batch.space.leaves.get(TASK) == TextSpace()


def has_listed_tasks(batch: Batch) -> bool:
    """Whether the list of tasks has a text for the task_index of every row."""
    listed = task_list(batch)
    if not listed or not has_integers(batch, TASK_INDEX):
        return False
    return all(number in listed for number in distinct_values(batch, TASK_INDEX))


def annotation_keys(batch: Batch) -> list[KeyPath]:
    """The keys other than task_index that point into the list of tasks, as GR00T's annotations do."""
    named = (path for path in batch.space.leaves if len(path) == 1)
    pointing = (path for path in named if path[0].startswith("annotation.") or path[0].endswith("_task_index"))
    return [path for path in pointing if has_integers(batch, path)]


def distinct_values(batch: Batch, path: KeyPath) -> Iterator[Any]:
    """The values of a key, in the order in which they first appear."""
    key = batch.select(path)
    chunks = (to_host(read_leaves(key, rows)[path]).ravel().tolist() for rows in spans(0, len(key), key.space))
    return iter(dict.fromkeys(value for chunk in chunks for value in chunk))


def _replaced(batch: Batch, sources: Mapping[KeyPath, Source], highest: int) -> Batch:
    """`batch` with some keys of integers worked out anew. Each keeps its dtype, if that holds `highest`."""
    if not sources:
        return batch
    leaves = {}
    cast = {}
    for path, source in sources.items():
        leaf = batch.space.leaves[path]
        dtype = leaf.dtype if highest <= np.iinfo(leaf.dtype).max else np.dtype(np.int64)
        leaves[path] = BoxSpace(None, None, leaf.shape, dtype)
        cast[path] = source._replace(compute=functools.partial(_shaped, source.compute, leaf.shape, dtype))
    unchanged = {path: Source(node_of(batch), path) for path in batch.space.leaves}
    space = batch.space.with_leaves(batch.space.leaves | leaves)
    return Batch(AssembledNode(node_of(batch), space, unchanged | cast))


def _shaped(compute: Any, shape: tuple[int, ...], dtype: Any, rows: Rows, values: Any) -> Host:
    return np.asarray(compute(rows, values), dtype).reshape(len(rows), *shape)


def _looked_up(numbers: Mapping[Any, int], rows: Rows, values: Any) -> list[int]:
    return [numbers[value] for value in to_host(values).ravel().tolist()]


def _row_numbers(rows: Rows, _: None) -> Rows:
    return rows


def _episode_numbers(ends: Rows, rows: Rows, _: None) -> Rows:
    return ends.searchsorted(rows, "right")


class TaskNumbers:
    """One list of tasks for several sources. A source that is added first keeps its numbers, if they have no gaps."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self.by_text: dict[str, int] = {}

    def number(self, text: str) -> int:
        return self.by_text.setdefault(text, len(self.by_text))

    def add(self, batch: Batch) -> None:
        for text in task_list(batch).values():
            self.number(text)

    def add_from_rows(self, batch: Batch) -> None:
        if has_task_texts(batch) and has_integers(batch, TASK_INDEX):
            for text in distinct_values(batch, TASK):
                self.number(text)

    def _pointing_anew(self, batch: Batch, paths: list[KeyPath]) -> dict[KeyPath, Source]:
        numbers = {old: self.by_text[text] for old, text in task_list(batch).items()}
        sources = {}
        for path in paths:
            used = list(distinct_values(batch, path))
            # A negative number stands for no task.
            if numbers and all(old in numbers or old < 0 for old in used):
                new = {old: numbers.get(old, old) for old in used}
                sources[path] = Source(node_of(batch), path, functools.partial(_looked_up, new))
            elif not numbers or any(old != new for old, new in numbers.items()):
                self._note(f"the tasks are numbered anew, but not {path[0]!r}, for whose numbers no texts are listed")
        return sources

    def with_annotations(self, batch: Batch) -> Batch:
        """`batch` with annotations that point into this list."""
        return _replaced(batch, self._pointing_anew(batch, annotation_keys(batch)), len(self.by_text))

    def with_task_index(self, batch: Batch) -> Batch:
        if not has_integers(batch, TASK_INDEX):
            return batch
        if has_task_texts(batch):
            sources = {TASK_INDEX: Source(node_of(batch), TASK, functools.partial(_looked_up, self.by_text))}
        else:
            sources = self._pointing_anew(batch, [TASK_INDEX])
        return _replaced(batch, sources, len(self.by_text))


def with_episodes_and_rows_numbered(batch: Batch) -> Batch:
    """`batch` with its episode_index and its index counting from 0. An index alone may mean anything, and stays."""
    if not has_integers(batch, EPISODE_INDEX):
        return batch
    ends = batch.episodes.starts + batch.episodes.lengths
    episodes = {EPISODE_INDEX: Source(node_of(batch), None, functools.partial(_episode_numbers, ends))}
    batch = _replaced(batch, episodes, len(ends))
    rows = {INDEX: Source(node_of(batch), None, _row_numbers)} if has_integers(batch, INDEX) else {}
    return _replaced(batch, rows, len(batch))
