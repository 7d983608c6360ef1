"""Double DQN on CartPole in torch, with prioritized 3-step replay."""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch
from cartpole import act, evaluate, learn, new_network

import uniframe_data as ud
from uniframe_data.integrations.gymnasium import record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000, help="it stops earlier at a return of 195")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    rng, network = np.random.default_rng(options.seed), new_network()
    target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), 1e-3)

    buffer = ud.ReplayBuffer(50_000, backend="torch", seed=options.seed, sampler=ud.PrioritizedSampler(), n_step=3)
    env = record(gym.make("CartPole-v1"), buffer)
    obs, _ = env.reset(seed=options.seed)
    for step in range(1, options.steps + 1):
        obs, _, terminated, truncated, _ = env.step(act(network, obs, max(0.05, 1 - step / 4000), rng))
        if terminated or truncated:
            obs, _ = env.reset()
        if step % 2 == 0 and buffer.can_sample(500):
            buffer.sampler.beta = 0.4 + 0.6 * step / options.steps
            rows = buffer.sample(128)
            buffer.update_priorities(rows["index"], learn(network, target, optimizer, rows))
        if step % 1000 == 0:
            print(f"step {step}: return {(score := evaluate(network)):.0f}", flush=True)
            if score >= 195:
                break


if __name__ == "__main__":
    main()
