"""Checks that the real `lerobot` package reads an export equal to its source.

    LEROBOT_PYTHON=/path/to/its/python python scripts/check_lerobot_export.py SOURCE [--storage PATH=NAME ...]

LeRobot needs an environment of its own; docs/performance.md says how to make one.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROWS = 60
COLOUR_TOLERANCE = 1.5  # The mean difference, in levels: two builds of FFmpeg round colours differently.


def read_with_lerobot(root: Path) -> None:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    saved = np.load(root / "expected.npz")
    expected, rows = {key: saved[key] for key in saved if key != "rows"}, saved["rows"]
    for backend in ("torchcodec", "pyav"):
        dataset = LeRobotDataset("local/export", root / "export", video_backend=backend)
        for position, row in enumerate(rows.tolist()):
            item = dataset[row]
            for key, values in expected.items():
                ours, theirs, feature = values[position], np.asarray(item[key]), dataset.features.get(key, {})
                if feature.get("dtype") in ("image", "video"):
                    scale = 255 if ours.dtype == np.uint8 else 1e-3 if feature["info"].get("depth_unit") == "m" else 1
                    difference = np.abs(theirs.transpose(1, 2, 0) * scale - ours).mean()
                    is_equal = difference < (COLOUR_TOLERANCE if feature["dtype"] == "video" else 1e-3)
                else:  # LeRobot gives every float as float32.
                    is_equal = np.array_equal(ours.astype(theirs.dtype).ravel(), theirs.ravel(), ours.dtype.kind == "f")
                if not is_equal:
                    raise SystemExit(f"{key!r} differs in row {row} with {backend}")
    print(f"ok: LeRobot reads {len(rows)} random rows of {len(dataset)} equal, in {len(expected)} keys")


def main(source: str, *options: str) -> int:
    import uniframe_data as ud
    from uniframe_data.cli import main as command

    with tempfile.TemporaryDirectory() as scratch:
        if command(["convert", source, f"{scratch}/export", "--to", "lerobot", *options]):
            return 1
        original, export = ud.open_dataset(source), ud.open_dataset(f"{scratch}/export")
        rows = np.random.default_rng(0).permutation(len(export))[:ROWS]
        expected = export[rows]
        for key in () if options else original.keys():  # With options, the rows may be meant to differ.
            values = original.select(key)[rows]
            while isinstance(values, dict):
                (values,) = values.values()
            if key not in ("task_index", "index", "timestamp"):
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
    sys.exit(read_with_lerobot(Path(sys.argv[2])) if sys.argv[1] == "--read" else main(*sys.argv[1:]))
