"""Encodes episodes in Ray tasks. Only the caller writes, so the tasks need to see the source but not the
destination.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from uniframe_interface.arrays import KeyPath

from ..common import need
from ..storages._kept import chunks
from ._episode import Episodes


class Encoded(NamedTuple):
    length: int
    by_key: dict[KeyPath, list[Any]]
    copied: set[KeyPath]
    metadata: Any

    def pieces(self, path: KeyPath) -> Iterator[Any]:
        return iter(self.by_key[path])


def _encode(episodes: Episodes, number: int) -> Encoded:
    columns, copied = episodes.columns, episodes.copied(number)
    pieces = {path: list(copied.get(path, ())) for path in columns._kept}
    encoders = {path: part._encoder() for path, part in columns._kept.items() if path not in copied}
    for leaves in episodes.chunks(number, copied) if encoders else ():
        for path, share in columns._shares(columns._prepare(leaves)).items():
            if share:
                pieces[path] += encoders[path].encode(share)
    for path, encoder in encoders.items():
        pieces[path] += encoder.finish()
    return Encoded(len(episodes.rows(number)), pieces, set(copied), episodes.metadata(number))


def _settle_codecs(episodes: Episodes, number: int) -> None:
    """A compressed key takes its dictionary from the first row that it sees, which must be the same for every task."""
    first = {path: values[:1] for path, values in next(chunks(next(episodes.chunks(number, ())))).items()}
    for path, share in episodes.columns._shares(episodes.columns._prepare(first)).items():
        if any(storage._kind == "compressed" for storage in episodes.columns._kept[path]._leaf_storages()):
            episodes.columns._kept[path]._encoder().encode(share)


def encode_on_ray(episodes: Episodes, numbers: range, address: bool | str) -> Iterator[Encoded]:
    """In order. A few tasks for each core are under way at a time."""
    if not numbers:
        return
    ray = need("ray", "ray")
    if not ray.is_initialized():
        ray.init(address if isinstance(address, str) else None, include_dashboard=False)
    _settle_codecs(episodes, numbers[0])
    task, shared, waiting = ray.remote(_encode), ray.put(episodes), deque[Any]()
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
