"""The base of users' views."""

from typing import Any

import numpy as np

from ..common import Rows
from ._batch import Batch, parent_node
from .nodes import ChosenNode


class View(Batch):
    """A Batch whose rows are rows of `parent`. Subclass it, and override one or both hooks to say which.

    Each episode of the view is cut from one episode of the parent, and has its metadata. The hooks work on int64
    arrays, and what they return is checked. They must give the same answer each time, and may be called from several
    threads, but not before the view is first used.

    Args:
        parent: The Batch whose rows the view shows.

    Raises:
        IndexError: When it is read, if a hook gives a step that the parent's episode does not have.

    Examples:
        >>> class Backwards(ud.View):
        ...     def choose_steps(self, steps, episodes, lengths):
        ...         return lengths - 1 - steps
        >>> Backwards(ud.from_arrays({"n": np.arange(5)}, [2, 3]))[:]["n"].tolist()
        [1, 0, 4, 3, 2]
    """

    def __init__(self, parent: Batch) -> None:
        super().__init__(ChosenNode(parent_node(parent), self))
        self.parent = parent

    def choose_episodes(self, lengths: Rows) -> tuple[Any, Any]:
        """For each episode of the view, the parent's episode that it is cut from, and its own length.

        `lengths` are those of the parent's episodes. This is called once, and again after a buffer below has changed.
        """
        return np.arange(len(lengths)), lengths

    def choose_steps(self, steps: Rows, episodes: Rows, lengths: Rows) -> Any:
        """For each row that is read, its step in the parent's episode.

        Row i is step `steps[i]` of the view's episode `episodes[i]`. The parent's episode has `lengths[i]` steps.
        """
        return steps
