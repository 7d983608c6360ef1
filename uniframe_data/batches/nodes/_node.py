"""The base of the tree of views."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from uniframe_interface import ComputeBackend, Space
from uniframe_interface.arrays import Host, KeyPath, Leaves, path_text
from uniframe_interface.backends import backend_of

from ...common import Request, Rows
from ._episodes import Episodes
from ._live import Live, all_of
from ._opened_from import OpenedFrom
from ._plan import Finish, Origin, ReadPlan

# Carries out a write that has been checked. Calling it twice does no harm.
Write: TypeAlias = Callable[[], None]


class RowsBelow(NamedTuple):
    """Those of a node's rows, at `positions` among them, that are these `rows` of `node`."""

    node: "Node"
    positions: Rows | slice
    rows: Rows


class Node(ABC):
    """The rows behind a Batch: a storage, a buffer, or a view of other nodes.

    A node must give `episodes` and `plan`. A view also says which rows of which parents its rows are, in `parents`
    and `rows_below`; where they are stored, what is padding and where a write goes follow from that. Rows are always a
    vector of valid int64, and the caller holds the locks in `live`.
    """

    reads_in_bulk = False
    """Whether one read of several batches, cut up, is the same as reading each, and cheaper."""
    is_random = False
    """Whether a random transform lies below, which must be told the rows that belong to one sample."""
    is_remote = False
    """Whether a storage below reads over a network."""
    computes_in_backend = True
    """Whether the node itself may need its backend, other than for the hand-over at the end of a read."""
    live: Live = ()
    """The locks of the buffers below, whose rows change."""
    opened: OpenedFrom | None = None
    """Set on the node that `open_dataset` gives. It may be large, and so is not pickled."""

    def __init__(self, space: Space, backend: ComputeBackend, metadata: dict[str, Any]) -> None:
        self.space = space
        self.backend = backend
        self.metadata = metadata

    @property
    @abstractmethod
    def episodes(self) -> Episodes:
        """The same object for as long as no buffer below changes."""

    def __len__(self) -> int:
        return self.episodes.parts.total

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"live": bool(self.live), "opened": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The copy of a buffer has a lock of its own."""
        vars(self).update(state)
        self.live = self.find_locks() if state["live"] else ()

    def find_locks(self) -> Live:
        return all_of(parent.live for parent in self.parents())

    # Reading

    @abstractmethod
    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        """Tells `plan` which stored rows `request` needs, and returns the function that builds the answer."""

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        """As `plan`, but the leaves in `lazy` may come as PendingPictures, whose transforms are still to be done."""
        return self.plan(request, plan)

    def read(self, request: Request) -> Leaves:
        """The leaves as the storages and views give them, before the hand-over to `backend`."""
        return self.plan(request, ReadPlan())()

    def read_leaves(self, rows: Rows) -> Leaves:
        """Reads the same rows of every leaf."""
        return self.plan(dict.fromkeys(self.space.leaves, rows), ReadPlan())()

    # Which rows these are

    def parents(self) -> Sequence["Node"]:
        """The nodes that this one takes its rows from; none if it stores them."""
        return ()

    def rows_below(self, rows: Rows) -> list[RowsBelow]:
        """The parents' rows that these are."""
        return []

    def bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        """The first and the last row of each row's episode."""
        parts = self.episodes.parts
        episodes = parts.find(rows)
        return parts.starts[episodes], parts.ends[episodes] - 1

    def ids_of(self, rows: Rows) -> Rows:
        """Numbers that go on standing for these steps while a buffer moves their rows."""
        return rows

    def rows_of(self, ids: Rows) -> Rows:
        """The rows of these steps now. An IndexError if one is gone."""
        return ids

    def overwrites(self) -> int:
        """A count that rises whenever values in a buffer below are changed in place."""
        return sum(parent.overwrites() for parent in self.parents() if parent.live)

    # What follows from `rows_below`, unless a view changes the values

    def origin(self, path: KeyPath, rows: Rows) -> Origin:
        """Where some rows of one episode are stored, so that their encoded form can be copied."""
        below = self.rows_below(rows)
        return below[0].node.origin(path, below[0].rows) if len(below) == 1 else None

    def padding(self, path: KeyPath, rows: Rows) -> Host | None:
        """Which entries of a leaf are padding, on its leading axes; None if it never has any."""
        pieces = [(below.positions, below.node.padding(path, below.rows)) for below in self.rows_below(rows)]
        known = [(positions, padding) for positions, padding in pieces if padding is not None]
        if not known:
            return None
        window_shape = max((padding.shape[1:] for _, padding in known), key=len)
        joined = np.zeros((len(rows), *window_shape), bool)
        for positions, padding in known:
            joined[positions] = padding.reshape(padding.shape + (1,) * (joined.ndim - padding.ndim))
        return joined

    def route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        """The writes that store these values. Nothing is written yet, so a refusal changes nothing."""
        if not self.parents():
            raise TypeError("this Batch is read-only")
        writes = []
        for node, positions, rows_there in self.rows_below(rows):
            share = leaves
            if not isinstance(positions, slice):
                share = {path: backend_of(value).take_rows(value, positions) for path, value in leaves.items()}
            writes += node.route_write(rows_there, share)
        return writes

    # Shortcuts, which a node may lack

    def next_values(self, paths: Collection[KeyPath]) -> "Node | None":
        """A node with each row's next value of these leaves, if the source holds them once more than it has steps."""
        return None

    def scaled(self, path: KeyPath, size: tuple[int, int]) -> "Node | None":
        """A node with this leaf at another size, if a video decoder can scale it on the way."""
        return None

    def provenance(self) -> object:
        """Something whose repr changes whenever the rows do; None if nothing short of the rows can tell."""
        return None


def keys_of(space: Space) -> list[Any]:
    """The path of each leaf as text, or as a tuple where the text would be confused with another."""
    texts = [path_text(path) for path in space.leaves]
    return [
        path if texts.count(text) > 1 and "/" in "".join(path) else text
        for path, text in zip(space.leaves, texts, strict=True)
        if path
    ]
