"""The whole job in small: a simulated arm is recorded, read back, and cloned from its camera, in numpy."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host

from ..batches import SliceStackBatch
from ..datasets import DatasetWriter
from ..formats import open_dataset
from ..loading import Loader

_SIDE = 96
_EPISODES = 60
_STEPS = 30
_CHUNK = 16
_EPOCHS = 5


def _picture(hand: Host, goal: Host) -> Host:
    """A red hand and a green goal, on a table from -1 to 1."""
    y, x = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j]
    spots = [np.exp(-((x - at[0]) ** 2 + (y - at[1]) ** 2) * 30) for at in (hand, goal)]
    return (np.stack([*spots, 0.3 + 0.1 * x], -1) * 255).astype(np.uint8)


def _record(path: Path) -> None:
    rng = np.random.default_rng(0)
    with DatasetWriter(path, fps=30, storage={"camera": "video"}) as writer:
        for _ in range(_EPISODES):
            hand, goal = rng.uniform(-0.7, 0.7, (2, 2)).astype(np.float32)
            for _ in range(_STEPS):
                writer.add({"camera": _picture(hand, goal), "hand": hand, "action": goal - hand})
                hand = hand + 0.05 * (goal - hand)
            writer.end_episode({"task": "reach the green spot"}, wait=False)


def _features(rows: Any) -> Host:
    coarse = rows["camera"][:, :, 6::12, 6::12, :2] / 255
    return coarse.reshape(len(coarse), -1)


def run_demo(path: Path) -> Iterator[str]:
    """Does the job, and says what it did."""
    _record(path)
    dataset = open_dataset(path)
    raw = len(dataset) * dataset.space.leaves["camera",].row_bytes
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    yield f"Recorded {_EPISODES} episodes: {raw / 1e6:.0f} MB of frames in {size / 1e6:.2f} MB, as lossy H.264."
    yield repr(dataset)
    loader = Loader(SliceStackBatch(dataset, {"camera": [-1, 0], "action": range(_CHUNK)}), batch_size=64)
    yield f"Training a linear policy on shuffled windows: two frames in, {_CHUNK} actions out."
    weights = np.zeros((2 * 8 * 8 * 2, _CHUNK * 2))
    for epoch in range(_EPOCHS):
        losses = []
        began = time.perf_counter()
        for rows in loader:
            inputs = _features(rows)
            is_real = ~rows["is_pad"]["action"].repeat(2, 1)
            error = (inputs @ weights - rows["action"].reshape(len(inputs), -1)) * is_real
            weights -= 2 * inputs.T @ error / len(inputs)
            losses.append(np.square(error).sum() / is_real.sum())
        rate = len(dataset) / (time.perf_counter() - began)
        yield f"  epoch {epoch + 1}: loss {np.mean(losses):.4f}, {rate:,.0f} samples/s"
