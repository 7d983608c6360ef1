"""Soft actor-critic on Pendulum in jax."""

import argparse
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from networks_jax import Adam, forward, new_layers

import uniframe_data as ud
from uniframe_data.integrations.gymnasium import record

TORQUE, TEMPERATURE, WIDTH = 2.0, 0.1, 96


class Agent(NamedTuple):
    actor: Adam
    critics: Adam
    targets: Any


@jax.jit
def policy(layers: Any, obs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An action, and its log-probability but for a constant."""
    mean, log_spread = jnp.split(forward(layers, obs), 2, -1)
    squashed = jnp.tanh(mean + jnp.exp(log_spread := jnp.clip(log_spread, -5, 2)) * noise)
    return TORQUE * squashed, -(noise**2 / 2 + log_spread + jnp.log(1 - squashed**2 + 1e-6)).sum(-1)


def values(critics: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.stack([forward(layers, jnp.concatenate([obs, action], -1))[:, 0] for layers in critics])


def soft_value(actor: Any, critics: Any, obs: jax.Array, noise: jax.Array) -> jax.Array:
    action, log_probability = policy(actor, obs, noise)
    return values(critics, obs, action).min(0) - TEMPERATURE * log_probability


@jax.jit
def learn(agent: Agent, rows: Any, seed: int) -> Agent:
    noise = jax.random.normal(jax.random.key(seed), (2, *rows["action"].shape))
    ahead = soft_value(agent.actor.parameters, agent.targets, rows["next_obs"], noise[0])
    goal = rows["reward"] + rows["discount"] * ahead * ~rows["terminated"]
    critic_gradients = jax.grad(lambda c: jnp.mean((values(c, rows["obs"], rows["action"]) - goal) ** 2))
    critics = agent.critics.step(critic_gradients(agent.critics.parameters), 2e-3)
    actor_gradients = jax.grad(lambda a: -soft_value(a, critics.parameters, rows["obs"], noise[1]).mean())
    targets = jax.tree.map(lambda old, new: old + 0.02 * (new - old), agent.targets, critics.parameters)
    return Agent(agent.actor.step(actor_gradients(agent.actor.parameters)), critics, targets)


def evaluate(agent: Agent, episodes: int = 10) -> float:
    envs, total = gym.make_vec("Pendulum-v1", episodes, "sync"), 0.0
    obs, _ = envs.reset(seed=1000)
    for _ in range(200):
        obs, rewards, *_ = envs.step(np.asarray(policy(agent.actor.parameters, obs, np.zeros((episodes, 1)))[0]))
        total += rewards.mean()
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="it stops earlier at a return of -250")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, keys = np.random.default_rng(options.seed), jax.random.split(jax.random.key(options.seed), 3)
    critics = [new_layers(key, 4, WIDTH, WIDTH, 1) for key in keys[1:]]
    agent = Agent(Adam.start(new_layers(keys[0], 3, WIDTH, WIDTH, 2)), Adam.start(critics), critics)

    buffer = ud.ReplayBuffer(100_000, backend="jax", seed=options.seed, n_step=1, gamma=0.98)
    env = record(gym.make("Pendulum-v1"), buffer)
    obs, _ = env.reset(seed=options.seed)
    for step in range(1, options.steps + 1):
        obs, _, _, truncated, _ = env.step(np.asarray(policy(agent.actor.parameters, obs, rng.normal(size=1))[0]))
        if truncated:
            obs, _ = env.reset()
        if buffer.can_sample(500):
            agent = learn(agent, buffer.sample(128), step)
        if step % 1000 == 0:
            print(f"step {step}: return {(score := evaluate(agent)):.0f}", flush=True)
            if score >= -250:
                break


if __name__ == "__main__":
    main()
