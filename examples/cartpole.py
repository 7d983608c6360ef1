"""What the CartPole examples share: a Q-network, and how it acts and learns."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn


def new_network() -> nn.Module:
    torch.set_num_threads(1)  # The network is too small to gain from more.
    return nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))


@torch.no_grad()
def act(network: nn.Module, obs: np.ndarray, epsilon: float, rng: np.random.Generator) -> int:
    return int(rng.integers(2) if rng.random() < epsilon else network(torch.from_numpy(obs)).argmax())


def learn(network: nn.Module, target: nn.Module, optimizer: torch.optim.Optimizer, rows: Any) -> torch.Tensor:
    """One step of double DQN on a prioritized n-step sample. Returns the TD errors."""
    with torch.no_grad():
        best = network(rows["next_obs"]).argmax(1, keepdim=True)
        ahead = target(rows["next_obs"]).gather(1, best)[:, 0]
        goal = rows["reward"] + rows["discount"] * ahead * ~rows["terminated"]
    values = network(rows["obs"]).gather(1, rows["action"][:, None])[:, 0]
    optimizer.zero_grad()
    (rows["weight"] * nn.functional.huber_loss(values, goal, "none")).mean().backward()
    optimizer.step()
    for old, new in zip(target.parameters(), network.parameters(), strict=True):
        old.data.lerp_(new.data, 0.02)
    return goal - values


def evaluate(network: nn.Module, episodes: int = 10) -> float:
    env, rng, total = gym.make("CartPole-v1"), np.random.default_rng(0), 0.0
    for seed in range(episodes):
        (obs, _), terminated, truncated = env.reset(seed=1000 + seed), False, False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(act(network, obs, 0, rng))
            total += float(reward)
    return total / episodes
