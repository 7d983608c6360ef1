"""Reading robomimic files, beside a per-sample h5py loop in a torch DataLoader."""

import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np
import torch
from footage import footage, scratch
from harness import Row, batches, calls, compare
from PIL import Image

import uniframe_data as ud

DEMOS, STEPS = 50, 400
LOW_DIMENSIONAL = {"eef_pos": 3, "eef_quat": 4, "gripper_qpos": 2, "object": 10}


def _jpeg(frame: np.ndarray) -> np.ndarray:
    Image.fromarray(frame).save(output := io.BytesIO(), "JPEG", quality=90)
    return np.frombuffer(output.getvalue(), np.uint8)


def build(camera: str | None) -> Path:
    if (path := scratch(f"robomimic-{camera}.hdf5")).exists():
        return path
    rng, frames = np.random.default_rng(0), footage("arm", 128, 128, DEMOS * STEPS)
    with h5py.File(path, "w") as file:
        for number, clip in enumerate(np.split(frames, DEMOS)):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = rng.normal(size=(STEPS, 7))
            for key, size in LOW_DIMENSIONAL.items():
                demo[f"obs/{key}"] = rng.normal(size=(STEPS, size))
            if camera == "JPEG":
                rows = np.fromiter(map(_jpeg, clip), object)
                demo.create_dataset("obs/image", data=rows, dtype=h5py.vlen_dtype(np.uint8))
            elif camera:  # A chunk for each frame is the layout that suits the loop best.
                layout = {"compression": "gzip", "chunks": (1, 128, 128, 3)} if camera == "gzip" else {}
                demo.create_dataset("obs/image", data=clip, **layout)
    return path


class PerSample:
    """What people write: slices of open h5py datasets, padded at the edges."""

    def __init__(self, path: Path) -> None:
        self._path, self._demos = path, []

    def __len__(self) -> int:
        return DEMOS * STEPS

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not self._demos:
            self._demos = [(demo["actions"], dict(demo["obs"])) for demo in h5py.File(self._path)["data"].values()]
        (actions, observations), step = self._demos[index // STEPS], index % STEPS
        chunk, row = actions[step : step + 16], {}
        for key, dataset in observations.items():
            pair = dataset[max(step - 1, 0) : step + 1]
            if pair.dtype == object:
                pair = np.stack([Image.open(io.BytesIO(data)) for data in pair])
            row[key] = pair if step else pair[[0, 0]]
        return {"obs": row, "actions": chunk if len(chunk) == 16 else chunk[np.minimum(np.arange(16), len(chunk) - 1)]}


def bare_gather(dataset: ud.Batch) -> Any:
    """numpy alone, on decoded rows in memory, with the indices worked out beforehand."""
    rows = dataset.to("numpy")[:]
    history = np.random.default_rng(0).integers(1, len(dataset) - 16, (64, 64, 1)) + np.array([-1, 0])
    chunks = history[..., 1:] + np.arange(16)
    turn = iter(np.resize(np.arange(64), 10**7))

    def gather() -> object:
        number = next(turn)
        return [a.take(history[number], 0) for a in rows["obs"].values()], rows["actions"].take(chunks[number], 0)

    return calls(gather)


def bare_inflate(path: Path) -> Any:
    """libdeflate alone on a batch's 128 frames, in a thread for each core."""
    with h5py.File(path) as file:
        image = file["data/demo_0/obs/image"].id
        chunks = [image.read_direct_chunk((step, 0, 0, 0))[1] for step in range(128)]
    threads = ThreadPoolExecutor(cores := len(os.sched_getaffinity(0)))

    def inflate(first: int) -> None:
        for chunk in chunks[first::cores]:
            deflate.zlib_decompress(chunk, 128 * 128 * 3)

    return calls(lambda: list(threads.map(inflate, range(cores))))


def run() -> Iterator[Row]:
    for camera, target in [(None, 50), ("raw", 10), ("gzip", 2), ("JPEG", 2)]:
        dataset = ud.open_dataset(path := build(camera), "torch")
        ours = ud.Loader(ud.SliceStackBatch(dataset, {"obs": [-1, 0], "actions": range(16)}), 64, drop_last=True)
        peers = {
            f"h5py loop, {n} workers": batches(torch.utils.data.DataLoader(PerSample(path), 64, True, num_workers=n))
            for n in (0, 2)
        }
        name = f"robomimic, {f'{camera} camera' if camera else 'low-dimensional keys'}"
        floor = None if camera == "JPEG" else bare_inflate(path) if camera == "gzip" else bare_gather(dataset)
        yield compare(name, batches(ours), peers, target, floor)
