"""The rows of all shards, end to end, as views and `buffer[index]` see them."""

import functools
import secrets
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import ray

from uniframe_interface.arrays import Leaves
from uniframe_interface.backends import to_host

from ...batches import Batch, BufferNode, CombinedNode, Episodes, Finish, Node, ReadPlan, Write, node_of
from ...common import Request, Rows
from ...replay import Holder
from ._shard import Lease, LeaseEnded

T = TypeVar("T")

_ATTEMPTS = 3
_PAUSE_SECONDS = 0.002


def answer(reference: Any) -> Any:
    """What a shard returns. What it raises comes as itself, as from a local buffer."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error


class _ShardNode(Node):
    """The rows of one shard under a lease."""

    def __init__(self, buffer: Batch, shard: Any, reader: str, lease: Lease) -> None:
        super().__init__(buffer.space, buffer.backend, {})
        self._shard = shard
        self._promise = reader, lease.version
        self._episodes = Episodes(lease.episode_lengths)

    @property
    def episodes(self) -> Episodes:
        return self._episodes

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        if plan.is_dry or not len(self):
            return lambda: {path: self.space.leaves[path].blank_rows(0) for path in request}
        asked = self._shard.read.remote(*self._promise, request)  # All shards are asked before any is waited for.
        # Ray's arrays are read-only views of its object store.
        return lambda: {path: np.array(values) for path, values in answer(asked).items()}

    def ids_of(self, rows: Rows) -> Rows:
        return answer(self._shard.ids_of.remote(*self._promise, rows))

    def rows_of(self, ids: Rows) -> Rows:
        return answer(self._shard.rows_of.remote(*self._promise, ids))

    def route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        on_host = {path: to_host(values) for path, values in leaves.items()}
        self._write(rows, on_host, only_check=True)
        return [functools.partial(self._write, rows, on_host, only_check=False)]

    def _write(self, rows: Rows, leaves: Leaves, only_check: bool) -> None:
        answer(self._shard.write.remote(*self._promise, rows, leaves, only_check))


class ShardLeases(Holder):
    """The lock of a Ray buffer. A call that needs row numbers takes a lease on each shard, and ends it on return."""

    def __init__(self, shards: list[Any]) -> None:
        super().__init__()
        self._shards = shards
        self._reader = secrets.token_hex(8)
        self._has_asked = False
        self._is_leased = False
        self._state: object = None
        self._rows: CombinedNode | None = None
        self.overwrites = 0

    def call(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """A lease ends early if its shard dies or has too many steps waiting. The call then begins again."""
        for _ in range(0 if self.is_held_by_caller() else _ATTEMPTS - 1):
            try:
                return super().call(function, *arguments)
            except LeaseEnded:
                continue
        return super().call(function, *arguments)

    def _let_go(self) -> None:
        self._release()
        super()._let_go()

    def _release(self) -> None:
        self._is_leased = False
        for shard in self._shards if self._has_asked else ():
            shard.release.remote(self._reader)
        self._has_asked = False

    def _lease_all(self) -> list[Lease]:
        while True:
            self._has_asked = True
            leases = answer([shard.lease.remote(self._reader) for shard in self._shards])
            if all(lease is not None for lease in leases):
                return leases
            self._release()  # Holding some while waiting for the others could keep two readers waiting for ever.
            time.sleep(_PAUSE_SECONDS)

    def rows(self, buffer: Any) -> CombinedNode:
        """The rows as they are now. It is the same object until a step is added. The lock must be held."""
        if self._is_leased and self._rows is not None:
            return self._rows
        buffer.flush()
        leases = self._lease_all()
        state = [lease.version for lease in leases], buffer.space
        if self._rows is None or state != self._state:
            pairs = zip(self._shards, leases, strict=True)
            self._rows = CombinedNode([_ShardNode(buffer, shard, self._reader, lease) for shard, lease in pairs])
            self._state = state
        self.overwrites = sum(lease.overwrites for lease in leases)
        self._is_leased = True
        return self._rows


class ShardedNode(BufferNode):
    """A Ray buffer as the root of views. Its rows are ordered by shard, then by writer and env, then oldest first."""

    def __init__(self, buffer: Batch, leases: ShardLeases) -> None:
        super().__init__(buffer, leases)
        self._leases = leases

    def __reduce__(self) -> tuple[Any, ...]:
        return node_of, (self.buffer,)

    def _rows(self) -> CombinedNode:
        return self._leases.rows(self.buffer)

    @property
    def episodes(self) -> Episodes:
        return self._leases.call(lambda: self._rows().episodes)

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self._rows().plan(request, plan)

    def ids_of(self, rows: Rows) -> Rows:
        return self._rows().ids_of(rows)

    def rows_of(self, ids: Rows) -> Rows:
        return self._rows().rows_of(ids)

    def route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        return self._rows().route_write(rows, leaves)

    def overwrites(self) -> int:
        self._rows()
        return self._leases.overwrites
