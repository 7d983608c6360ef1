"""DQN on CartPole, with the envs, the replay buffer and the learning all inside one jitted scan."""

import argparse
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from networks_jax import Adam, forward, new_layers

import uniframe_interface as ui
from uniframe_data.integrations.jax import FunctionalBuffer

ENVS = 16
CHUNK = 1000
STATE = ui.BoxSpace(shape=(4,), dtype="float32")
FLAG = ui.BoxSpace(shape=(), dtype="bool")
SPACE = ui.DictSpace(
    {
        "obs": STATE,
        "action": ui.BoxSpace(shape=(), dtype="int32"),
        "reward": ui.BoxSpace(shape=(), dtype="float32"),
        "next_obs": STATE,
        "terminated": FLAG,
        "truncated": FLAG,
    }
)
buffer = FunctionalBuffer(100_000, SPACE, ENVS, n_step=3)


class Run(NamedTuple):
    """All that changes from one step to the next."""

    obs: Any
    lengths: Any
    replay: Any
    optimizer: Adam
    target: Any


def push_cart(obs: Any, action: Any) -> Any:
    """The cart and pole of Barto, Sutton and Anderson (1983), 20 ms later."""
    _, speed, angle, spin = obs.T
    push = (20.0 * action - 10 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
    return obs + 0.02 * jnp.stack([speed, push - turn * jnp.cos(angle) / 22, spin, turn], 1)


def new_carts(key: Any) -> Any:
    return jax.random.uniform(key, (ENVS, 4), minval=-0.05, maxval=0.05)


def loss(layers: Any, target: Any, rows: Any) -> Any:
    ahead = forward(target, rows["next_obs"]).max(1) * ~rows["terminated"]
    values = jnp.take_along_axis(forward(layers, rows["obs"]), rows["action"][:, None], 1)[:, 0]
    return jnp.mean((rows["reward"] + rows["discount"] * ahead - values) ** 2)


def step(run: Run, number: Any) -> tuple[Run, Any]:
    keys = jax.random.split(jax.random.fold_in(jax.random.key(0), number), 4)
    explores = jax.random.uniform(keys[0], (ENVS,)) < jnp.maximum(0.05, 1 - number / 1000)
    best = forward(run.optimizer.parameters, run.obs).argmax(1)
    action = jnp.where(explores, jax.random.randint(keys[1], (ENVS,), 0, 2), best)
    next_obs = push_cart(run.obs, action)
    lengths = run.lengths + 1
    terminated = (jnp.abs(next_obs[:, 0]) > 2.4) | (jnp.abs(next_obs[:, 2]) > 0.21)
    flags = {"terminated": terminated, "truncated": lengths == 500}
    replay = buffer.add(run.replay, obs=run.obs, action=action, reward=jnp.ones(ENVS), next_obs=next_obs, **flags)

    rows = buffer.sample(replay, keys[2], 128)
    optimizer = run.optimizer.step(jax.grad(loss)(run.optimizer.parameters, run.target, rows))
    target = jax.tree.map(lambda old, new: 0.98 * old + 0.02 * new, run.target, optimizer.parameters)

    ended = terminated | flags["truncated"]
    obs = jnp.where(ended[:, None], new_carts(keys[3]), next_obs)
    return Run(obs, lengths * ~ended, replay, optimizer, target), lengths * ended


@functools.partial(jax.jit, donate_argnums=0)
def train(run: Run, first: Any) -> tuple[Run, Any]:
    run, returns = jax.lax.scan(step, run, first + jnp.arange(CHUNK))
    return run, returns.sum() / jnp.count_nonzero(returns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000, help="for each env")
    options = parser.parse_args()
    layers = new_layers(jax.random.key(1), 4, 128, 128, 2)
    run = Run(new_carts(jax.random.key(2)), jnp.zeros(ENVS, jnp.int32), buffer.init(), Adam.start(layers), layers)
    run = jax.tree.map(jnp.copy, run)  # An array that is there twice cannot be donated.
    for first in range(0, options.steps, CHUNK):
        run, score = train(run, first)
        print(f"step {first + CHUNK}: return {score:.0f}", flush=True)


if __name__ == "__main__":
    main()
