"""Wrote tests/fixtures/format-2.zip, which has each feature of format version 2. It must never be written again.

The script is kept to show what the fixture holds, and as the pattern for the next version's.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import uniframe_data as ud

ROOT = Path(__file__).parents[1]


def steps(start: int, stop: int) -> dict[str, np.ndarray]:
    numbers = np.arange(start, stop)
    return {"n": numbers, "camera": np.uint8(numbers)[:, None, None, None] + np.zeros((16, 16, 3), np.uint8)}


def write_edited(path: Path) -> None:
    with ud.DatasetWriter(path, fps=30, storage={"camera": ud.VideoStorage.spec(lossless=True)}) as writer:
        for start in (0, 10, 20):
            writer.add_episode(steps(start, start + 10), {"task": "push"})
    with ud.edit_dataset(path) as edit:
        edit.add_key("twice", 2 * np.arange(30))
        edit.annotate(0, 4, 6, subtask="grasp")
    with ud.edit_dataset(path) as edit:
        edit.trim(0, 2, 8)
        edit.drop_episodes([1])
        edit.split(2, 4)
        edit.set_metadata(0, task="pull")
        edit.rename_keys({"camera": "wrist"})


def write_channels(path: Path) -> None:
    with ud.DatasetWriter(path) as writer:
        for tick in range(12):
            writer.add({"force": tick / 2}, channel="fast", time_ns=1000 * tick)
            if tick % 4 == 0:
                writer.add({"label": f"tick {tick}"}, channel="slow", time_ns=1000 * tick)


def write_buffer_with_roles(path: Path) -> None:
    hidden = np.arange(13, dtype=np.float32)[:, None].repeat(128, 1)
    buffer = ud.ReplayBuffer(10, roles={"reward": "gain", "terminated": "fell"}, n_step=2, gamma=0.5)
    buffer.extend(hidden=hidden[:-1], next_hidden=hidden[1:], gain=np.ones(12), fell=np.arange(12) == 5)
    buffer.save(path)


def write_buffer_with_own_storage(path: Path) -> None:
    sys.path.append(str(ROOT / "tests"))
    from user_storages import OwnRows

    ud.register_storage("own rows", OwnRows)
    buffer = ud.ReplayBuffer(10, storage={"n": "own rows"})
    buffer.extend(n=np.arange(12))
    buffer.save(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_edited(folder / "edited")
        write_edited(folder / "compacted")
        ud.compact_dataset(folder / "compacted")
        write_channels(folder / "channels")
        write_buffer_with_roles(folder / "roles")
        write_buffer_with_own_storage(folder / "own storage")
        shutil.make_archive(str(ROOT / "tests/fixtures/format-2"), "zip", folder)
