"""What training a policy adds: the drop-in for LeRobot's dataset, relative actions, and padded pictures."""

from collections.abc import Iterator
from contextlib import ExitStack

from harness import Row, batches, calls, compare, elsewhere
from suites.lerobot import CAMERAS, windows, written_by_lerobot

import uniframe_data as ud
import uniframe_interface as ui


def _drop_in(dtype: str, workers: int) -> Row:
    """Both run in LeRobot's environment, in the same DataLoader."""
    root = written_by_lerobot(CAMERAS)
    with ExitStack() as stack:
        ours, theirs = (
            stack.enter_context(elsewhere("lerobot_drop_in", root, package, workers, dtype))
            for package in ("uniframe", "lerobot")
        )
        return compare(f"`LeRobotDataset` in a DataLoader, {dtype}, {workers} workers", ours, {"LeRobot": theirs}, 2)


def _relative_actions(name: str, relative: ui.RelativeActions) -> Row:
    """They are timed alone, since their cost is less than the noise of a batch."""
    root = written_by_lerobot(CAMERAS)
    numbers = ud.open_dataset(root, "torch", keys=["action", "observation.state"])
    chunks = ud.SliceStackBatch(numbers, {"observation.state": [-1, 0], "action": range(50)})
    moved = chunks.map(relative)
    rows = list(range(0, 64 * 40, 40))
    plain, added, batch = calls(lambda: chunks[rows]), calls(lambda: moved[rows]), batches(windows(root), 2)
    return compare(f"Relative {name}, 64 chunks of 50", lambda: added() - plain(), {"a camera batch": batch}, 20)


def run() -> Iterator[Row]:
    for dtype in ("uint8", "float32"):
        for workers in (0, 2):
            yield _drop_in(dtype, workers)
    yield _relative_actions("joints", ui.RelativeActions("action", "observation.state", range(6)))
    yield _relative_actions("poses", ui.RelativeActions("action", "observation.state", range(6), "euler_xyz"))
    root = written_by_lerobot(CAMERAS)
    plain = {"without it": batches(windows(root), 2)}
    for name, step in (
        ("`Resize(224, pad=True)`", ui.Resize(224, pad=True)),
        ("`RandomResizedCrop(224)`", ui.RandomResizedCrop(224)),
    ):
        yield compare(f"Windows with {name}", batches(windows(root, transform=step), 2), plain, rounds=3)
