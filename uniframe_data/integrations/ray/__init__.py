"""A replay buffer that is sharded over Ray actors, and any Batch as a source for Ray Data.

Each `Shard` is an actor around a replay core. In a process, the buffer's `Outbox` gathers new steps, its `Cluster`
sends them, its `ShardedReader` draws samples, and `_rows` reads by row number.
"""

from ...common import need

need("ray", "ray")

from ._buffer import RayReplayBuffer  # noqa: E402
from ._data import to_ray_dataset  # noqa: E402

__all__ = ["RayReplayBuffer", "to_ray_dataset"]
