"""Windows from a bucket, by LeRobot's streaming or its Lance layout: KIND ROOT URL ENDPOINT.

A round starts new workers, and gives the time of a batch after the first few.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import serve

BATCHES = 30


def dataset_at(kind: str, root: Path, url: str, endpoint: str) -> torch.utils.data.Dataset:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
    from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset

    meta = LeRobotDatasetMetadata("local/benchmark", root)
    offsets = {key: [-1 / meta.fps, 0] for key in meta.features if key.startswith("observation")}
    offsets["action"] = [step / meta.fps for step in range(16)]
    common = {"delta_timestamps": offsets, "return_uint8": True}
    if kind == "streaming":
        return StreamingLeRobotDataset("local/benchmark", root, data_root=url, repeat=True, **common)
    if not (converted := root.with_name(f"{root.name}-lance")).exists():
        from lerobot_lancedb.convert import convert

        convert(converted, root=root)
    options = {"endpoint": endpoint, "region": "us-east-1", "allow_http": "true"}
    return LeRobotDataset("local/benchmark", f"{url}-lance", storage_options=options, **common)


if __name__ == "__main__":
    kind, root, url, endpoint = sys.argv[1:]
    home = tempfile.TemporaryDirectory()
    os.environ.update(AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="secret", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_EC2_METADATA_DISABLED="true", HF_LEROBOT_HOME=home.name)
    dataset = dataset_at(kind, Path(root), url, endpoint)

    def measure(workers: str) -> float:
        shuffle = None if kind == "streaming" else True
        batches = iter(
            torch.utils.data.DataLoader(dataset, 64, shuffle, num_workers=int(workers), multiprocessing_context="spawn")
        )
        for _ in range(2 * int(workers)):
            next(batches)
        began = time.perf_counter()
        for _ in range(BATCHES):
            next(batches)
        return (time.perf_counter() - began) / BATCHES

    serve(measure)
