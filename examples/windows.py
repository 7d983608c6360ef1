"""What the behaviour-cloning examples share: a dataset as two-frame histories and 16-step action chunks."""

import argparse
import math

import uniframe_data as ud
import uniframe_interface as ui

HISTORY, CHUNK, SIDE = [-1, 0], 16, 64


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("path", help="a dataset in any format that open_dataset knows")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=64)
    return parser.parse_args()


def training_windows(path: str) -> ud.Batch:
    """Rows of `cameras` (uint8 pixels, end to end), normalised `state` and `action`, and `is_pad`."""
    dataset = ud.open_dataset(path)
    action = next(key for key in ("action", "actions") if key in dataset.keys())
    observed = [key for key in dataset.keys() if key.startswith(("obs", "state", "proprio", "camera", "hand"))]
    cameras = [key for key in observed if dataset.space[key].shape[2:] == (3,)]
    vectors = [key for key in observed if len(dataset.space[key].shape) == 1]

    rows = dataset.select(action, *cameras, *vectors)
    rows = rows.map(ui.Normalize(dataset.stats([action, *vectors])))
    rows = rows.map(ui.Concatenate("state"), vectors).map(ui.Rename({action: "action"}))
    if cameras:
        rows = rows.map(ui.Resize(SIDE), cameras).map(ui.Flatten("cameras"), cameras)
    offsets = {key: range(CHUNK) if key == "action" else HISTORY for key in rows.keys()}
    return ud.SliceStackBatch(rows, offsets)


def size_of(windows: ud.Batch, key: str) -> int:
    return math.prod(windows.space[key].shape) if key in windows.keys() else 0


def report(step: int, losses: list[float]) -> None:
    if (step + 1) % 20 == 0:
        print(f"step {step + 1}: loss {sum(losses[-20:]) / 20:.4f}", flush=True)
