"""Damaged input to the parsers that uniframe has of its own gives a named error, or rows."""

import os
import subprocess
import sys

import numpy as np
import pytest
from foreign import FORMATS
from helpers import ROOT, numbered_frames, objects, write_lerobot, write_video

import uniframe_data as ud

pytestmark = pytest.mark.slow


def rows():
    return dict.fromkeys(("video", "image", "compressed", "tensor"), numbered_frames(9)) | {
        "text": objects("abcdefghi")
    }


def native(folder):
    with ud.DatasetWriter(folder, storage={key: key for key in rows() if key != "text"}) as writer:
        for _ in range(2):
            writer.add_episode(rows(), {"gain": np.ones(2)})
    return (folder,)


def replay(folder):
    buffer = ud.ReplayBuffer(7, storage="compressed", frame_stack=2)
    buffer.extend(obs=numbered_frames(9), next_obs=numbered_frames(9, 1), text=rows()["text"])
    buffer.save(folder)
    return (folder,)


SUBJECTS = {
    "native": native,
    "replay": replay,
    "lerobot-2": lambda folder: (folder, write_lerobot(folder)),
    "lerobot-3": lambda folder: (folder, write_lerobot(folder, "v3.0")),
    "mp4": lambda folder: (
        write_video(folder / "a.mp4", numbered_frames(9), container_options={"movflags": "faststart"}),
    ),
    "hevc-mkv": lambda folder: (
        write_video(folder / "a.mkv", numbered_frames(9), "libx265", {"x265-params": "log-level=none"}),
    ),
    **{
        name: FORMATS[name]
        for name in (
            "rlds",
            "zarr-2",
            "zarr-2-zip",
            "zarr-3-shards",
            "tensordict",
            "npz",
            "minari-arrow",
            "maniskill",
            "images",
        )
    },
}


@pytest.mark.parametrize("name", SUBJECTS)
def test_seeded_mutations(tmp_path, name):
    arguments = [
        SUBJECTS[name](tmp_path)[0],
        os.environ.get("UNIFRAME_FUZZ_TRIALS", 250),
        int(name in ("native", "replay")),
    ]
    job = subprocess.run(
        [sys.executable, ROOT / "tests" / "fuzzing.py", *map(str, arguments)], capture_output=True, text=True
    )
    assert job.returncode == 0, job.stderr[-3000:]
    refused, warned = map(int, job.stdout.split())
    # Of ManiSkill's files only the JSON is mutated, which costs its metadata and never the dataset.
    assert (warned if name == "maniskill" else refused) > 0
