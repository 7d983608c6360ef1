"""Behaviour cloning in jax: two frames of history in, 16 actions out."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from networks_jax import Adam, forward, new_layers
from windows import SIDE, parse_arguments, report, size_of, training_windows

import uniframe_data as ud

PATCH = 8


def loss_of(layers: Any, rows: Any) -> jax.Array:
    count = len(rows["state"])
    features = [rows["state"].reshape(count, -1)]
    if "cameras" in rows:
        patches = rows["cameras"].reshape(count, -1, SIDE // PATCH, PATCH, SIDE // PATCH, PATCH, 3) / 255 - 0.5
        features.append(patches.mean((3, 5)).reshape(count, -1))
    predicted = forward(layers, jnp.concatenate(features, 1)).reshape(rows["action"].shape)
    return jnp.mean((predicted - rows["action"]) ** 2, where=~rows["is_pad"]["action"][..., None])


@jax.jit
def train(state: Adam, rows: Any) -> tuple[Adam, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(state.parameters, rows)
    return state.step(gradients), loss


def main() -> None:
    options = parse_arguments(__doc__)
    windows = training_windows(options.path).to("jax")
    inputs = size_of(windows, "state") + size_of(windows, "cameras") // PATCH**2
    state, losses = Adam.start(new_layers(jax.random.key(0), inputs, 256, size_of(windows, "action"))), []

    epochs = itertools.chain.from_iterable(itertools.repeat(ud.Loader(windows, options.batch_size)))
    for step, rows in zip(range(options.steps), epochs, strict=False):
        state, loss = train(state, rows)
        losses.append(float(loss))
        report(step, losses)


if __name__ == "__main__":
    main()
