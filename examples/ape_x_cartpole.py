"""Ape-X on CartPole: actors that explore to different degrees, and one learner, over shared memory or Ray."""

import argparse
import copy
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from cartpole import act, evaluate, learn, new_network
from local_ray import local_ray

import uniframe_data as ud
import uniframe_interface as ui

OBS = np.zeros(4, np.float32)
STEP = {"obs": OBS, "action": 0, "reward": np.float32(0), "next_obs": OBS, "terminated": False, "truncated": False}


def publish(network: torch.nn.Module, path: Path) -> None:
    torch.save(network.state_dict(), path.with_suffix(".new"))
    os.replace(path.with_suffix(".new"), path)


def run_actor(buffer: Any, weights: Path, number: int, epsilon: float) -> None:
    env, network, rng = gym.make("CartPole-v1"), new_network(), np.random.default_rng(number)
    obs, _ = env.reset(seed=number)
    while True:
        network.load_state_dict(torch.load(weights))
        for _ in range(100):
            action = act(network, obs, epsilon, rng)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            buffer.add(
                obs=obs, action=action, reward=reward, next_obs=next_obs, terminated=terminated, truncated=truncated
            )
            obs = env.reset()[0] if terminated or truncated else next_obs
        time.sleep(0.1)  # CartPole is so cheap that the actors would leave the learner no core.


def run_learner(buffer: Any, network: torch.nn.Module, weights: Path, updates: int) -> None:
    target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), 1e-3)
    while not buffer.can_sample(500):
        time.sleep(0.1)
    for update in range(1, updates + 1):
        rows = buffer.sample(128)
        buffer.update_priorities(rows["index"], learn(network, target, optimizer, rows))
        if update % 50 == 0:
            publish(network, weights)
        if update % 250 == 0:
            print(f"update {update}, {len(buffer)} steps: return {(score := evaluate(network)):.0f}", flush=True)
            if score >= 195:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true", help="shard the buffer over Ray actors")
    parser.add_argument("--actors", type=int, default=3)
    parser.add_argument("--updates", type=int, default=20_000, help="it stops earlier at a return of 195")
    options = parser.parse_args()
    torch.manual_seed(0)
    settings = {"space": ui.infer_space(STEP), "backend": "torch", "sampler": ud.PrioritizedSampler(), "n_step": 3}
    with tempfile.TemporaryDirectory() as folder:  # On a cluster, this must be on a disk that all nodes see.
        publish(network := new_network(), weights := Path(folder, "weights.pt"))
        jobs = [(weights, number, 0.5 ** (1 + 3 * number / options.actors)) for number in range(options.actors)]
        if options.ray:
            with local_ray():
                import ray

                from uniframe_data.integrations.ray import RayReplayBuffer

                buffer = RayReplayBuffer(100_000, shards=2, **settings)
                actors = [ray.remote(num_cpus=0)(run_actor).remote(buffer, *job) for job in jobs]
                run_learner(buffer, network, weights, options.updates)
        else:
            buffer, context = ud.SharedReplayBuffer(100_000, **settings), multiprocessing.get_context("spawn")
            actors = [context.Process(target=run_actor, args=(buffer, *job), daemon=True) for job in jobs]
            for actor in actors:
                actor.start()
            run_learner(buffer, network, weights, options.updates)
            for actor in actors:
                actor.kill()  # That is safe, even in the middle of an add.


if __name__ == "__main__":
    main()
