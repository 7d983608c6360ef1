"""A replay buffer that is sharded over Ray actors, and any Batch as a source for Ray Data."""

from ...common import need

need("ray", "ray")

from ._buffer import RayReplayBuffer  # noqa: E402
from ._data import to_ray_dataset  # noqa: E402

__all__ = ["RayReplayBuffer", "to_ray_dataset"]
