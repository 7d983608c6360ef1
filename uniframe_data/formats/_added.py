"""Formats that other packages add: an object with `detect(path)`, and `open(path, **options)` that gives a Batch."""

from typing import Any

from ..batches import Batch
from ._base import OpenRequest


def open_added(plugin: Any, request: OpenRequest) -> Batch:
    options = {name: request.option(name) for name in request.options}
    batch = plugin.open(request.path, **options, **({} if request.split is None else {"split": request.split}))
    if not isinstance(batch, Batch):
        raise TypeError(f"the open() of a format must return a Batch, got {type(batch).__name__}")
    request.split = None
    request.is_self_contained = False
    if request.episodes is not None:
        batch = batch.subset(episodes=request.choose_episodes(len(batch.episodes)))
    return batch.select(*request.choose_keys(batch.space.leaves))
