"""Several sources as one, with what they say of themselves."""

import functools
from collections.abc import Sequence
from typing import Any

from ..batches import CONVENTIONS, Batch, CombinedBatch, CombinedNode, Episodes, below_views, with_episode_metadata
from ._numbering import Note, TaskNumbers, task_list, with_episodes_and_rows_numbered

_NOT_OF_EPISODES = ("format", "version", "splits", "tasks")


def _with_defaults(episodes: Episodes, defaults: dict[str, Any], number: int) -> dict[str, Any]:
    return defaults | episodes.metadata(number)


def _with_own_number(episodes: Episodes, number: int) -> dict[str, Any]:
    metadata = episodes.metadata(number)
    return metadata | {"episode_index": int(number)} if "episode_index" in metadata else metadata


def is_merged(batch: Batch) -> bool:
    """Whether the caller has merged sources already."""
    return isinstance(below_views(batch.read_node), CombinedNode)


def merge(batches: Sequence[Batch], note: Note) -> Batch:
    """The sources end to end, with one list of tasks. Metadata in which they differ goes to their episodes."""
    rates = {batch.metadata["fps"] for batch in batches if batch.metadata.get("fps")}
    if len(rates) > 1:
        raise ValueError(f"cannot merge sources of {sorted(rates)} fps")
    shared = CombinedBatch(batches).metadata
    if all(batch.metadata.get("fps") for batch in batches):
        shared["fps"] = rates.pop()  # 30 and 30.0 are one rate.
    tasks = TaskNumbers(note)
    for batch in batches:
        tasks.add(batch)
        tasks.add_from_rows(batch)
    parts = []
    for batch in batches:
        own = {name: value for name, value in batch.metadata.items() if name not in shared and value is not None}
        own = {name: value for name, value in own.items() if name not in _NOT_OF_EPISODES}
        for name in own.keys() & CONVENTIONS:
            note(f"the sources differ in {name!r}, so transitions() of the copy pairs some of their steps wrongly")
        if "modality" in own:
            note("the sources differ in meta/modality.json, which is kept only as metadata of their episodes")
        part = tasks.with_task_index(tasks.with_annotations(batch))
        parts.append(with_episode_metadata(part, functools.partial(_with_defaults, batch.episodes, own)))
    whole = CombinedBatch(parts)
    whole.metadata = shared
    if any(map(task_list, batches)):
        whole.metadata["tasks"] = dict(enumerate(tasks.by_text))
    return whole


def numbered_anew(batch: Batch) -> Batch:
    """The episodes that are left of a merge, numbered from 0."""
    batch = with_episodes_and_rows_numbered(batch)
    return with_episode_metadata(batch, functools.partial(_with_own_number, batch.episodes))
