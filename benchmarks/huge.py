"""Native datasets of any size in sparse files, and the cost of starting on one: PATH."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from footage import scratch

import uniframe_data as ud
from uniframe_data.datasets._log import EpisodeLog
from uniframe_data.datasets._manifest import MANIFEST, publish
from uniframe_data.files._folder import Access, Folder

EPISODE = 1000


def sparse(steps: int) -> Path:
    """One real episode, and then holes."""
    if (root := scratch(f"sparse-{steps}")).exists():
        return root
    with ud.DatasetWriter(root) as writer:
        writer.add_episode({"obs": np.ones((EPISODE, 17), np.float32), "action": np.ones((EPISODE, 6), np.float32)})
    manifest = json.loads((root / MANIFEST).read_text())
    log = EpisodeLog(Folder(Access(root)), manifest["episodes"])
    log.append([(EPISODE, {}, [])] * (steps // EPISODE - 1))
    for part, width in zip(manifest["columns"]["state"]["parts"], (17, 6), strict=True):
        path, part["state"]["rows"] = root / "columns" / part["folder"] / "rows.npy", steps
        os.truncate(path, path.stat().st_size + (steps - EPISODE) * width * 4)
    publish(manifest | {"steps": steps, "episodes": log.state()}, root / MANIFEST)
    return root


def first_windows(path: str | Path) -> ud.Loader:
    loader = ud.Loader(ud.SliceStackBatch(ud.open_dataset(path), {"obs": [-1, 0], "action": range(16)}), 64)
    next(iter(loader))
    return loader


if __name__ == "__main__":
    first_windows(sparse(EPISODE * 2))  # Imports are not counted.
    began = time.perf_counter()
    kept = first_windows(sys.argv[1])
    memory = psutil.Process().memory_info()
    print(time.perf_counter() - began, memory.rss - memory.shared)
