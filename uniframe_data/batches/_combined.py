"""Batches end to end."""

from collections.abc import Iterable

from ._batch import Batch, parent_node
from .nodes import CombinedNode


class CombinedBatch(Batch):
    """The rows of several Batches, end to end, in the backend of the first. Episodes stay apart."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        if isinstance(batches, Batch):
            raise TypeError("pass a list of Batches")
        sources = [parent_node(batch) for batch in batches]
        if not sources:
            raise ValueError("there is nothing to combine")
        super().__init__(CombinedNode(sources))
