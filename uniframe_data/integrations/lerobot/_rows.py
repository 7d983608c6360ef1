"""A dataset's rows under LeRobot's names, with the columns that LeRobot gives every dataset."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from uniframe_interface import BoxSpace, Concatenate, DictSpace, TextSpace
from uniframe_interface.arrays import Host, KeyPath, object_array
from uniframe_interface.spaces import LeafSpace

from ...batches import AssembledNode, Batch, Source, node_of, read_leaves
from ...common import Rows, spans
from ._names import Names

_INTEGER = BoxSpace(None, None, (), np.int64)


class Tasks(NamedTuple):
    """The text of each task_index, and the tasks of each episode. `of_rows` is None if the dataset stores it."""

    texts: dict[int, str]
    of_episodes: list[list[str]]
    of_rows: Host | None


def _task_texts_of_rows(batch: Batch, path: KeyPath | None) -> Callable[[Rows], list[str]]:
    if path is not None:
        key = batch.select(path)
        return lambda rows: read_leaves(key, rows)[path].tolist()
    stated = (batch.episodes.metadata(number).get("task") for number in range(len(batch.episodes)))
    of_episodes = object_array(task if isinstance(task, str) else "" for task in stated)
    return lambda rows: of_episodes[batch.episodes.parts.find(rows)].tolist()


def tasks_from_rows(batch: Batch, names: Names) -> Tasks:
    """Numbers the texts in the order in which they appear, after any list of tasks that the dataset has."""
    listed = batch.metadata.get("tasks")
    known = [listed[number] for number in sorted(listed)] if isinstance(listed, dict) else []
    numbers = {text: number for number, text in enumerate(dict.fromkeys(known))}
    texts_of = _task_texts_of_rows(batch, names["task"][0] if "task" in names else None)
    of_rows = np.zeros(len(batch), np.int32)
    for rows in spans(0, len(batch), TextSpace()):
        of_rows[rows] = [numbers.setdefault(text, len(numbers)) for text in texts_of(rows)]
    texts = list(numbers)
    episodes = np.split(of_rows, batch.episodes.starts[1:])
    return Tasks(
        dict(enumerate(texts)), [[texts[at] for at in dict.fromkeys(each.tolist())] for each in episodes], of_rows
    )


def _row_numbers(rows: Rows, _: None) -> Rows:
    return rows.copy()


def _steps(batch: Batch, rows: Rows, _: None) -> Rows:
    return rows - node_of(batch).bounds(rows)[0]


def _times(batch: Batch, fps: float, rows: Rows, _: None) -> Host:
    return (_steps(batch, rows, None) / fps).astype(np.float32)


def _episode_numbers(batch: Batch, numbers: Host, rows: Rows, _: None) -> Host:
    return numbers[batch.episodes.parts.find(rows)]


def _task_numbers(of_rows: Host, rows: Rows, _: None) -> Host:
    return of_rows[rows].astype(np.int64)


def _task_texts(texts: Host, of_rows: Host, rows: Rows, _: None) -> Host:
    return texts[of_rows[rows]]


def _as_scalars(rows: Rows, values: Any) -> Any:
    return values.reshape(-1)


def _named(batch: Batch, paths: list[KeyPath]) -> tuple[LeafSpace, Source]:
    leaf = batch.space.leaves[paths[0]]
    if len(paths) > 1:
        parts = {str(at): Source(node_of(batch), path) for at, path in enumerate(paths)}
        space = DictSpace({name: batch.space.leaves[path] for name, path in zip(parts, paths, strict=True)})
        in_order = Batch(AssembledNode(node_of(batch), space, {(name,): part for name, part in parts.items()}))
        joined = in_order.map(Concatenate("joined"))
        return joined.space.leaves["joined",], Source(node_of(joined), ("joined",))
    if leaf.shape == (1,) and not leaf.dtype.hasobject:  # LeRobot has one form for this and a single number.
        scalar = BoxSpace(None, None, (), leaf.dtype, names=getattr(leaf, "names", None))
        return scalar, Source(node_of(batch), paths[0], _as_scalars)
    return leaf, Source(node_of(batch), paths[0])


def lerobot_rows(batch: Batch, names: Names, numbers: list[int], fps: float, tasks: Tasks) -> Batch:
    """Of LeRobot's own columns, those that are not among `names` are worked out."""
    computed: dict[str, tuple[LeafSpace, Any]] = {
        "timestamp": (BoxSpace(None, None, (), np.float32), functools.partial(_times, batch, fps)),
        "frame_index": (_INTEGER, functools.partial(_steps, batch)),
        "episode_index": (_INTEGER, functools.partial(_episode_numbers, batch, np.array(numbers, np.int64))),
        "index": (_INTEGER, _row_numbers),
    }
    keys = {name: _named(batch, paths) for name, paths in names.items()}
    computed = {name: entry for name, entry in computed.items() if name not in keys}
    if tasks.of_rows is not None:
        computed["task_index"] = _INTEGER, functools.partial(_task_numbers, tasks.of_rows)
        computed["task"] = (
            TextSpace(),
            functools.partial(_task_texts, object_array(tasks.texts.values()), tasks.of_rows),
        )
    keys |= {name: (leaf, Source(node_of(batch), None, compute)) for name, (leaf, compute) in computed.items()}
    space = DictSpace({name: leaf for name, (leaf, _) in keys.items()})
    return Batch(AssembledNode(node_of(batch), space, {(name,): source for name, (_, source) in keys.items()}))
