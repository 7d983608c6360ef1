"""Shuffled clips of every fourth frame with torchcodec, from decoders that stay open: PATH WORKERS."""

import functools
import sys
import time
from pathlib import Path

import torch
from harness import batches, serve
from torchcodec.decoders import VideoDecoder

FRAMES, STRIDE = 16, 4


class Clips:
    def __init__(self, path: Path, threads: int) -> None:
        self._threads = threads
        paths = sorted(path.rglob("*.mp4")) if path.is_dir() else [path]
        self._clips = [(file, n) for file in paths for n in range(len(VideoDecoder(file)) - (FRAMES - 1) * STRIDE)]

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> torch.Tensor:
        path, first = self._clips[index]
        return decoder(path, self._threads).get_frames_at(list(range(first, first + FRAMES * STRIDE, STRIDE))).data


@functools.cache
def decoder(path: Path, threads: int) -> VideoDecoder:
    return VideoDecoder(path, num_ffmpeg_threads=threads, dimension_order="NHWC")


if __name__ == "__main__":
    workers = int(sys.argv[2])
    clips = Clips(Path(sys.argv[1]), threads=1 if workers else 0)  # Without workers, FFmpeg takes all the cores.
    loader = torch.utils.data.DataLoader(clips, 8, True, num_workers=workers, persistent_workers=workers > 0)

    def measure() -> float:
        cost = batches(loader, 3, 8)()
        time.sleep(8 * cost * (workers > 0))  # Lets the workers finish what they have begun.
        return cost

    serve(measure)
