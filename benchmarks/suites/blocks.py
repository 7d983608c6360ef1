"""`shuffle="blocks"` with its default pool of 1 GiB, on more than ten times as much in decoded frames."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from footage import CLIPS, FPS, STEPS, real_data, robot_steps, scratch
from harness import Row, batches, compare, elsewhere, whole_epoch
from suites.lerobot import CAMERAS, against_lerobot, windows, written_by_lerobot

import uniframe_data as ud

COPIES_OF_HUMANOID, COPIES_OF_RECORDING = 27, 8


def long_groups() -> Path:
    if not (root := scratch("long-gop")).exists():
        root.mkdir()
        for number, path in enumerate(sorted(real_data().glob(CLIPS["humanoid"])) * COPIES_OF_HUMANOID):
            shutil.copyfile(path, root / f"episode_{number}.mp4")
    return root


def native() -> Path:
    if not (root := scratch("native-large")).exists():
        columns, once = robot_steps(CAMERAS), scratch("native-once")
        with ud.DatasetWriter(once, FPS, storage={"observation.images.*": "video"}) as writer:
            for start in range(0, len(columns["action"]), STEPS):
                writer.add_episode({key: values[start : start + STEPS] for key, values in columns.items()})
        ud.convert_dataset([once] * COPIES_OF_RECORDING, root)
    return root


def _randomness(dataset: ud.Batch) -> Iterator[Row]:
    """Over 200 batches. A run is counted by the rows themselves: two rows within 100 steps are taken for one run."""
    found = {}
    for shuffle in ("blocks", True):
        loader = ud.Loader(dataset.with_indices(), 64, shuffle)
        rows = np.array([b["episode_index"] * 10_000 + b["step_index"] for b in itertools.islice(loader, 200)])
        apart = 1 + (np.diff(np.sort(rows), axis=1) > 100).sum(1)
        is_near = [np.abs(rows[n][:, None] - rows[n - 1]).min(1) <= 100 for n in range(1, len(rows))]
        found[shuffle] = np.mean(apart), np.mean([len(set(batch)) for batch in rows // 10_000]), 100 * np.mean(is_near)
    names = (
        "Separate runs in a batch of 64",
        "Episodes in a batch of 64",
        "Rows within 100 steps of one in the batch before",
    )
    for name, ours, theirs, unit in zip(names, found["blocks"], found[True], ("", "", "%"), strict=True):
        yield Row(name, [ours], "a full shuffle", [theirs], unit=unit, is_cost=False)


def run() -> Iterator[Row]:
    dataset = ud.open_dataset(root := long_groups(), "torch")
    ours, floor = whole_epoch(ud.Loader(dataset, 64, "blocks")), batches(ud.Loader(dataset, 64, False), 2)
    with elsewhere("torchcodec_read", root, 2) as torchcodec:
        yield compare("Long-GOP H.264, 64 frames", ours, {"torchcodec, 2 workers": torchcodec}, 20, floor, rounds=3)
    ours, floor = whole_epoch(windows(native(), "blocks")), batches(windows(native(), False), 2)
    yield against_lerobot(
        "Native format, two cameras, 64 windows", ours, written_by_lerobot(CAMERAS), 10, floor, rounds=3
    )
    yield from _randomness(dataset.to("numpy"))
