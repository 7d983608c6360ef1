"""Shuffled frames with torchcodec, from decoders that stay open: FOLDER WORKERS."""

import functools
import sys
import time
from pathlib import Path

import torch
from harness import batches, serve
from torchcodec.decoders import VideoDecoder


@functools.cache
def decoder(path: Path) -> VideoDecoder:
    return VideoDecoder(path, num_ffmpeg_threads=1, seek_mode="approximate")


class Frames:
    def __init__(self, folder: str) -> None:
        paths = sorted(Path(folder).glob("*.mp4"))
        self._frames = [(path, n) for path in paths for n in range(len(VideoDecoder(path, seek_mode="approximate")))]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> torch.Tensor:
        path, number = self._frames[index]
        return decoder(path)[number]


if __name__ == "__main__":
    workers = int(sys.argv[2])
    loader = torch.utils.data.DataLoader(
        Frames(sys.argv[1]), 64, True, num_workers=workers, persistent_workers=workers > 0
    )

    def measure() -> float:
        cost = batches(loader, 3, 2)()
        time.sleep(8 * cost * (workers > 0))  # Lets the workers finish what they have begun.
        return cost

    serve(measure)
