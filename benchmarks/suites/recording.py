"""The native format beside LeRobot's, on the same footage: size, quality, recording and reading."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from footage import EPISODES, FPS, STEPS, footage, robot_steps, scratch
from harness import Row, batches, compare, elsewhere

import uniframe_data as ud

from .lerobot import CAMERAS, against_lerobot, codec_alone, windows, written_by_lerobot

TIMED_STEPS = 2 * STEPS


def record(root: Path, clips: list[str], count: int) -> float:
    """The time of one step. Each episode is durable before the next begins, as in LeRobot."""
    columns = robot_steps(clips, count)
    shutil.rmtree(root, ignore_errors=True)
    began = time.perf_counter()
    with ud.DatasetWriter(root, FPS, storage={"observation.images.*": "video"}) as writer:
        for step in range(count):
            writer.add({key: values[step].copy() for key, values in columns.items()} | {"task": "pick"})
            if (step + 1) % STEPS == 0:
                writer.end_episode()
    return (time.perf_counter() - began) / count


def written_by_uniframe(clips: list[str], count: int = EPISODES * STEPS) -> Path:
    record(root := scratch(f"native-{'-'.join(clips)}-{count}"), clips, count)
    return root


def _psnr(root: Path, clip: str, count: int) -> float:
    """Of a plain sequential decode, against the frames that were recorded."""
    source, errors = iter(footage(clip, count=count)), []
    for path in sorted(path for path in root.rglob("*.mp4") if clip in str(path.relative_to(root))):
        with av.open(str(path)) as container:
            frames = (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
            errors += [np.square(frame.astype(np.float32) - next(source)).mean() for frame in frames]
    return float(10 * np.log10(255**2 / np.mean(errors)))


def _size(clips: list[str], count: int) -> Row:
    roots = written_by_uniframe(clips, count), written_by_lerobot(clips, count)
    ours, theirs = (sum(file.stat().st_size for file in root.rglob("*") if file.is_file()) / count for root in roots)
    note = "; ".join("{}: {:.1f} dB against {:.1f}".format(c, *(_psnr(r, c, count) for r in roots)) for c in clips)
    return Row("Bytes for each step", [ours], "LeRobot", [theirs], 2, unit="B", note=note)


def _real_time(seconds: int = 20) -> Row:
    cameras = {clip: np.array(footage(clip, 480, 640, STEPS)) for clip in ("arm", "pancake", "moving")}
    shutil.rmtree(root := scratch("real-time"), ignore_errors=True)
    slowest, busy, began = 0.0, time.process_time(), time.perf_counter()
    with ud.DatasetWriter(root, FPS, storage="video") as writer:
        for step in range(seconds * FPS):
            time.sleep(max(0, began + step / FPS - time.perf_counter()))
            called = time.perf_counter()
            writer.add({clip: frames[step % STEPS] for clip, frames in cameras.items()})
            if (step + 1) % STEPS == 0:
                writer.end_episode(wait=False)
            if step:  # The first tries the encoders out, unless the writer was given a space.
                slowest = max(slowest, time.perf_counter() - called)
            else:
                first = time.perf_counter() - called
    late, cores = time.perf_counter() - began - seconds, (time.process_time() - busy) / seconds
    note = f"the first took {first * 1e3:.0f} ms; {cores:.2f} cores busy; closed {late:.2f} s after the last frame"
    return Row("Slowest `add`, three 640x480 cameras at 30 Hz", [slowest], "one period", [1 / FPS], 1, note=note)


def run() -> Iterator[Row]:
    yield _size(CAMERAS, EPISODES * STEPS)
    yield _size(["moving"], TIMED_STEPS)
    yield _size(["humanoid"], TIMED_STEPS)
    with ExitStack() as stack:
        peers = {
            f"LeRobot, {setting}": stack.enter_context(
                elsewhere("lerobot_write", scratch("timed"), TIMED_STEPS, setting, *CAMERAS)
            )
            for setting in ("default", "threads", "streaming")
        }
        yield compare("Record a step", lambda: record(scratch("timed"), CAMERAS, TIMED_STEPS), peers, 3, rounds=3)
    root = written_by_uniframe(CAMERAS)
    ours, floor = batches(windows(root), 2), codec_alone(root, 64 * 3.8)  # Two keyframes, and the pair between them.
    yield against_lerobot("Shuffled windows, each from its own format", ours, written_by_lerobot(CAMERAS), 5, floor)
    yield _real_time()
