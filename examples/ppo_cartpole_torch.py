"""PPO on CartPole. A buffer holds the rollout, a view adds the advantages, and a Loader gives the minibatches."""

import argparse
import itertools
from typing import Any

import gymnasium as gym
import torch
from cartpole import evaluate, new_network
from torch import nn
from torch.distributions import Categorical

import uniframe_data as ud

ENVS = 8
ROLLOUT = 128 * ENVS
MINIBATCH = 128
EPOCHS = 4


def loss(actor: nn.Module, critic: nn.Module, rows: Any) -> torch.Tensor:
    ratio = (Categorical(logits=actor(rows["obs"])).log_prob(rows["action"]) - rows["log_prob"]).exp()
    advantage = (rows["advantage"] - rows["advantage"].mean()) / (rows["advantage"].std() + 1e-8)
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    return nn.functional.mse_loss(critic(rows["obs"])[:, 0], rows["value_target"]) - gain.mean()


@torch.no_grad()
def collect(actor: nn.Module, critic: nn.Module, envs: Any, obs: torch.Tensor, buffer: ud.ReplayBuffer) -> torch.Tensor:
    for _ in range(ROLLOUT // ENVS):
        policy = Categorical(logits=actor(obs))
        action = policy.sample()
        next_obs, reward, terminated, truncated, _ = envs.step(action.numpy())
        next_obs = torch.tensor(next_obs)
        values = {"value": critic(obs)[:, 0], "next_value": critic(next_obs)[:, 0]}
        flags = {"terminated": terminated, "truncated": truncated}
        buffer.add(obs=obs, action=action, log_prob=policy.log_prob(action), reward=reward, **values, **flags)
        ended = terminated | truncated
        obs = torch.tensor(envs.reset(options={"reset_mask": ended})[0]) if ended.any() else next_obs
    return obs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="it stops earlier at a return of 195")
    options = parser.parse_args()
    torch.manual_seed(0)
    actor = new_network()
    critic = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 1))
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3)

    envs = gym.make_vec("CartPole-v1", ENVS, "sync", {"autoreset_mode": gym.vector.AutoresetMode.DISABLED})
    obs = torch.tensor(envs.reset(seed=0)[0])
    buffer = ud.ReplayBuffer(ROLLOUT, ENVS, backend="torch")  # Each rollout evicts the one before.
    for step in range(ROLLOUT, options.steps + 1, ROLLOUT):
        obs = collect(actor, critic, envs, obs, buffer)
        rollout = buffer.with_advantages(gamma=0.99, lam=0.95)
        loader = ud.Loader(rollout, MINIBATCH, sampler=ud.WithoutReplacementSampler(), seed=step)
        for rows in itertools.islice(loader, EPOCHS * ROLLOUT // MINIBATCH):
            optimizer.zero_grad()
            loss(actor, critic, rows).backward()
            optimizer.step()
        print(f"step {step}: return {(score := evaluate(actor)):.0f}", flush=True)
        if score >= 195:
            break


if __name__ == "__main__":
    main()
