"""DQN with prioritized replay, which Stable-Baselines3's own does not have."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN

from ...samplers import PrioritizedSampler
from ._buffer import SB3ReplayBuffer


class PrioritizedDQN(DQN):
    """DQN with its usual arguments, which weighs each loss and sets each priority from the error.

    To change `alpha` or `beta`, pass a PrioritizedSampler as `sampler` in `replay_buffer_kwargs`.

    Examples:
        >>> model = PrioritizedDQN("MlpPolicy", "CartPole-v1", buffer_size=1000).learn(200)
        >>> model.replay_buffer.last_weights.shape[0]
        32
    """

    def _setup_model(self) -> None:
        self.replay_buffer_class: Any = self.replay_buffer_class or SB3ReplayBuffer
        defaults = {"sampler": PrioritizedSampler(), "n_steps": self.n_steps}
        self.replay_buffer_kwargs: dict[str, Any] = defaults | self.replay_buffer_kwargs
        super()._setup_model()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Takes this many steps of gradient descent."""
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        losses = [self._descend(batch_size) for _ in range(gradient_steps)]
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))

    def _descend(self, batch_size: int) -> float:
        buffer = self.replay_buffer
        rows = buffer.sample(batch_size, env=self._vec_normalize_env)
        discounts = self.gamma if rows.discounts is None else rows.discounts
        with torch.no_grad():
            best_next = self.q_net_target(rows.next_observations).amax(1, keepdim=True)
            targets = rows.rewards + (1 - rows.dones) * discounts * best_next
        values = self.q_net(rows.observations).gather(1, rows.actions.long())
        loss = (buffer.last_weights * torch.nn.functional.smooth_l1_loss(values, targets, reduction="none")).mean()
        self.policy.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()
        buffer.update_priorities((values - targets).detach())
        return loss.item()
