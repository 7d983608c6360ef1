"""A jitted scan that adds a step of 16 envs and samples, on a full buffer of a million steps, beside flashbax."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import flashbax
import jax
import jax.numpy as jnp
from harness import Measure, Row, compare
from replay_data import BATCH, ROWS, transitions

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.integrations.jax import FunctionalBuffer

ENVS = 16
STEPS = 500
SLICES, LENGTH = 16, 64


def by_env() -> dict[str, Any]:
    return {key: jnp.asarray(rows.reshape(ENVS, -1, *rows.shape[1:])) for key, rows in transitions().items()}


def by_time() -> dict[str, Any]:
    return {key: rows.swapaxes(0, 1) for key, rows in by_env().items()}


def scanning(state: Any, step: Callable[[Any, Any, Any], tuple[Any, Any]]) -> Measure:
    """The newest sample is part of what the scan carries, so that the compiler cannot leave any of it out."""
    inputs = {key: rows[:STEPS] for key, rows in by_time().items()}, jax.random.split(jax.random.key(0), STEPS)
    first = jax.tree.map(lambda rows: rows[0], inputs)
    carried = state, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, *first)[1])

    @functools.partial(jax.jit, donate_argnums=0)
    def scan(carried: Any) -> Any:
        return jax.lax.scan(lambda carried, given: (step(carried[0], *given), None), carried, inputs)[0]

    def measure() -> float:
        nonlocal carried
        began = time.perf_counter()
        carried = jax.block_until_ready(scan(carried))
        return (time.perf_counter() - began) / STEPS

    measure()
    return measure


def ours(sampler: ud.Sampler, count: int) -> Measure:
    space = ui.infer_space({key: rows[0] for key, rows in transitions().items()})
    buffer = FunctionalBuffer(ROWS, space, ENVS, sampler)

    def step(state: Any, rows: Any, key: Any) -> tuple[Any, Any]:
        state = buffer.add(state, **rows)
        sample = buffer.sample(state, key, count)
        if "weight" in sample:
            state = buffer.update_priorities(state, sample["index"], sample["reward"])
        return state, sample

    return scanning(jax.jit(buffer.extend)(buffer.init(), **by_time()), step)


def of_flashbax(count: int, length: int, is_prioritized: bool = False) -> Measure:
    make = flashbax.make_prioritised_trajectory_buffer if is_prioritized else flashbax.make_trajectory_buffer
    buffer = make(ENVS, count, length, period=1, min_length_time_axis=length, max_length_time_axis=ROWS // ENVS)

    def step(state: Any, rows: Any, key: Any) -> tuple[Any, Any]:
        state = buffer.add(state, jax.tree.map(lambda values: values[:, None], rows))
        sample = buffer.sample(state, key)
        if is_prioritized:
            state = buffer.set_priorities(state, sample.indices, sample.experience["reward"][:, 0])
        return state, sample

    empty = buffer.init({key: rows[0] for key, rows in transitions().items()})
    return scanning(jax.jit(buffer.add)(empty, by_env()), step)


def run() -> Iterator[Row]:
    yield compare("Add, and sample 256", ours(ud.UniformSampler(), BATCH), {"flashbax": of_flashbax(BATCH, 1)}, 1.2)
    peers = {"flashbax": of_flashbax(SLICES, LENGTH)}
    crossing = ours(ud.SliceSampler(LENGTH, cross_episodes=True), SLICES)
    yield compare("Add, and sample 16 slices of 64", crossing, peers, 1.2)
    yield compare("The same, ours within episodes", ours(ud.SliceSampler(LENGTH), SLICES), peers, 1.2)
    peers = {"flashbax": of_flashbax(BATCH, 1, is_prioritized=True)}
    yield compare("Add, sample 256 and set priorities", ours(ud.PrioritizedSampler(), BATCH), peers, 2)
