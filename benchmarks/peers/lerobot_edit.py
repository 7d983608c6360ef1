"""LeRobot's own dataset tools: ROOT. Each round is "delete" or "add"."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import serve
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.dataset_tools import add_features, delete_episodes

if __name__ == "__main__":
    root = Path(sys.argv[1])
    dataset = LeRobotDataset("local/benchmark", root)
    values = np.random.default_rng(0).normal(size=(len(dataset), 384)).astype(np.float32)
    feature = values, {"dtype": "float32", "shape": [384], "names": None}

    def measure(job: str) -> float:
        with tempfile.TemporaryDirectory(dir=root.parent) as folder:
            began = time.perf_counter()
            if job == "delete":
                delete_episodes(dataset, [1, 3], Path(folder, "out"))
            else:
                add_features(dataset, {"embedding": feature}, Path(folder, "out"))
            return time.perf_counter() - began

    serve(measure)
