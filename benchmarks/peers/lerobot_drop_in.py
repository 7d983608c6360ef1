"""Shuffled windows from either package's LeRobotDataset: ROOT PACKAGE WORKERS DTYPE."""

import importlib
import sys
import time

import torch
from harness import batches, serve

MODULES = {"lerobot": "lerobot.datasets", "uniframe": "uniframe_data.integrations.lerobot"}

if __name__ == "__main__":
    root, package, workers, dtype = sys.argv[1:]
    module = importlib.import_module(MODULES[package])
    meta = module.LeRobotDatasetMetadata("local/benchmark", root)
    offsets = {key: [-1 / meta.fps, 0] for key in meta.features if key.startswith("observation")}
    offsets["action"] = [step / meta.fps for step in range(16)]
    options = {"delta_timestamps": offsets, "return_uint8": dtype == "uint8", "video_backend": "torchcodec"}
    dataset = module.LeRobotDataset("local/benchmark", root, **options)
    loader = torch.utils.data.DataLoader(
        dataset, 64, shuffle=True, drop_last=True, num_workers=int(workers), persistent_workers=workers != "0"
    )

    def measure() -> float:
        cost = batches(loader, seconds=3)()
        if workers != "0":  # Lets the workers finish what they have begun.
            time.sleep(8 * cost)
        return cost

    serve(measure)
