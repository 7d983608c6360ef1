"""Real footage, and the folder in which the benchmarks keep what they build from it."""

import os
import tempfile
from pathlib import Path

import av
import numpy as np

EPISODES, STEPS, FPS = 10, 300, 30
CLIPS = {
    "arm": "lerobot/dobot_cr5_grasp_v21/videos/*/*/*.mp4",
    "pancake": "video/decord/flipping_a_pancake.mkv",
    "humanoid": "lerobot/gr00t_gr1_pick_place_v20/videos/*/*/*.mp4",
}


def real_data() -> Path:
    if not os.environ.get("UNIFRAME_TEST_DATA"):
        raise SystemExit("set UNIFRAME_TEST_DATA to the folder of real datasets")
    return Path(os.environ["UNIFRAME_TEST_DATA"]).absolute()


def scratch(name: str) -> Path:
    folder = Path(os.environ.get("UNIFRAME_BENCHMARK_DIR") or Path(tempfile.gettempdir()) / "uniframe-benchmarks")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def _decode(clip: str, height: int, width: int) -> np.ndarray:
    if clip == "moving":  # A window that pans over the arm by up to eight pixels a frame, as a wrist camera might.
        frames = _decode("arm", 2 * height, 2 * width)
        steps = np.arange(len(frames))
        tops, lefts = (1 + np.sin(steps / 23)) * height / 2, (1 + np.cos(steps / 20)) * width / 2
        corners = zip(frames, tops.astype(int), lefts.astype(int), strict=True)
        return np.stack([frame[top : top + height, left : left + width] for frame, top, left in corners])
    found = []
    for path in sorted(real_data().glob(CLIPS[clip])):
        with av.open(str(path)) as container:
            options = {"format": "rgb24", "height": height, "width": width, "interpolation": "AREA"}
            found += [frame.to_ndarray(**options) for frame in container.decode(video=0)]
    return np.stack(found)


def footage(clip: str, height: int = 240, width: int = 320, count: int = EPISODES * STEPS) -> np.ndarray:
    """`count` frames of a clip, played forwards and backwards."""
    path = scratch(f"{clip}-{height}x{width}-{count}.npy")
    if not path.exists():
        frames = _decode(clip, height, width)
        there_and_back = np.r_[0 : len(frames), len(frames) - 2 : 0 : -1]
        np.save(path, frames[np.resize(there_and_back, count)])
    return np.load(path, "r")


def robot_steps(clips: list[str], count: int = EPISODES * STEPS) -> dict[str, np.ndarray]:
    """The columns of a LeRobot recording."""
    state, action = np.random.default_rng(0).normal(size=(2, count, 7)).astype(np.float32)
    cameras = {f"observation.images.{clip}": footage(clip, count=count) for clip in clips}
    return {"observation.state": state, "action": action, **cameras}
