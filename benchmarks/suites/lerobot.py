"""Reading datasets that LeRobot wrote with its defaults."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from footage import EPISODES, STEPS, scratch
from harness import Measure, Row, batches, calls, compare, elsewhere, whole_epoch

import uniframe_data as ud
import uniframe_interface as ui

CAMERAS = ["arm", "pancake"]
BARE_BATCHES = 20


def written_by_lerobot(clips: list[str], count: int = EPISODES * STEPS) -> Path:
    root = scratch(f"lerobot-{'-'.join(clips)}-{count}")
    if not (root / "meta" / "episodes").exists():
        with elsewhere("lerobot_write", root, count, "default", *clips) as record:
            record()
    return root


def windows(
    root: Path | str,
    shuffle: bool | str = True,
    transform: ui.Transform | None = None,
    backend: str = "torch",
    storage_options: dict[str, str] | None = None,
    **options: bool,
) -> ud.Loader:
    dataset = ud.open_dataset(root, backend, storage_options=storage_options)
    view = ud.SliceStackBatch(dataset, {"observation.*": [-1, 0], "action": range(16)})
    return ud.Loader(view if transform is None else view.map(transform), 64, shuffle, drop_last=True, **options)


def against_lerobot(
    name: str,
    ours: Measure,
    root: Path,
    target: float,
    floor: Measure | None = None,
    augments: bool = False,
    **options: int,
) -> Row:
    with ExitStack() as stack:
        peers = {
            f"LeRobot, {n} workers": stack.enter_context(elsewhere("lerobot_read", root, n, int(augments)))
            for n in (0, 2)
        }
        return compare(name, ours, peers, target, floor, **options)


def bare_decoding(root: Path, to_rgb: bool) -> Measure:
    """The CPU time of a batch's random pairs of frames in bare codec contexts, from packets that are in memory.

    It runs on two threads, as the Loader does, since a core is slower while its neighbour is busy.
    """

    def decode(path: Path) -> float:
        with av.open(str(path)) as container:
            context = container.streams.video[0].codec_context
            context.thread_count = 1
            packets = [packet for packet in container.demux(video=0) if packet.size]
            reformatter = av.video.reformatter.VideoReformatter()
            began = time.thread_time()
            for row in np.random.default_rng().integers(1, len(packets), 64 * BARE_BATCHES).tolist():
                entry = next(number for number in range(row - 1, -1, -1) if packets[number].is_keyframe)
                context.flush_buffers()
                frames = [frame for packet in packets[entry : row + 1] for frame in context.decode(packet)]
                for frame in frames[-2:] if to_rgb else ():
                    reformatter.reformat(frame, format="rgb24", threads=1)
            return (time.thread_time() - began) / BARE_BATCHES

    def measure() -> float:
        with ThreadPoolExecutor(2) as threads:
            return sum(threads.map(decode, root.rglob("*.mp4")))

    return measure


def codec_alone(root: Path, frames_of_each_camera: float) -> Measure:
    """Decoding that many frames in order, with no conversion to RGB, if the work were split perfectly over 2 cores."""

    def decode(path: Path) -> float:
        with av.open(str(path)) as container:
            container.streams.video[0].thread_count = 1
            frames = container.decode(video=0)
            return calls(lambda: next(frames), seconds=0.05)()

    return lambda: sum(map(decode, root.rglob("*.mp4"))) * frames_of_each_camera / 2


def run() -> Iterator[Row]:
    root = written_by_lerobot(CAMERAS)
    floor = codec_alone(root, 64 * 2.5)  # With a keyframe every two frames, a pair takes two or three decodes.
    yield against_lerobot("LeRobot dataset, two cameras", batches(windows(root), 2), root, 3, floor)
    bare = {"bare decoding to RGB": bare_decoding(root, True)}
    yield compare(
        "LeRobot dataset, two cameras, CPU time",
        whole_epoch(windows(root), time.process_time),
        bare,
        1 / 1.1,
        bare_decoding(root, False),
    )
    root = written_by_lerobot([], 100 * STEPS)
    yield against_lerobot("LeRobot dataset, no camera", batches(windows(root)), root, 50)
