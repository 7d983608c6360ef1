"""Scales uint8 frames to 224 with torchvision, on one core: FILE LAYOUT."""

import sys

import numpy as np
import torch
from harness import calls, serve
from torchvision.transforms import v2

if __name__ == "__main__":
    torch.set_num_threads(1)
    frames = torch.from_numpy(np.load(sys.argv[1])).permute(0, 3, 1, 2)
    frames = frames.contiguous() if sys.argv[2] == "channels first" else frames
    resize = v2.Resize((224, 224), antialias=True)
    serve(calls(lambda: resize(frames)))
