"""Shuffled windows with LeRobot: ROOT WORKERS AUGMENTS."""

import sys
import time

import torch
from harness import batches, serve
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
from torchvision.transforms import v2

if __name__ == "__main__":
    root, workers = sys.argv[1], int(sys.argv[2])
    meta = LeRobotDatasetMetadata("local/benchmark", root)
    offsets = {key: [-1 / meta.fps, 0] for key in meta.features if key.startswith("observation")}
    offsets["action"] = [step / meta.fps for step in range(16)]
    steps = [v2.RandomCrop((216, 288)), v2.ColorJitter(0.2, 0.2, 0.2, 0.05), v2.ToDtype(torch.float32, scale=True)]
    options = {"return_uint8": True, "video_backend": "torchcodec"}
    options |= {"image_transforms": v2.Compose(steps)} if int(sys.argv[3]) else {}
    dataset = LeRobotDataset("local/benchmark", root, delta_timestamps=offsets, **options)
    loader = torch.utils.data.DataLoader(
        dataset, 64, shuffle=True, drop_last=True, num_workers=workers, persistent_workers=workers > 0
    )

    def measure() -> float:
        cost = batches(loader, seconds=2)()
        if workers:  # Lets the workers finish what they have begun, so that they take no time from the next contender.
            time.sleep(8 * cost)
        return cost

    serve(measure)
