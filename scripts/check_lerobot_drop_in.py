"""Holds `integrations.lerobot` against the real `lerobot` package: items, metadata, training and speed.

    python scripts/check_lerobot_drop_in.py V21_DATASET

V21_DATASET is a small LeRobot v2.1 dataset with a camera. Run it in LeRobot's environment, with uniframe installed
there; docs/benchmarks.md says how to make one. The last step needs UNIFRAME_TEST_DATA, and is left out without it.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1", SVT_LOG="0")

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset as Theirs
from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset
from torchvision.transforms import v2

from uniframe_data.integrations.lerobot import LeRobotDataset as Ours

NAME = "local/check"
COLOUR_TOLERANCE = 1.5  # The mean difference, in levels: two builds of FFmpeg round colours differently.
LOSS_TOLERANCE = 1e-3
STEPS = 5
SHARED_META = (
    *("features", "fps", "robot_type", "total_episodes", "total_frames", "total_tasks", "names", "shapes"),
    *("camera_keys", "video_keys", "image_keys", "depth_keys", "has_language_columns"),
)


def record_every_kind(root: Path) -> Path:
    """A dataset that LeRobot writes, with each kind of feature and two tasks."""
    picture = {"shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    depth = picture | {"shape": (64, 96, 1), "info": {"is_depth_map": True}}
    features = {
        "observation.images.video": picture | {"dtype": "video"},
        "observation.images.image": picture | {"dtype": "image"},
        "observation.images.depth_video": depth | {"dtype": "video"},
        "observation.images.depth_image": depth | {"dtype": "image", "info": {"is_depth_map": True}},
        "observation.state": {"dtype": "float64", "shape": (3,), "names": ["a", "b", "c"]},
        "action": {"dtype": "float32", "shape": (2,), "names": None},
        "matrix": {"dtype": "int32", "shape": (2, 3), "names": None},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
        "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
        "note": {"dtype": "string", "shape": (1,), "names": None},
    }
    dataset = Theirs.create(NAME, 10, features, root)
    rng = np.random.default_rng(0)
    ramp = np.add.outer(np.arange(64), np.arange(96))[..., None]
    for episode, length in enumerate((6, 9, 4)):
        for step in range(length):
            frame = {"task": f"task {episode % 2}", "note": f"step {step}"}
            for key, feature in features.items():
                if "depth" in key:
                    frame[key] = (ramp * 9 + 500 + 40 * step).astype(np.uint16)
                elif "images" in key:
                    frame[key] = (ramp + np.array([5 * step, 20 * episode, 40])).astype(np.uint8)
                elif key != "note":
                    frame[key] = rng.normal(0, 3, feature["shape"]).astype(feature["dtype"])
            dataset.add_frame(frame)
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def compare_item(ours: dict, theirs: dict, meta, where: str) -> float:
    """Returns the largest mean difference of a video's colours."""
    if ours.keys() != theirs.keys():
        raise SystemExit(f"{where}: the keys {ours.keys() ^ theirs.keys()} are on one side only")
    largest = 0.0
    for key, expected in theirs.items():
        got = ours[key]
        if not isinstance(expected, torch.Tensor):
            is_equal = got == expected
        elif (got.dtype, got.shape) != (expected.dtype, expected.shape):
            raise SystemExit(f"{where}: {key!r} is {got.dtype} {got.shape}, not {expected.dtype} {expected.shape}")
        elif key in meta.depth_keys:
            is_equal = torch.allclose(got, expected, 2e-3)  # A value at half a millimetre may round either way.
        elif key in meta.video_keys:
            levels = (got.float() - expected.float()).abs().mean().item() * (255 if got.is_floating_point() else 1)
            largest = max(largest, levels)
            is_equal = levels < COLOUR_TOLERANCE
        else:
            is_equal = torch.equal(got, expected)
        if not is_equal:
            raise SystemExit(f"{where}: {key!r} differs")
    return largest


def compare_meta(ours, theirs, is_same_version: bool) -> None:
    for name in SHARED_META if is_same_version else SHARED_META[1:]:  # LeRobot's converter adds to the features.
        if getattr(ours, name) != getattr(theirs, name):
            raise SystemExit(f"meta.{name} is {getattr(ours, name)}, not {getattr(theirs, name)}")
    if not ours.tasks.equals(theirs.tasks):
        raise SystemExit("meta.tasks differs")
    columns = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
    for column in theirs.episodes.column_names if is_same_version else columns:
        if list(ours.episodes[column]) != list(theirs.episodes[column]):
            raise SystemExit(f"meta.episodes[{column!r}] differs")
    for key, figures in theirs.stats.items():
        for name, expected in figures.items():
            np.testing.assert_allclose(ours.stats[key][name], expected, 1e-9, err_msg=f"{name} of {key}", strict=True)


def compare_items(our_root: Path, their_root: Path) -> None:
    meta = Theirs(NAME, their_root).meta
    numbers = [key for key, feature in meta.features.items() if key.startswith(("observation", "next.reward"))]
    chunk = {"action": [step / meta.fps for step in range(8)]}
    settings = [
        {},
        {"return_uint8": True, "delta_timestamps": chunk | {key: [-1 / meta.fps, 0] for key in numbers}},
        {"delta_timestamps": {key: [0] for key in numbers}, "episodes": [2, 0], "depth_output_unit": "m"},
        {"episode_filter": lambda episode: episode["episode_index"] > 0, "image_transforms": v2.RandomCrop(40)},
    ]
    largest = 0.0
    count = 0
    for options in settings:
        ours = Ours(NAME, our_root, **options)
        theirs = Theirs(NAME, their_root, **options)
        compare_meta(ours.meta, theirs.meta, our_root == their_root)
        for name in ("num_frames", "num_episodes", "episodes", "absolute_to_relative_idx"):
            if getattr(ours, name) != getattr(theirs, name):
                raise SystemExit(f"{name} differs with {options}")
        rows = [0, len(theirs) - 1, *np.random.default_rng(0).permutation(len(theirs))[:60].tolist()]
        items = []
        for dataset in (ours, theirs):
            torch.manual_seed(0)
            items.append(dataset.__getitems__(rows))
        for row, got, expected in zip(rows, *items, strict=True):
            largest = max(largest, compare_item(got, expected, meta, f"row {row} with {options}"))
        count += len(rows)
    print(f"ok: {our_root.name}: meta and {count} items are equal; video differs by at most {largest:.3f} levels")


def losses(command: list[str], root: Path, output: Path) -> list[float]:
    small_act = {"type": "act", "device": "cpu", "push_to_hub": "false", "pretrained_backbone_weights": "null"}
    small_act |= {"dim_model": 64, "dim_feedforward": 128, "chunk_size": 20, "n_action_steps": 20}
    arguments = [f"--policy.{name}={value}" for name, value in small_act.items()]
    arguments += [f"--dataset.repo_id={NAME}", f"--dataset.root={root}", f"--output_dir={output}", f"--steps={STEPS}"]
    arguments += ["--batch_size=4", "--num_workers=1", "--log_freq=1", "--seed=7"]
    arguments += ["--trackio.enable=false"]  # It is on by default, and uploads to the Hub.
    done = subprocess.run([sys.executable, "-m", *command, *arguments], capture_output=True, text=True)
    found = [float(loss) for loss in re.findall(r" loss:(\S+)", done.stdout + done.stderr)]
    if done.returncode or len(found) != STEPS or not (output / "checkpoints" / "last").exists():
        raise SystemExit(f"{command} failed:\n{done.stderr[-3000:]}")
    return found


def compare_training(v21: Path, v30: Path, scratch: Path) -> None:
    expected = losses(["lerobot.scripts.lerobot_train"], v30, scratch / "theirs")
    print("LeRobot's own losses:", expected)
    for root in (v30, v21):
        got = losses(["uniframe_data", "lerobot-train"], root, scratch / f"ours-{root.name}")
        np.testing.assert_allclose(got, expected, LOSS_TOLERANCE)
        print(f"ok: uniframe lerobot-train on {root.name}:", got)


def main(source: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["HF_DATASETS_CACHE"] = str(scratch / "cache")
        v21 = shutil.copytree(source, scratch / "v2.1")
        v30 = shutil.copytree(source, scratch / "v3.0")
        convert_dataset(NAME, root=v30, push_to_hub=False)
        every_kind = record_every_kind(scratch / "every-kind")
        compare_items(every_kind, every_kind)
        compare_items(v30, v30)
        compare_items(v21, v30)
        compare_training(v21, v30, scratch)
    if "UNIFRAME_TEST_DATA" in os.environ:
        benchmarks = Path(__file__).parents[1] / "benchmarks" / "run.py"
        environment = os.environ | {"LEROBOT_PYTHON": sys.executable}
        subprocess.run([sys.executable, benchmarks, "policies"], env=environment, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
