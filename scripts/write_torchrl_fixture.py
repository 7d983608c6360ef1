"""Writes tests/fixtures/torchrl.zip: buffers as TorchRL dumps them. Run it where TorchRL is installed."""

import shutil
import tempfile
from pathlib import Path

import torch
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer


def steps(envs: int, start: int, stop: int) -> TensorDict:
    numbers = 100 * torch.arange(envs)[:, None] + torch.arange(start, stop)
    return TensorDict({"number": numbers, "next": {"done": (numbers % 5 == 4)[..., None]}}, numbers.shape)


CASES = {
    "ring": (LazyTensorStorage(10), [steps(1, 0, 7)[0], steps(1, 7, 13)[0]]),
    "envs": (LazyMemmapStorage(10, ndim=2), [steps(2, 0, 4), steps(2, 4, 8)]),
    "partial-envs": (LazyTensorStorage(40, ndim=2), [steps(2, 0, 3)]),
    "trajectories": (LazyTensorStorage(6), [steps(2, 0, 3)]),
}

with tempfile.TemporaryDirectory() as scratch:
    for name, (storage, additions) in CASES.items():
        buffer = ReplayBuffer(storage=storage)
        for addition in additions:
            buffer.extend(addition)
        buffer.dumps(f"{scratch}/{name}")
    shutil.make_archive(str(Path(__file__).parents[1] / "tests/fixtures/torchrl"), "zip", scratch)
