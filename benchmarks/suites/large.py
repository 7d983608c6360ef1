"""Opening other people's large datasets. The peer is uniframe itself, checking every file with an empty cache."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from footage import scratch
from fresh import in_new_process
from harness import ROUNDS, Row
from suites.lerobot import CAMERAS, written_by_lerobot

import uniframe_data as ud

EPISODES, DEMOS, STEPS, COPIES = 50_000, 20_000, 20, 40
VIEWS = ("wrist", "left", "right")


def _write_clip(path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=15, options={"g": "2"})
        stream.width = stream.height = 32
        for frame in np.random.default_rng(0).integers(0, 256, (STEPS, 32, 32, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())


def many_episodes() -> Path:
    """LeRobot v2.1 with three cameras. The episodes are tiny, since it is their number that costs."""
    if ((root := scratch("many-episodes")) / "meta" / "info.json").exists():
        return root
    _write_clip(clip := scratch("clip.mp4"))
    steps = np.arange(STEPS)
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(STEPS * 7, np.float32), 7)
    for number in range(EPISODES):
        chunk, name = f"chunk-{number // 1000:03d}", f"episode_{number:06d}"
        paths = [
            root / "data" / chunk / f"{name}.parquet",
            *(root / "videos" / chunk / v / f"{name}.mp4" for v in VIEWS),
        ]
        for path in paths if number % 1000 == 0 else ():
            path.parent.mkdir(parents=True, exist_ok=True)
        columns = {"observation.state": vectors, "action": vectors, "timestamp": np.float32(steps / 15)}
        columns |= {"frame_index": steps, "episode_index": steps * 0 + number, "task_index": steps * 0}
        pq.write_table(pa.table(columns), paths[0])
        for path in paths[1:]:
            shutil.copyfile(clip, path)
    (root / "meta").mkdir()
    entries = (json.dumps({"episode_index": n, "tasks": ["pick"], "length": STEPS}) for n in range(EPISODES))
    (root / "meta" / "episodes.jsonl").write_text("\n".join(entries))
    (root / "meta" / "tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": "pick"}))
    features = {view: {"dtype": "video", "shape": [32, 32, 3]} for view in VIEWS}
    (root / "meta" / "info.json").write_text(json.dumps({"codebase_version": "v2.1", "fps": 15, "features": features}))
    return root


def many_demos() -> Path:
    if not (path := scratch("many-demos.hdf5")).exists():
        keys = ["actions", "states", *(f"{side}/{name}" for side in ("obs", "next_obs") for name in "abcd")]
        with h5py.File(path, "w") as file:
            for number in range(DEMOS):
                for key in keys:
                    file[f"data/demo_{number}/{key}"] = np.zeros((STEPS, 7))
    return path


def large_videos() -> Path:
    """LeRobot v3.0, with LeRobot's own packets many times over."""
    if not (root := scratch("large-videos")).exists():
        ud.convert_dataset([written_by_lerobot(CAMERAS)] * COPIES, root, to="lerobot")
    return root


def to_first_batch(path: str, checks: str) -> float:
    ud.open_dataset(written_by_lerobot(CAMERAS))[0]  # Imports are not timed.
    began = time.perf_counter()
    dataset = ud.open_dataset(path, check_files=bool(checks) or None)
    next(iter(ud.Loader(dataset, 64)))
    return time.perf_counter() - began


def _twice(path: Path, checks: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        first, again = (in_new_process(to_first_batch, path, checks, variables={"UNIFRAME_CACHE": cache}) for _ in "12")
    return first, again


def first_frame(root: str) -> tuple[float, float]:
    """Ours and PyAV's time for a frame in the middle of a file that neither has opened, with the codec loaded."""
    camera = f"observation.images.{CAMERAS[1]}"
    ud.open_dataset(written_by_lerobot(CAMERAS), keys=f"observation.images.{CAMERAS[0]}")[0]
    dataset = ud.open_dataset(root, keys=camera)
    *_, path, _ = paths = sorted((Path(root) / "videos" / camera).rglob("*.mp4"))
    began = time.perf_counter()
    with av.open(str(path)) as container:
        container.seek(container.duration // 2)
        next(container.decode(video=0)).to_ndarray(format="rgb24")
    theirs = time.perf_counter() - began
    counts = [av.open(str(each)).streams.video[0].frames for each in paths[:-1]]
    began = time.perf_counter()
    dataset[sum(counts) - counts[-1] // 2]
    return time.perf_counter() - began, theirs


def run() -> Iterator[Row]:
    root = many_episodes()
    os.sync()
    checked, remembered = _twice(root, "checks")
    firsts, agains = map(list, zip(*(_twice(root, "") for _ in range(3)), strict=True))
    name = "50,000 LeRobot v2.1 episodes, opening and the first batch"
    yield Row(name, firsts, "checking every file", [checked] * 3, 10)
    yield Row(f"{name}, again", agains, "checking every file", [checked] * 3, 100)
    yield Row(f"{name}, again, with `check_files`", [remembered], "checking every file", [checked])
    first, again = _twice(many_demos(), "")
    yield Row("20,000 robomimic demos, opening and the first batch, again", [again], "the first time", [first])
    ours, theirs = map(list, zip(*(in_new_process(first_frame, large_videos()) for _ in range(ROUNDS)), strict=True))
    yield Row("The first frame of a large v3.0 video", ours, "a seek in PyAV", theirs, 1 / 3)
