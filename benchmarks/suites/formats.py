"""Shuffled windows from each format, beside its own library."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from footage import real_data, scratch
from harness import Measure, Row, batches, calls, compare, elsewhere
from other_formats import EPISODES, STEPS, D4rl, Hdf5, Minari, Npz, Pictures, Zarr, columns

import uniframe_data as ud

BOTH, NUMBERS, CAMERA = (False, True), (False,), (True,)
FORMATS = {
    "ALOHA": (Hdf5("episode_{}.hdf5", "/", "observations/x", "action"), BOTH),
    "Rollouts": (Hdf5("episode_{}.hdf5", "/", "primary_images_jpeg", "actions"), CAMERA),
    "RoboSet": (Hdf5("a.h5", "Trial{}", "observations", "actions", compression="gzip"), NUMBERS),
    "ManiSkill": (Hdf5("a.h5", "traj_{}", "obs", "actions", 1, compression="gzip"), BOTH),
    "D4RL": (D4rl(), NUMBERS),
    "Minari HDF5": (Minari("hdf5"), BOTH),
    "Minari Arrow": (Minari("arrow"), NUMBERS),
    "zarr": (Zarr(), BOTH),
    "npz": (Npz(), BOTH),
    "JPEG files": (Pictures(), CAMERA),
}


class PerSample:
    def __init__(self, kind: Any, root: Path) -> None:
        self._kind, self._root, self._read = kind, root, None

    def __len__(self) -> int:
        return EPISODES * STEPS

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        self._read = self._read or self._kind.reader(self._root)
        episode, step = divmod(index, STEPS)
        pair, chunk = self._read(episode, slice(max(step - 1, 0), step + 1), slice(step, min(step + 16, STEPS)))
        return pair[[0, -1]], chunk[np.minimum(np.arange(16), len(chunk) - 1)]


def windows(root: Path, obs: str, action: str | None) -> Measure:
    offsets = {obs: [-1, 0]} | ({action: range(16)} if action else {})
    view = ud.SliceStackBatch(ud.open_dataset(root, "torch", keys=list(offsets)), offsets)
    return batches(ud.Loader(view, 64, drop_last=True), 0.5)


def label(name: str, has_camera: bool) -> str:
    return f"{name}, {'camera' if has_camera else 'low-dimensional'}"


def _tensordict(has_camera: bool) -> Row:
    from tensordict import TensorDict

    obs, actions = (torch.tensor(np.concatenate(parts)) for parts in zip(*columns(has_camera), strict=True))
    content = {"obs": obs, "action": actions, "episode": torch.arange(len(obs)) // STEPS}
    TensorDict(content, [len(obs)]).memmap(root := scratch(f"tensordict-{has_camera}"))
    theirs, history, chunk = TensorDict.load_memmap(root), torch.tensor([-1, 0]), torch.arange(16)

    def gather() -> object:
        rows = torch.randint(len(obs), (64, 1))
        first = rows - rows % STEPS
        return theirs["obs"][(rows + history).maximum(first)], theirs["action"][
            (rows + chunk).minimum(first + STEPS - 1)
        ]

    peers = {"tensordict, a batch at a time": calls(gather)}
    return compare(label("TensorDict", has_camera), windows(root, "obs", "action"), peers, 1 if has_camera else 10)


def _rlds(key: str) -> Row:
    root = real_data() / "rlds/bridge_debug/bridge_dataset/1.0.0"
    with (
        warnings.catch_warnings(action="ignore"),
        elsewhere("tfds_read", root, key, python=os.environ["TFDS_PYTHON"]) as tfds,
    ):
        ours, has_camera = windows(root, f"observation/{key}", "action"), key != "state"
        return compare(label("RLDS", has_camera), ours, {"TFDS": tfds}, 1 if has_camera else 10)


def run() -> Iterator[Row]:
    for name, (kind, variants) in FORMATS.items():
        for has_camera in variants:
            if not (root := scratch(f"format-{name}-{has_camera}")).exists():
                root.mkdir()
                kind.write(root, has_camera)
            loaders = {n: torch.utils.data.DataLoader(PerSample(kind, root), 64, True, num_workers=n) for n in (0, 2)}
            peers = {f"{kind.library} loop, {n} workers": batches(loader, 0.5, 2) for n, loader in loaders.items()}
            if has_camera and kind.library == "Minari":  # It takes seconds, and is all decoding.
                del peers["Minari loop, 0 workers"]
            yield compare(
                label(name, has_camera), windows(root, kind.obs, kind.action), peers, 1 if has_camera else 10, rounds=3
            )
    yield from map(_tensordict, BOTH)
    yield from map(_rlds, ("state", "image_0") if os.environ.get("TFDS_PYTHON") else ())
