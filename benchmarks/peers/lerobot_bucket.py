"""Windows from a bucket, by LeRobot's streaming or its Lance layout: KIND ROOT URL ENDPOINT.

A round gives the time of a batch, after those that the workers have read ahead.
"""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from harness import serve

BATCHES = 24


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

    @functools.cache
    def batches_from(workers: int) -> Iterator[object]:
        shuffle = None if kind == "streaming" else True
        return iter(
            torch.utils.data.DataLoader(dataset, 64, shuffle, num_workers=workers, multiprocessing_context="spawn")
        )

    def measure(workers: str) -> float:
        batches = batches_from(int(workers))
        for _ in range(3 * int(workers)):
            next(batches)
        began = time.perf_counter()
        for _ in range(BATCHES):
            next(batches)
        cost = (time.perf_counter() - began) / BATCHES
        time.sleep(2.5 * int(workers) * cost)  # Lets the workers finish what they have begun.
        return cost

    serve(measure)
