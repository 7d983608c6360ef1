"""What comes after the decoder, and clips."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from footage import CLIPS, footage, real_data, scratch
from harness import Row, batches, calls, compare, elsewhere
from suites.blocks import long_groups
from suites.lerobot import CAMERAS, against_lerobot, windows, written_by_lerobot

import uniframe_data as ud
import uniframe_interface as ui

CLIP_FRAMES, CLIP_STRIDE = 16, 4


def _augmented() -> Iterator[Row]:
    root = written_by_lerobot(CAMERAS)
    chain = ui.Chain([ui.RandomCrop((216, 288)), ui.ColorJitter(0.2, 0.2, 0.2, 0.05), ui.Rescale(), ui.ChannelsFirst()])
    ours = batches(windows(root, transform=chain), 2)
    yield against_lerobot("Windows with crop, jitter and float CHW", ours, root, 6, augments=True, rounds=3)
    yield compare("Windows with crop, jitter and float CHW", ours, {"without them": batches(windows(root), 2)}, 1 / 1.2)


def _resize(height: int, width: int) -> Row:
    """On one core, since a loader runs a copy of either on each."""
    frames = np.array(footage("arm", height, width, 300)[:32])
    np.save(path := scratch("resized.npy"), frames)
    resize = ui.Resize(224)
    with ExitStack() as stack:
        layouts = ("channels last", "channels first")
        peers = {
            f"torchvision, {each}": stack.enter_context(elsewhere("torchvision_resize", path, each)) for each in layouts
        }
        return compare(
            f"`Resize` 32 frames of {width}x{height} to 224", calls(lambda: resize({"cam": frames})), peers, 1
        )


def _clips(name: str, folder: Path, dataset: ud.Batch) -> Row:
    clips = ud.SliceStackBatch(dataset, range(0, CLIP_FRAMES * CLIP_STRIDE, CLIP_STRIDE), pad="drop")
    with ExitStack() as stack:
        peers = {
            f"torchcodec, {workers} workers": stack.enter_context(elsewhere("torchcodec_clips", folder, workers))
            for workers in (0, 2)
        }
        return compare(f"Eight strided clips, {name}", batches(ud.Loader(clips, 8, drop_last=True), 3), peers, 1.3)


def run() -> Iterator[Row]:
    yield from _augmented()
    yield _resize(240, 320)
    yield _resize(480, 640)
    yield _resize(720, 1280)
    yield _clips("long-GOP H.264", long_groups(), ud.open_dataset(long_groups(), "torch"))
    pancake = real_data() / CLIPS["pancake"]
    yield _clips("a video from the web", pancake, ud.open_dataset(pancake, "torch"))
    root = written_by_lerobot(CAMERAS)
    camera = f"observation.images.{CAMERAS[0]}"
    yield _clips("LeRobot's AV1", root / "videos" / camera, ud.open_dataset(root, "torch", keys=camera))
