"""What FastTD3, DreamerV3 and RLPD ask of a buffer, beside the plain arrays that people write for them."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from fresh import in_new_process
from harness import Measure, Row, calls, compare
from replay_data import BATCH, transitions

import uniframe_data as ud

ENVS, TIMES, SAMPLE = 4096, 256, 32_768


def steps_of_many_envs() -> list[dict[str, torch.Tensor]]:
    """48 floats of observation and 12 of action. Each step continues the one before, and the first the last."""
    obs = torch.rand(8, ENVS, 48)
    return [
        {
            "obs": obs[step],
            "action": torch.rand(ENVS, 12),
            "reward": torch.rand(ENVS),
            "next_obs": obs[(step + 1) % len(obs)],
            "terminated": torch.rand(ENVS) < 0.002,
            "truncated": torch.zeros(ENVS, dtype=torch.bool),
        }
        for step in range(len(obs))
    ]


class TorchRing:
    """A tensor for each key, with an axis for time and one for envs. It checks nothing, and knows no episodes."""

    def __init__(self, step: dict[str, torch.Tensor]) -> None:
        self.columns = {key: rows.new_zeros(TIMES, *rows.shape) for key, rows in step.items()}
        self.count = 0

    def add(self, **step: torch.Tensor) -> None:
        for key, rows in step.items():
            self.columns[key][self.count % TIMES] = rows
        self.count += 1

    def sample(self, count: int) -> dict[str, torch.Tensor]:
        rows = torch.randint(min(self.count, TIMES) * ENVS, (count,))
        return {key: column.flatten(0, 1)[rows] for key, column in self.columns.items()}


def on_one_thread(measure: Measure) -> Measure:
    """torch copies on every core, and `add` on one."""

    def measured() -> float:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        cost = measure()
        torch.set_num_threads(threads)
        return cost

    return measured


def _many_envs() -> Iterator[Row]:
    steps = itertools.cycle(steps_of_many_envs())
    buffers: list[Any] = [ud.ReplayBuffer(TIMES * ENVS, ENVS, backend="torch"), TorchRing(next(steps))]
    for buffer in buffers:
        for _ in range(TIMES):
            buffer.add(**next(steps))
    ours, ring = (calls(lambda each=each: (each.add(**next(steps)), each.sample(SAMPLE)), 0.5) for each in buffers)
    yield compare("4,096 envs: add, and sample 32,768", ours, {"a torch ring": ring}, 2)
    ours, ring = (calls(lambda each=each: each.add(**next(steps))) for each in buffers)
    yield compare("4,096 envs: add", ours, {"a torch ring": ring}, 0.8, floor=on_one_thread(ring))


def _write_back() -> Row:
    columns = {key: rows.copy() for key, rows in transitions(100_000).items()}
    columns["latent"] = np.ones((100_000, 512), np.float32)
    buffer = ud.ReplayBuffer(100_000, sampler=ud.SliceSampler(64))
    buffer.extend(**columns)
    latents = np.zeros((16, 64, 512), np.float32)
    rng = np.random.default_rng(0)

    def with_numpy() -> dict[str, np.ndarray]:
        rows = rng.integers(100_000 - 64, size=(16, 1)) + np.arange(64)
        sample = {key: column[rows] for key, column in columns.items()}
        columns["latent"][rows] = latents
        return sample

    ours = calls(lambda: buffer.update(buffer.sample(16)["index"], latent=latents))
    return compare("Sample 16 slices of 64, and write back 512 floats", ours, {"numpy": calls(with_numpy)}, 1)


def _mixture() -> Row:
    offline = ud.Sampling(data := ud.from_arrays(transitions()), ud.UniformSampler())
    online = ud.ReplayBuffer(100_000)
    online.extend(**transitions(100_000))
    mixture = ud.Sampling(ud.CombinedBatch([data, online]), ud.MixtureSampler([0.5, 0.5]))

    def by_hand() -> dict[str, np.ndarray]:
        first, second = offline.sample(BATCH // 2), online.sample(BATCH // 2)
        return {key: np.concatenate([first[key], second[key]]) for key in first}

    return compare(
        "Sample half offline, half online",
        calls(lambda: mixture.sample(BATCH)),
        {"two samples, joined": calls(by_hand)},
    )


def first_use() -> float:
    began = time.perf_counter()
    buffer = ud.ReplayBuffer(100_000, sampler=ud.PrioritizedSampler())
    buffer.add(**{key: rows[0] for key, rows in transitions(1).items()})
    buffer.sample(BATCH)
    return time.perf_counter() - began


def _cold_start() -> Row:
    def measure(waits: str) -> float:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            return in_new_process(first_use, variables={"NUMBA_CACHE_DIR": cache, "UNIFRAME_WAIT_FOR_COMPILER": waits})

    name = "First add and prioritized sample, nothing compiled"
    return compare(name, lambda: measure(""), {"a budget": lambda: 2.0}, 1, rounds=3)


def run() -> Iterator[Row]:
    yield from _many_envs()
    yield _write_back()
    yield _mixture()
    yield _cold_start()
