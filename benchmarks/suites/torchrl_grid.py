"""TorchRL's own benchmark grid, with 10,000 rows as there, and batches of 256."""

import functools
import itertools
from collections.abc import Iterator

import torch
from footage import scratch
from harness import Row, calls, compare, torchrl_releases
from replay_data import BATCH, transitions

import uniframe_data as ud

ROWS = 10_000
SAMPLERS = {
    "uniform": ud.UniformSampler,
    "without replacement": ud.WithoutReplacementSampler,
    "prioritized": ud.PrioritizedSampler,
}


def _job(name: str, storage: str, sampler: str) -> object:
    """uniframe has no list storage: its tensors stand against TorchRL's list."""
    rows = {key: torch.tensor(values) for key, values in transitions(ROWS).items()}

    def populate() -> ud.ReplayBuffer:
        path = scratch("grid") if storage == "memory map" else None
        buffer = ud.ReplayBuffer(ROWS, backend="torch", sampler=SAMPLERS[sampler](), path=path)
        buffer.extend(**rows)
        buffer.sample(1)  # Priorities are set when they are first needed.
        return buffer

    stream = iter(ud.Loader(buffer := populate(), BATCH))
    return {"sample": lambda: buffer.sample(BATCH), "iterate": lambda: next(stream), "populate": populate}[name]


def run() -> Iterator[Row]:
    for storage, sampler in itertools.product(("list", "memory map", "tensor"), SAMPLERS):
        with torchrl_releases("any", storage, sampler, ROWS) as releases:
            for name in ("sample", "iterate", "populate"):
                ours = calls(_job(name, storage, sampler), 0.2)
                peers = {release: functools.partial(measure, name) for release, measure in releases.items()}
                yield compare(f"{name.title()}, {storage}, {sampler}", ours, peers, 1, rounds=3)
