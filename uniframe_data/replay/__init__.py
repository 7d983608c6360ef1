"""The replay buffer."""

from ._buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
