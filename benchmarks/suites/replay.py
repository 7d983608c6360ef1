"""A full buffer of a million rows, beside cpprb, Stable-Baselines3, TorchRL and flashbax."""

import itertools
from collections.abc import Iterator
from typing import Any

import cpprb
import flashbax
import jax
import numpy as np
from gymnasium import spaces
from harness import Measure, Row, calls, compare, torchrl_releases
from replay_data import BATCH, ROWS, steps, transitions
from stable_baselines3.common import buffers

import uniframe_data as ud

FIELDS = {key: {"shape": values.shape[1:] or 1, "dtype": values.dtype} for key, values in transitions().items()}


def ours(**options: Any) -> ud.ReplayBuffer:
    buffer = ud.ReplayBuffer(ROWS, **options)
    buffer.extend(**transitions())
    return buffer


def sampling(buffer: Any) -> Measure:
    return calls(lambda: buffer.sample(BATCH))


def of_cpprb(kind: Any) -> Any:
    buffer = kind(ROWS, FIELDS)
    buffer.add(**transitions())
    return buffer


def of_sb3(kind: Any, **options: Any) -> Any:
    buffer = kind(ROWS, spaces.Box(0, 1, (17,)), spaces.Box(0, 1, (6,)), "cpu", **options)
    arrays = buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations, buffer.dones
    for array, values in zip(arrays, transitions().values(), strict=True):
        array[:, 0] = values
    buffer.full = True
    return buffer


def bare_gather() -> Measure:
    """numpy alone: one take from packed rows, which are not split into keys."""
    table, rng = np.random.default_rng(0).random((ROWS, 42), np.float32), np.random.default_rng(0)
    return calls(lambda: table.take((rng.random(BATCH) * ROWS).astype(np.int64), 0))


def _in_jax() -> Row:
    theirs, buffer = flashbax.make_item_buffer(ROWS, 1, BATCH, add_batches=True), ours(backend="jax")
    state, sample = theirs.add(theirs.init(steps(1)[0]), transitions()), jax.jit(theirs.sample)
    keys = itertools.cycle(list(jax.random.split(jax.random.key(0), 4096)))  # Splitting them is not counted.
    peer = calls(lambda: jax.block_until_ready(sample(state, next(keys))))
    return compare("Sample, jax", calls(lambda: jax.block_until_ready(buffer.sample(BATCH))), {"flashbax": peer}, 1.5)


def _adding() -> Row:
    buffer, theirs, rows = ours(), of_sb3(buffers.ReplayBuffer), itertools.cycle(steps())
    order, infos = ("obs", "next_obs", "action", "reward", "terminated"), [{}]
    batched = itertools.cycle([[row[key][None] for key in order] for row in steps()])
    peer = calls(lambda: theirs.add(*next(batched), infos))
    return compare("Add a step", calls(lambda: buffer.add(**next(rows))), {"Stable-Baselines3": peer}, 1)


def _prioritized() -> Row:
    buffer, theirs = ours(sampler=ud.PrioritizedSampler()), of_cpprb(cpprb.PrioritizedReplayBuffer)
    errors = itertools.cycle(np.random.default_rng(0).exponential(size=(999, BATCH)).astype(np.float32))
    cost = calls(lambda: buffer.update_priorities(buffer.sample(BATCH)["index"], next(errors)))
    peer = calls(lambda: theirs.update_priorities(theirs.sample(BATCH, 0.4)["indexes"], next(errors)))
    return compare("Prioritized sample and update", cost, {"cpprb": peer}, 4)


def run() -> Iterator[Row]:
    yield compare(
        "Sample, numpy", sampling(ours()), {"cpprb": sampling(of_cpprb(cpprb.ReplayBuffer))}, 2, bare_gather()
    )
    with torchrl_releases("sample", "tensor", "uniform") as torchrl:
        peers = {"Stable-Baselines3": sampling(of_sb3(buffers.ReplayBuffer)), **torchrl}
        yield compare("Sample, torch", sampling(ours(backend="torch")), peers, 3, bare_gather())
    yield _in_jax()
    yield _adding()
    yield _prioritized()
    peers = {"Stable-Baselines3": sampling(of_sb3(buffers.NStepReplayBuffer, n_steps=3))}
    yield compare("3-step sample, torch", sampling(ours(backend="torch", n_step=3)), peers, 3)
    buffer, rows = ours(backend="torch", sampler=ud.SliceSampler(64)), itertools.cycle(steps())
    with torchrl_releases("sample", "tensor", "slices") as torchrl:
        cost = calls(lambda: (buffer.add(**next(rows)), buffer.sample(16)))
        yield compare("Add, then 16 slices of 64, torch", cost, torchrl, 30)
