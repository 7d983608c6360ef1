"""TorchRL's replay buffer: JOB [STORAGE SAMPLER ROWS]. A round may name another job."""

import functools
import itertools
import sys
from collections.abc import Callable

import torch
from harness import calls, serve
from replay_data import BATCH, EPISODE, ROWS, steps, transitions
from tensordict import TensorDict
from torchrl import data

STORAGES = {"list": data.ListStorage, "memory map": data.LazyMemmapStorage, "tensor": data.LazyTensorStorage}
SAMPLERS = {
    "uniform": lambda rows: data.RandomSampler(),
    "without replacement": lambda rows: data.SamplerWithoutReplacement(),
    "prioritized": lambda rows: data.PrioritizedSampler(rows, 0.6, 0.4),
    "slices": lambda rows: data.SliceSampler(slice_len=64, traj_key="episode"),
}


def job(name: str, storage: str = "tensor", sampler: str = "uniform", rows: int = ROWS) -> Callable[[], object]:
    rows = int(rows)
    content = TensorDict({key: torch.tensor(values) for key, values in transitions(rows).items()}, [rows])
    if sampler == "slices":
        content["episode"] = torch.arange(rows) // EPISODE

    def populate() -> data.ReplayBuffer:
        size = 16 * 64 if sampler == "slices" else BATCH
        buffer = data.ReplayBuffer(storage=STORAGES[storage](rows), sampler=SAMPLERS[sampler](rows), batch_size=size)
        buffer.extend(content)
        return buffer

    buffer = populate()
    if sampler == "slices":
        added = itertools.cycle([content[row] for row in range(len(steps()))])
        return lambda: (buffer.add(next(added)), buffer.sample())
    stream = itertools.chain.from_iterable(itertools.repeat(buffer))
    return {"sample": buffer.sample, "iterate": lambda: next(stream), "populate": populate}[name]


if __name__ == "__main__":
    prepared = functools.cache(lambda name: calls(job(name, *sys.argv[2:])))
    serve(lambda name=sys.argv[1]: prepared(name)())
