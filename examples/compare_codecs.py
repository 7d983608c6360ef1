"""Plots a raw frame beside what each codec gives back, decoded in software and, where there is some, in hardware."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import uniframe_data as ud

CODECS, FRAMES, SHOWN, GAIN = ("h264", "hevc", "av1"), 30, 10, 8


def decodings(frames: np.ndarray, space: object, folder: Path) -> dict[str, np.ndarray]:
    found = {}
    for codec in CODECS:
        storage = ud.VideoStorage.create(space, folder / codec, fps=30, codec=codec)
        storage.append(frames)
        storage.flush()
        size = sum(path.stat().st_size for path in (folder / codec).glob("*.mp4")) / len(frames)
        for device in [None, *(name for name, can in ud.video_devices().items() if codec in can["decode"])]:
            decoded = ud.StorageBatch(ud.VideoStorage.load(folder / codec, hwaccel=device))[:]
            psnr = 10 * np.log10(255**2 / np.mean(np.square(decoded - frames.astype(float))))
            found[f"{codec}, {device or 'software'}: {size / 1000:.1f} kB a frame, {psnr:.1f} dB"] = decoded
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a video, or a dataset with a camera")
    parser.add_argument("--out", default="codecs.png")
    options = parser.parse_args()
    dataset = ud.open_dataset(options.path)
    key = next(key for key in dataset.keys() if dataset.space[key].shape[2:] == (3,))
    frames = dataset.select(key)[:FRAMES]
    while isinstance(frames, dict):
        (frames,) = frames.values()
    with tempfile.TemporaryDirectory() as scratch:
        results = {"raw": frames} | decodings(frames, dataset.space[key], Path(scratch))

    figure, shown = Figure((4.4 * len(results), 7), layout="constrained"), min(SHOWN, len(frames) - 1)
    for (above, below), (title, decoded) in zip(figure.subplots(2, len(results)).T, results.items(), strict=True):
        print(title)
        above.imshow(decoded[shown])
        below.imshow(np.minimum(GAIN * np.abs(decoded[shown] - frames[shown].astype(int)), 255))
        above.set(title=title, xticks=[], yticks=[])
        below.set(title=f"difference from raw, times {GAIN}", xticks=[], yticks=[])
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
