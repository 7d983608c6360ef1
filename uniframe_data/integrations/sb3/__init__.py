"""A ReplayBuffer for Stable-Baselines3's off-policy algorithms, with hindsight and priorities."""

from ._buffer import SB3ReplayBuffer
from ._dqn import PrioritizedDQN

__all__ = ["PrioritizedDQN", "SB3ReplayBuffer"]

SB3ReplayBuffer.__module__ = __name__  # Saved models and buffers name it so.
