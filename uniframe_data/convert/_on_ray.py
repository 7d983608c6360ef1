"""Encodes episodes in Ray tasks. Only the caller writes, so the tasks need to see the source but not the
destination.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from uniframe_interface.arrays import KeyPath

from ..common import need
from ..storages import PieceLists
from ._episode import SourceEpisodes


class Encoded(NamedTuple):
    """An episode as a task returns it. The keys `copied` kept their encoding."""

    length: int
    queues: PieceLists
    copied: set[KeyPath]
    metadata: Any

    def pieces(self, path: KeyPath) -> Iterator[Any]:
        return self.queues.items(path)


def _encode(episodes: SourceEpisodes, number: int) -> Encoded:
    columns = episodes.columns
    copied = episodes.copied(number)
    queues = PieceLists()
    encoder = columns.episode_encoder(queues)
    for path, pieces in copied.items():
        queues.extend(path, pieces)
    for leaves in episodes.chunks(number, copied) if len(copied) < len(columns.parts) else ():
        for path, share in columns.split_prepared(columns.prepare(leaves)).items():
            encoder.add(path, share)
    for path in columns.parts:
        encoder.finish(path)
    return Encoded(len(episodes.rows(number)), queues, set(copied), episodes.metadata(number))


def _settle_codecs(episodes: SourceEpisodes, number: int) -> None:
    """A compressed key takes its dictionary from the first row that it sees, which must be the same for every task."""
    columns = episodes.columns
    first_row = {path: values[:1] for path, values in next(episodes.chunks(number, ())).items()}
    encoder = columns.episode_encoder(PieceLists())
    for path, share in columns.split_prepared(columns.prepare(first_row)).items():
        if any(column.kind == "compressed" for column in columns.parts[path].leaf_columns()):
            encoder.add(path, share)


def encode_on_ray(episodes: SourceEpisodes, numbers: range, address: bool | str) -> Iterator[Encoded]:
    """In order. A few tasks for each core are under way at a time."""
    if not numbers:
        return
    ray = need("ray", "ray")
    if not ray.is_initialized():
        ray.init(address if isinstance(address, str) else None, include_dashboard=False)
    _settle_codecs(episodes, numbers[0])
    task = ray.remote(_encode)
    shared = ray.put(episodes)
    waiting = deque[Any]()
    try:
        for number in numbers:
            waiting.append(task.remote(shared, number))
            if len(waiting) > 2 * ray.cluster_resources().get("CPU", 1):
                yield ray.get(waiting.popleft())
        while waiting:
            yield ray.get(waiting.popleft())
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    finally:
        for unfinished in waiting:
            ray.cancel(unfinished)
