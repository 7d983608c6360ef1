"""Records footage with LeRobot: ROOT STEPS SETTING [CLIP ...]. A round is one whole recording."""

import shutil
import sys
import time

from footage import FPS, STEPS, robot_steps
from harness import serve
from lerobot.datasets.lerobot_dataset import LeRobotDataset

SETTINGS = {"default": {}, "threads": {"image_writer_threads": 4}, "streaming": {"streaming_encoding": True}}


def record(root: str, count: int, setting: str, clips: list[str]) -> float:
    columns = robot_steps(clips, count)
    features = {
        key: {"dtype": "video", "shape": values.shape[1:], "names": ["height", "width", "channels"]}
        if values.ndim == 4
        else {"dtype": "float32", "shape": values.shape[1:], "names": None}
        for key, values in columns.items()
    }
    shutil.rmtree(root, ignore_errors=True)
    began = time.perf_counter()
    # A streaming encoder drops frames when its queue is full, so it gets room for an episode.
    options = SETTINGS[setting] | ({"encoder_queue_maxsize": STEPS} if setting == "streaming" else {})
    dataset = LeRobotDataset.create("local/benchmark", FPS, features, root, use_videos=bool(clips), **options)
    for step in range(count):
        dataset.add_frame({key: values[step].copy() for key, values in columns.items()} | {"task": "pick"})
        if (step + 1) % STEPS == 0:
            dataset.save_episode()
    dataset.finalize()
    return (time.perf_counter() - began) / count


if __name__ == "__main__":
    serve(lambda: record(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4:]))
