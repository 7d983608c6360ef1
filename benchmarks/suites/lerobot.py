"""Reading datasets that LeRobot wrote with its defaults."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import av
from footage import EPISODES, STEPS, scratch
from harness import Measure, Row, batches, calls, compare, elsewhere

import uniframe_data as ud

CAMERAS = ["arm", "pancake"]


def written_by_lerobot(clips: list[str], count: int = EPISODES * STEPS) -> Path:
    root = scratch(f"lerobot-{'-'.join(clips)}-{count}")
    if not (root / "meta" / "episodes").exists():
        with elsewhere("lerobot_write", root, count, "default", *clips) as record:
            record()
    return root


def windows(root: Path, shuffle: bool | str = True) -> ud.Loader:
    view = ud.SliceStackBatch(ud.open_dataset(root, "torch"), {"observation.*": [-1, 0], "action": range(16)})
    return ud.Loader(view, 64, shuffle, drop_last=True)


def against_lerobot(
    name: str, ours: Measure, root: Path, target: float, floor: Measure | None = None, **options: int
) -> Row:
    with ExitStack() as stack:
        peers = {f"LeRobot, {n} workers": stack.enter_context(elsewhere("lerobot_read", root, n)) for n in (0, 2)}
        return compare(name, ours, peers, target, floor, **options)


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
    yield against_lerobot("LeRobot dataset, two cameras", batches(windows(root), 2), root, 1.7, floor)
    root = written_by_lerobot([], 100 * STEPS)
    yield against_lerobot("LeRobot dataset, no camera", batches(windows(root)), root, 50)
