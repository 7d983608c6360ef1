"""Batches end to end."""

from collections.abc import Iterable

from ._batch import Batch, parent_node
from .nodes import CombinedNode, padded_alike


class CombinedBatch(Batch):
    """The rows of several Batches, end to end, in the backend of the first. Episodes stay apart.

    Args:
        batches: The Batches to join. They must have the same keys, shapes and dtypes, unless `pad` is true.
        pad: Whether the Batches may differ in their keys and in the lengths of their vectors and windows, as different
            robots do. Each is then filled with zeros as by `FillMissing(windows=True)`, and `is_present` says what it
            really has. A row also gets `source`, the number of its Batch, and `source_row`, its row there.

    Raises:
        ValueError: If there is no Batch, or if their spaces differ.

    Examples:
        >>> first, second = ud.from_arrays({"n": np.arange(2)}), ud.from_arrays({"n": np.arange(3)})
        >>> ud.CombinedBatch([first, second]).episodes.lengths.tolist()
        [2, 3]
    """

    def __init__(self, batches: Iterable[Batch], pad: bool = False) -> None:
        if isinstance(batches, Batch):
            raise TypeError("pass a list of Batches")
        sources = [parent_node(batch) for batch in batches]
        if not sources:
            raise ValueError("there is nothing to combine")
        node = CombinedNode(padded_alike(sources) if pad else sources)
        node.numbers_sources = pad
        super().__init__(node)
