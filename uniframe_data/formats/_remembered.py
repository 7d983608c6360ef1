"""Spares a later run, and each other rank, an opening that took long."""

import time

from ..batches import Batch
from ..files import is_remote, recall, remember
from ._base import DatasetParts, Format, OpenRequest

_SLOW_SECONDS = 0.5
_VERSION = 3  # Of what is remembered.


def open_or_recall(layout: Format, request: OpenRequest, began: int) -> DatasetParts | Batch:
    """What was found out is kept for as long as no file of the dataset changes. The notes are given again."""
    if is_remote(request.path) or request.is_thorough or request.hwaccel is not None:
        return layout.open(request)
    choices = _VERSION, layout.name, request.choices(), request.allow_pickle, request.will_read
    recalled = recall(request.path, began, choices)
    if recalled is not None:
        contents, request.notes, used_options, request.choice = recalled
        for name in used_options:
            request.option(name)
        return contents
    start = time.perf_counter()
    contents = layout.open(request)
    if request.is_worth_remembering and request.is_self_contained and time.perf_counter() - start >= _SLOW_SECONDS:
        remember(request.path, began, choices, (contents, request.notes, request.used_options(), request.choice))
    return contents
