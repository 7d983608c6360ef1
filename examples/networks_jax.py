"""The little that the jax examples need of a neural-network library."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


def new_layers(key: jax.Array, *sizes: int) -> list[tuple[jax.Array, jax.Array]]:
    shapes = zip(jax.random.split(key, len(sizes) - 1), itertools.pairwise(sizes), strict=True)
    return [(jax.random.uniform(k, shape, minval=-1) / shape[0] ** 0.5, jnp.zeros(shape[1])) for k, shape in shapes]


def forward(layers: list[tuple[jax.Array, jax.Array]], x: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


class Adam(NamedTuple):
    parameters: Any
    mean: Any
    variance: Any
    count: Any

    @staticmethod
    def start(parameters: Any) -> "Adam":
        zeros = jax.tree.map(jnp.zeros_like, parameters)
        return Adam(parameters, zeros, zeros, jnp.zeros(()))

    def step(self, gradients: Any, rate: float = 1e-3) -> "Adam":
        mean = jax.tree.map(lambda old, g: 0.9 * old + 0.1 * g, self.mean, gradients)
        variance = jax.tree.map(lambda old, g: 0.999 * old + 0.001 * g**2, self.variance, gradients)
        count = self.count + 1
        size = rate * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        moved = jax.tree.map(lambda p, m, v: p - size * m / (jnp.sqrt(v) + 1e-8), self.parameters, mean, variance)
        return Adam(moved, mean, variance, count)
