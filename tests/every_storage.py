"""A dataset with a key in every storage. `python every_storage.py PATH` records the fixture of a format version."""

import sys

import numpy as np
import subjects  # noqa: F401  (Registers the storage "npy".)
from helpers import assert_same, frame_numbers, numbered_frames, objects, take

import uniframe_data as ud
import uniframe_interface as ui

LOSSY = {
    "jpeg": ud.ImageStorage.spec(format="jpeg"),
    "h264": "video",
    "hevc": ud.VideoStorage.spec(codec="hevc"),
    "av1": ud.VideoStorage.spec(codec="av1"),
}
STORAGE = LOSSY | {
    "hdf5": "hdf5",
    "gzip": ud.HDF5Storage.spec(compression="gzip"),
    "png": "image",
    "png_files": ud.ImageStorage.spec(packed=False),
    "zstd": "compressed",
    "lz4": ud.CompressedStorage.spec(codec="lz4"),
    "lossless": ud.VideoStorage.spec(lossless=True),
    "depth": "video",
    "float_depth": ud.VideoStorage.spec(depth_range=(0, 65532)),
    "object": "object",
    "cast": ud.TransformedStorage.spec(transform=ui.Cast("uint16")),
    "flat": "flattened",
    "custom": "npy",
}
LENGTHS = [3, 9, 2]


def steps(first, count):
    """Rows whose every key tells its number."""
    n = np.arange(first, first + count)
    vector = np.stack([n, n / 4], 1).astype(np.float32)
    picture = (n[:, None, None, None] + np.arange(45).reshape(3, 5, 3)).astype(np.uint8)
    depth = (n[:, None, None, None] * 7 + np.arange(0, 60000, 4000).reshape(3, 5, 1)).astype(np.uint16)
    return {
        **dict.fromkeys(LOSSY, numbered_frames(count, first, (16, 96))),
        **dict.fromkeys(["hdf5", "gzip", "zstd", "lz4", "custom"], vector),
        **dict.fromkeys(["png", "lossless"], picture),
        **dict.fromkeys(["png_files", "depth"], depth),
        "n": n,
        "text": objects(f"stép {number // 2}" for number in n),
        "cloud": objects(np.full((number % 4, 3), number, np.float32) for number in n),
        "float_depth": depth.astype(np.float32),
        "object": objects({"number": int(number)} for number in n),
        "cast": n.astype(np.float64),
        "flat": {"a": vector, "b": n.astype(np.int16)},
    }


def check_steps(rows, first, count):
    expected = steps(first, count)
    for key, values in rows.items():
        if key in LOSSY:
            assert frame_numbers(values).tolist() == list(range(first, first + count)), key
        elif key == "object":
            assert values.tolist() == expected[key].tolist()
        else:
            assert_same(values, expected[key], key)


def record(path, keys=None):
    storage = {key: choice for key, choice in STORAGE.items() if keys is None or key in keys}
    spaces = {k: ui.ObjectSpace() if k == "object" else ui.infer_space(v, True) for k, v in steps(0, 4).items()}
    space = ui.DictSpace({key: spaces[key] for key in keys or spaces})
    with ud.DatasetWriter(path, 30, space, storage, metadata={"robot": "arm"}) as writer:
        for number, length in enumerate(LENGTHS):
            rows = steps(sum(LENGTHS[:number]), length)
            for row in range(length):
                writer.add(take({key: rows[key] for key in keys or rows}, row))
            writer.end_episode({"number": number, "gain": np.float32([0.5, number])})
    return path


if __name__ == "__main__":
    record(sys.argv[1])
