"""Checks that the real `lerobot` package accepts our exports, and reads them equal to their source.

    LEROBOT_PYTHON=/path/to/its/python python scripts/check_lerobot_export.py SOURCE [--trim] [--storage PATH=NAME ...]

LeRobot reads the v3.0 export, merges it with itself and deletes an episode from it. Its own converter takes the v2.1
export. With --trim, every episode first loses some steps at each end. LeRobot needs an environment of its own;
docs/benchmarks.md says how to make one.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

ROWS = 60
COLOUR_TOLERANCE = 1.5  # The mean difference, in levels: two builds of FFmpeg round colours differently.
ENCODING_TOLERANCE = 4  # LeRobot encodes a video anew when it deletes from it.
COUNTERS = ("task_index", "index", "episode_index", "frame_index", "timestamp")


def compare(root: Path, saved: Any, shift: int = 0, tolerance: float = COLOUR_TOLERANCE) -> None:
    """`shift` is how much later the saved rows lie in this dataset."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    expected = {key: saved[key] for key in saved if key != "rows" and (root.name == "v3" or key not in COUNTERS)}
    for backend in ("torchcodec", "pyav"):
        dataset = LeRobotDataset("local/export", root, video_backend=backend)
        rows = [(position, row) for position, row in enumerate((saved["rows"] + shift).tolist()) if row >= 0]
        for position, row in rows:
            item = dataset[row]
            for key, values in expected.items():
                ours, theirs, feature = values[position], np.asarray(item[key]), dataset.features.get(key, {})
                if feature.get("dtype") in ("image", "video"):
                    scale = 255 if ours.dtype == np.uint8 else 1e-3 if feature["info"].get("depth_unit") == "m" else 1
                    difference = np.abs(theirs.transpose(1, 2, 0) * scale - ours).mean()
                    is_equal = difference < (tolerance if feature["dtype"] == "video" else 1e-3)
                else:  # LeRobot gives every float as float32.
                    is_equal = np.array_equal(ours.astype(theirs.dtype).ravel(), theirs.ravel(), ours.dtype.kind == "f")
                if not is_equal:
                    raise SystemExit(f"{root.name}: {key!r} differs in row {row} with {backend}")
    print(f"ok: {root.name}: LeRobot reads {len(rows)} random rows of {len(dataset)} equal, in {len(expected)} keys")


def use_with_lerobot(scratch: Path) -> None:
    from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset

    saved = np.load(scratch / "expected.npz")
    compare(scratch / "v3", saved)
    export = LeRobotDataset("local/export", scratch / "v3")
    merge_datasets([export, export], "local/merged", scratch / "merged")
    compare(scratch / "merged", saved, len(export))
    if export.num_episodes > 1:
        shorter = delete_episodes(export, [0], scratch / "deleted", "local/deleted")
        compare(scratch / "deleted", saved, len(shorter) - len(export), ENCODING_TOLERANCE)
    convert_dataset("local/export", root=scratch / "v2", push_to_hub=False)
    compare(scratch / "v2", saved)


def trimmed_copy(source: str, path: str) -> str:
    import uniframe_data as ud

    ud.convert_dataset(source, path, link=True)
    with ud.edit_dataset(path) as edit:
        for episode, length in enumerate(ud.open_dataset(path).episodes.lengths):
            edit.trim(episode, length // 5, length - length // 7)
    return path


def main(source: str, *arguments: str) -> int:
    import uniframe_data as ud
    from uniframe_data.cli import main as command

    options = [argument for argument in arguments if argument != "--trim"]
    with tempfile.TemporaryDirectory() as scratch:
        if "--trim" in arguments:
            source = trimmed_copy(source, f"{scratch}/trimmed")
        for name, target in (("v3", "lerobot"), ("v2", "lerobot-v2")):
            if command(["convert", source, f"{scratch}/{name}", "--to", target, *options]):
                return 1
        original, export = ud.open_dataset(source), ud.open_dataset(f"{scratch}/v3")
        rows = np.random.default_rng(0).permutation(len(export))[:ROWS]
        expected = export[rows]
        for key in () if options else original.keys():  # With options, the rows may be meant to differ.
            values = original.select(key)[rows]
            while isinstance(values, dict):
                (values,) = values.values()
            if key not in COUNTERS:
                np.testing.assert_array_equal(expected[key.replace("/", ".")].ravel(), values.ravel(), key)
        plain = {key: values.astype(str) if values.dtype.hasobject else values for key, values in expected.items()}
        np.savez(f"{scratch}/expected.npz", rows=rows, **plain)
        offline = os.environ | {
            "HF_HUB_OFFLINE": "1",
            "HF_DATASETS_CACHE": scratch,
            "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        }
        return subprocess.run([os.environ["LEROBOT_PYTHON"], __file__, "--read", scratch], env=offline).returncode


if __name__ == "__main__":
    sys.exit(use_with_lerobot(Path(sys.argv[2])) if sys.argv[1] == "--read" else main(*sys.argv[1:]))
