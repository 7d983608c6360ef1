"""What a sampler sees of a Batch: steps with ids, and how they follow each other."""

import numpy as np

from uniframe_interface.arrays import Host, Leaves

from ..batches import Batch
from ..batches._plan import ReadPlan
from ..batches._view import View
from ..common import Request, Rows, map_shared


class Steps:
    """The steps of a Batch that does not change, whose ids are its rows. A buffer has a subclass of its own."""

    has_lasting_ids = True
    frame_stack = 1

    def __init__(self, batch: Batch) -> None:
        self.batch, self.has_lasting_ids = batch, not batch._live

    @property
    def ids(self) -> range:
        return range(len(self.batch))

    @property
    def capacity(self) -> int:
        """No two ids that are there together are equal modulo this."""
        return len(self.batch)

    def ahead(self, ids: Rows, limit: int, crosses: bool = False) -> tuple[Rows, Host]:
        """How many steps, up to `limit`, follow each in its episode or stream; and whether more may come."""
        last = len(self.batch) - 1 if crosses else self.batch._bounds(ids)[1]
        return np.minimum(last - ids, limit), np.zeros(len(ids), bool)

    def behind(self, ids: Rows) -> Rows:
        """How many steps of its episode are there before each."""
        return ids - self.batch._bounds(ids)[0]

    def is_first(self, ids: Rows) -> Host:
        return self.behind(ids) == 0

    def shift(self, ids: Rows, offsets: Rows) -> Rows:
        """The steps that lie `offsets[i, j]` further on in the stream of `ids[i]`. They must be there."""
        return ids[:, None] + offsets

    def uniform_slices(self, count: int, length: int, crosses: bool, rng: np.random.Generator) -> Rows | None:
        """A shortcut to the ids of slices, if there is one and it finds enough."""
        return None

    def read_summed(self, ids: Rows, powers: Host) -> Leaves | None:
        """A shortcut to n-step transitions, if there is one. `powers` are those of gamma, from 0 to n."""
        return None

    def read(self, request: Request) -> Leaves:
        return self.batch._plan(request, ReadPlan())()

    def read_all(self, ids: Rows) -> Leaves:
        return self.read(dict.fromkeys(self.batch.space.leaves, ids))


class _ThroughViews(Steps):
    """A buffer's steps, read through views that keep its rows."""

    def __init__(self, batch: Batch, below: Steps) -> None:
        self.batch, self._below, self.frame_stack = batch, below, below.frame_stack
        for name in ("ahead", "behind", "is_first", "shift"):
            setattr(self, name, getattr(below, name))

    @property
    def ids(self) -> range:
        return self._below.ids

    @property
    def capacity(self) -> int:
        return self._below.capacity

    def read(self, request: Request) -> Leaves:
        return super().read(map_shared(self.batch._unpin, request))


def below_views(batch: Batch) -> Batch:
    while isinstance(batch, View) and batch._keeps_rows:
        batch = batch._parent
    return batch


def steps_of(batch: Batch) -> Steps:
    below = below_views(batch)
    if (own := getattr(below, "_steps", None)) is None:
        return Steps(batch)
    return own if below is batch else _ThroughViews(batch, own)
