"""The replay buffer."""

from ._buffer import ReplayBuffer
from ._shared import SharedReplayBuffer

__all__ = ["ReplayBuffer", "SharedReplayBuffer"]
